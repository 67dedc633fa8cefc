package sweep

import (
	"context"
	"fmt"
	"math"
	"os"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
)

// readLike returns the records to take the sizes from, or nil if there are none to read.
func (r *run) readLike(ctx context.Context) (*analysis.Dataset, error) {
	if r.Like == "" {
		return nil, nil
	}
	source, sourceErr := os.Stat(r.Like)
	if sink, err := os.Stat(r.Records); err == nil && sourceErr == nil && os.SameFile(source, sink) {
		return nil, config.Usagef("-records names the same file as -like, and would mix the sweep's requests into it")
	}
	like, done := new(analysis.Dataset), make(chan error, 1)
	go func() { done <- r.loadInto(like) }() // a read cannot be interrupted, and a pipe may never end
	select {
	case <-ctx.Done():
		return nil, errInterrupted
	case err := <-done:
		if err != nil {
			return nil, config.Usagef("-like: %w", err)
		}
		return like, nil
	}
}

func (r *run) loadInto(like *analysis.Dataset) error {
	status := terminal.NewStatusLine(r.Stderr)
	input, err := report.Load(like, []string{r.Like}, r.Stdin, status)
	if status.Clear(); err == nil && input.Skipped.Damaged > 0 {
		fmt.Fprintf(r.Stderr, "Warning: -like skipped %s, first at %s.\n",
			format.Counted(input.Skipped.Damaged, "damaged record"), format.Printable(input.Skipped.FirstDamage))
	}
	return err
}

// takeTraffic finds the model's requests among the records.
func (r *run) takeTraffic(like *analysis.Dataset) error {
	t, err := like.Traffic(r.Model)
	if err != nil {
		return config.Usagef("-like: %w", err)
	}
	if r.Scale > 0 && t.Peak == nil {
		return config.Usagef("-scale: the records show no peak, which takes %d requests with a time, over a second or more", analysis.MinPeakRequests)
	}
	r.traffic, r.InputTokens, r.OutputTokens = t, int(math.Round(t.Mean.InputTokens)), int(math.Round(t.Mean.OutputTokens))
	r.deck = r.newDeck()
	fmt.Fprintf(r.Stderr, "Sizes are drawn from %s for %s: on average %s.\n",
		format.Counted(t.Mean.Requests, "request"), format.Printable(t.Model), report.DescribeSize(t.Mean))
	return nil
}
