package analysis

import "time"

// A Group is the requests to one model of one upstream, with one value of each label
// that the [Dataset] is divided by.
type Group struct {
	Upstream string `json:"upstream"`
	Model    string `json:"model"`
	// Labels has an empty value for requests that lack the label.
	Labels    map[string]string `json:"labels,omitempty"`
	Instances int               `json:"instances"`
	From      time.Time         `json:"from,omitzero"`
	To        time.Time         `json:"to,omitzero"`
	// The targets are those of the last request.
	TargetTPS         float64 `json:"target_tps"`
	TargetTTFTSeconds float64 `json:"target_ttft_s"`
	// TargetGapSeconds is that of the last request that had one.
	TargetGapSeconds *float64 `json:"target_gap_s"`

	// Builds has an entry for each system_fingerprint.
	Builds []Build `json:"builds"`

	// Counts, Usage, Causes and Throughput include cold starts. Speeds and the curve do not.
	Counts
	Usage
	Throughput
	Speeds
	Causes      Causes       `json:"causes"`
	ColdStarts  *ColdStarts  `json:"cold_starts"`
	Concurrency *Percentiles `json:"concurrency"`

	ByConcurrency []Level `json:"by_concurrency"`
	Limits
	// Suggested is nil for a load test, whose traffic is not that of any day.
	Suggested *Suggestion `json:"suggested"`

	// CeilingTPS is the most that memory bandwidth allows one stream, and
	// CeilingShare how much of it the median request reached.
	CeilingTPS   *float64 `json:"ceiling_tps"`
	CeilingShare *float64 `json:"ceiling_share"`

	Basis `json:"-"`

	subject subject
}

// Basis is what a group's figures rest on, for its charts and its warnings.
type Basis struct {
	// Warm is the Samples without the cold starts, and WarmSpeed and WarmWait their verdicts.
	Samples, Warm       []*Sample
	WarmSpeed, WarmWait Objective
	// Stepped is set if the figures are those of a load test's steps.
	Stepped bool
	// Untimed counts the requests with no start or no duration.
	Untimed int
	// TargetsChanged is set if the requests did not all have the same targets.
	TargetsChanged bool
	// SharedEngine is set if other groups made tokens during these requests.
	SharedEngine bool
	Curve        Curve

	concurrencies []float32
	shares        []share
	peers         peers
}

// ColdShare is the part of the requests that were cold starts.
func (g *Group) ColdShare() float64 { return 1 - float64(len(g.Warm))/float64(g.Requests) }

// ColdStarts is the requests that waited for their model to load.
type ColdStarts struct {
	Requests int          `json:"requests"`
	Load     *Percentiles `json:"load_s"`
	TTFT     *Percentiles `json:"ttft_s"`
}
