package report

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/chart"
)

// Options shape a report. The zero value reports on everything.
type Options struct {
	// Note is free text, for the hardware and the quantization.
	Note string
	// TargetTPS and TargetTTFT override the targets in the records.
	TargetTPS  float64
	TargetTTFT time.Duration

	// A request is reported if it starts from Since and before Until, and not
	// within Warmup of the first that does.
	Since, Until time.Time
	Warmup       time.Duration
	// ColdStart is the load time from which a request is set apart. Zero means
	// [DefaultColdStart].
	ColdStart time.Duration
	// Steps, if any, are the steady parts of a load test on one instance. They
	// become the curve's levels, and all else is left out.
	Steps []analysis.Step

	// MemoryGBPerS and ModelGB together give the memory-bandwidth ceiling.
	MemoryGBPerS, ModelGB float64
}

// DefaultColdStart is over what Ollama reports for a model that is loaded.
const DefaultColdStart = 200 * time.Millisecond

// A Report describes a set of records. In it, nil means unknown.
type Report struct {
	Note string `json:"note,omitempty"`
	// Records is how many there were, and LeftOut how many lay outside the window.
	Records int     `json:"records"`
	LeftOut int     `json:"left_out"`
	Skipped Skipped `json:"skipped"`
	// Groups has the busiest first.
	Groups     []*Group    `json:"groups"`
	Comparison *Comparison `json:"comparison,omitempty"`
}

// A Group is the requests to one model of one upstream.
type Group struct {
	Upstream  string    `json:"upstream"`
	Model     string    `json:"model"`
	Instances int       `json:"instances"`
	From      time.Time `json:"from,omitzero"`
	To        time.Time `json:"to,omitzero"`
	// The targets are those of the last request.
	TargetTPS         float64 `json:"target_tps"`
	TargetTTFTSeconds float64 `json:"target_ttft_s"`

	// Counts and Throughput include cold starts. Speeds and the curve do not.
	analysis.Counts
	analysis.Throughput
	analysis.Speeds
	ColdStarts  *ColdStarts           `json:"cold_starts"`
	Concurrency *analysis.Percentiles `json:"concurrency"`

	ByConcurrency []analysis.Level `json:"by_concurrency"`
	analysis.Limits

	// CeilingTPS is the most that memory bandwidth allows one stream, and
	// CeilingShare how much of it the median request reached.
	CeilingTPS   *float64 `json:"ceiling_tps"`
	CeilingShare *float64 `json:"ceiling_share"`

	// Caveats say where the figures should not be taken at face value.
	Caveats []string `json:"caveats"`

	stepped bool
	charts  []chart.HTML
}

// ColdStarts is the requests that waited for their model to load.
type ColdStarts struct {
	Requests int                   `json:"requests"`
	Load     *analysis.Percentiles `json:"load_s"`
	TTFT     *analysis.Percentiles `json:"ttft_s"`
}

// ErrNoRecords means that there is nothing to report on.
var ErrNoRecords = errors.New("no usable record")

// Report describes the records so far. It may be called again after more.
func (rs *Records) Report(o Options) (*Report, error) {
	all, names, skipped := rs.snapshot()
	if len(all) == 0 {
		if skipped.Lines() > 0 {
			return nil, fmt.Errorf("%w: %s", ErrNoRecords, skipped)
		}
		return nil, fmt.Errorf("%w: the input is empty", ErrNoRecords)
	}
	a, err := newAnalyzer(o, all)
	if err != nil {
		return nil, err
	}
	r := &Report{Note: o.Note, Records: len(all), LeftOut: len(all), Skipped: skipped}
	for _, d := range a.gather(all, names) {
		r.Groups = append(r.Groups, a.describe(d))
		r.LeftOut -= len(d.samples)
	}
	if len(r.Groups) == 0 {
		span := analysis.Span(all)
		if span.From.IsZero() {
			return nil, fmt.Errorf("%w in the window: none has a time and a duration_s", ErrNoRecords)
		}
		return nil, fmt.Errorf("%w in the window: the records run from %s to %s",
			ErrNoRecords, span.From.Format(time.RFC3339), span.To.Format(time.RFC3339))
	}
	slices.SortFunc(r.Groups, func(a, b *Group) int {
		return cmp.Or(b.Requests-a.Requests, cmp.Compare(a.Upstream, b.Upstream), cmp.Compare(a.Model, b.Model))
	})
	return r, nil
}
