package sweep

import (
	"errors"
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
func (r *run) readLike() (*analysis.Dataset, error) {
	if r.Like == "" {
		return nil, nil
	}
	source, sourceErr := os.Stat(r.Like)
	if sink, err := os.Stat(r.Records); err == nil && sourceErr == nil && os.SameFile(source, sink) {
		return nil, errors.New("-records names the same file, and would mix the sweep's requests into it")
	}
	like, status := new(analysis.Dataset), terminal.NewStatusLine(r.Stderr)
	input, err := report.Load(like, []string{r.Like}, r.Stdin, status)
	if status.Clear(); err == nil && input.Skipped.Damaged > 0 {
		fmt.Fprintf(r.Stderr, "Warning: -like skipped %s, first at %s.\n",
			format.Counted(input.Skipped.Damaged, "damaged record"), format.Printable(input.Skipped.FirstDamage))
	}
	return like, err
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
	fmt.Fprintf(r.Stderr, "Sizes are drawn from %s for %s: on average %s.\n",
		format.Counted(t.Mean.Requests, "request"), format.Printable(t.Model), report.DescribeSize(t.Mean))
	return nil
}
