package meter

import (
	"math"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter/internal/dialect"
)

// RecordVersion is the V of the records that this package makes. Fields may be
// added within a version, but none changes its meaning.
const RecordVersion = 1

// A Record is one finished request. What is unknown is nil or empty, and is
// left out of the JSON. docs/definitions.md has the formulas.
type Record struct {
	V       int       `json:"v"`
	Time    time.Time `json:"time"`
	ID      string    `json:"id,omitempty"`
	TraceID string    `json:"trace_id,omitempty"`
	// RequestID is the X-Request-Id of the request, or else of the reply.
	RequestID string `json:"request_id,omitempty"`
	// Serial is the number that the request had in its [Snapshot].
	Serial uint64 `json:"-"`

	Instance string            `json:"instance,omitempty"`
	Upstream string            `json:"upstream,omitempty"`
	Model    string            `json:"model"`
	Endpoint string            `json:"endpoint"`
	Labels   map[string]string `json:"labels,omitempty"`
	// SystemFingerprint is the server's word for its build.
	SystemFingerprint string `json:"system_fingerprint,omitempty"`

	// Status is 0 if the client was sent none.
	Status  int     `json:"status,omitempty"`
	Outcome Outcome `json:"outcome"`

	Streamed     bool   `json:"streamed"`
	Events       *int   `json:"events,omitempty"`
	Choices      int    `json:"choices,omitempty"`
	FinishReason string `json:"finish_reason,omitempty"`
	Retry        *int   `json:"retry,omitempty"`

	// InputTokens includes CachedTokens, and OutputTokens ReasoningTokens.
	InputTokens      *int        `json:"input_tokens,omitempty"`
	CachedTokens     *int        `json:"cached_tokens,omitempty"`
	OutputTokens     *int        `json:"output_tokens,omitempty"`
	ReasoningTokens  *int        `json:"reasoning_tokens,omitempty"`
	TokenSource      TokenSource `json:"token_source,omitempty"`
	InputTokenSource TokenSource `json:"input_token_source,omitempty"`

	TTFTSeconds         *float64 `json:"ttft_s,omitempty"`
	TimeToAnswerSeconds *float64 `json:"time_to_answer_s,omitempty"`
	DurationSeconds     float64  `json:"duration_s"`
	MaxGapSeconds       *float64 `json:"max_gap_s,omitempty"`
	FrozenSeconds       *float64 `json:"frozen_s,omitempty"`
	// Freezes are the longest of the gaps in FrozenSeconds, at most 8, in order of time.
	Freezes []Freeze `json:"-"`

	// OutputTPS is the speed that a reader of one choice sees.
	OutputTPS   *float64   `json:"output_tps,omitempty"`
	RateSource  RateSource `json:"rate_source,omitempty"`
	NoRate      NoRate     `json:"no_rate,omitempty"`
	TPOTSeconds *float64   `json:"tpot_s,omitempty"`
	DecodeTPS   *float64   `json:"decode_tps,omitempty"`
	EndToEndTPS *float64   `json:"e2e_tps,omitempty"`
	TotalTPS    *float64   `json:"total_tps,omitempty"`

	PromptTPS        *float64         `json:"prompt_tps,omitempty"`
	PromptRateSource PromptRateSource `json:"prompt_rate_source,omitempty"`

	EngineOutputTPS *float64 `json:"engine_output_tps,omitempty"`
	LoadSeconds     *float64 `json:"load_s,omitempty"`
	Concurrency     *float64 `json:"concurrency,omitempty"`

	CommonTokens *int     `json:"common_tokens,omitempty"`
	CommonTPS    *float64 `json:"common_tps,omitempty"`

	// The targets in force, and how the request did against those that apply.
	TargetTPS         float64 `json:"target_tps,omitempty"`
	TargetTTFTSeconds float64 `json:"target_ttft_s,omitempty"`
	TargetGapSeconds  float64 `json:"target_gap_s,omitempty"`
	SpeedVerdict      Verdict `json:"slo_output_tps,omitempty"`
	TTFTVerdict       Verdict `json:"slo_ttft,omitempty"`
	GapVerdict        Verdict `json:"slo_gap,omitempty"`

	// SlowCause is why the request missed its speed or its gap, and WaitCause why it
	// missed its TTFT. SlowedBy is set if SlowCause is [CausePrefill].
	SlowCause Cause    `json:"slow_cause,omitempty"`
	WaitCause Cause    `json:"wait_cause,omitempty"`
	SlowedBy  *Culprit `json:"slowed_by,omitempty"`
}

// Good reports whether the request counts as goodput: it was served, and it
// missed no objective.
func (r *Record) Good() bool { return slo.Good(r.Outcome, r.SpeedVerdict, r.TTFTVerdict, r.GapVerdict) }

// InputOnly reports whether the request was to an endpoint that generates no
// output, such as embeddings or rerank. Such a request has no speed and no concurrency.
func (r *Record) InputOnly() bool { return dialect.InputOnly(r.Endpoint) }

// UnknownModel is the model of a request that no reply has named.
const UnknownModel = "unknown"

// The endpoints.
const (
	EndpointChat           = "chat"
	EndpointCompletions    = "completions"
	EndpointResponses      = "responses"
	EndpointMessages       = "messages"
	EndpointEmbeddings     = "embeddings"
	EndpointLlamaCpp       = "llamacpp"
	EndpointOllama         = "ollama"
	EndpointSGLang         = "sglang"
	EndpointTGI            = "tgi"
	EndpointGemini         = "gemini"
	EndpointRerank         = "rerank"
	EndpointTranscriptions = "transcriptions"
	EndpointOther          = "other"
)

// Outcome is how a request ended.
type Outcome string

// The outcomes.
const (
	OutcomeOK            Outcome = "ok"
	OutcomeClientError   Outcome = "client_error"   // a 4xx, even inside a 200
	OutcomeUpstreamError Outcome = "upstream_error" // a 5xx, no reply, or an error inside a 200
	OutcomeTruncated     Outcome = "truncated"      // the upstream broke off, or sent no finish
	OutcomeClientAbort   Outcome = "client_abort"
	OutcomeShutdown      Outcome = "shutdown"
	OutcomeProxyError    Outcome = "proxy_error" // the proxy itself could not serve it
)

// TokenSource is where a count came from.
type TokenSource string

// The sources of a count.
const (
	TokensFromServer TokenSource = "server"
	TokensEstimated  TokenSource = "estimate"
)

// RateSource is whose clock timed OutputTPS.
type RateSource string

// The sources of a rate.
const (
	RateObserved RateSource = "observed"
	RateEngine   RateSource = "engine"
)

// PromptRateSource is how PromptTPS was timed. Rates of different sources must
// not be mixed in one figure.
type PromptRateSource string

// The sources of a prompt rate.
const (
	PromptRateEngine   PromptRateSource = "engine"   // the engine's own prefill time
	PromptRateTTFT     PromptRateSource = "ttft"     // includes queueing, so reads low
	PromptRateApparent PromptRateSource = "apparent" // cache hits are unknown, and inflate it
)

// NoRate is why no rate could be observed.
type NoRate string

// The reasons, in the order in which they are tried. Packages prom and analysis
// each list them too.
const (
	NoRateUnmeasured   NoRate = "unmeasured"
	NoRateNoOutput     NoRate = "no_output"
	NoRateNotStreamed  NoRate = "not_streamed"
	NoRateTooShort     NoRate = "too_short"
	NoRateBurst        NoRate = "burst"
	NoRateHiddenTokens NoRate = "hidden_tokens"
	NoRateSlowClient   NoRate = "slow_client"
	NoRateProxyPaused  NoRate = "proxy_paused" // see Config.Paused. It also replaces burst
)

// Verdict is how a request did against one objective. It is empty where the
// objective does not apply.
type Verdict string

// The verdicts.
const (
	Met    Verdict = "met"
	Missed Verdict = "missed"
)

// Cause is why a request missed a target. docs/definitions.md has the rules.
type Cause string

// The causes.
const (
	// Of a missed speed or gap.
	CausePrefill     Cause = "prefill"     // it lost its time while other requests' prompts were being read
	CauseConcurrency Cause = "concurrency" // steadily slow, with more running than when the model was healthy
	CauseContext     Cause = "context"     // steadily slow, on a longer prompt than those that are healthy
	CausePaused      Cause = "paused"      // it stood still while others flowed, as under preemption

	// Of a missed TTFT.
	CauseQueue     Cause = "queue"  // it waited behind other requests
	CausePrompt    Cause = "prompt" // its own prompt explains the wait
	CauseColdStart Cause = "cold_start"

	// Of either.
	CauseEngine  Cause = "engine" // slower at a load that was healthy before, or nothing was moving
	CauseUnknown Cause = "unknown"
)

// A Culprit is the request whose prompt cost another the most time, as far as it was
// known when the other ended. Its fields mean what those of a [Record] do.
type Culprit struct {
	ID               string            `json:"id,omitempty"`
	RequestID        string            `json:"request_id,omitempty"`
	Labels           map[string]string `json:"labels,omitempty"`
	InputTokens      *int              `json:"input_tokens,omitempty"`
	InputTokenSource TokenSource       `json:"input_token_source,omitempty"`
	Serial           uint64            `json:"-"`
}

// A Freeze is a gap far longer than its stream's usual one. From and To count from the
// request's start.
type Freeze struct{ From, To time.Duration }

// finiteRounded rounds v to seven digits, which is more than any is measured to. It
// returns nil for what is not a finite amount.
func finiteRounded(v float64) *float64 {
	if !(v >= 0) || math.IsInf(v, 0) {
		return nil
	}
	scale := 1.0
	for v > 0 && v*scale < 1e6 && scale < 1e12 {
		scale *= 10
	}
	return new(math.Round(v*scale) / scale)
}

func seconds(d time.Duration) *float64 { return finiteRounded(max(d, 0).Seconds()) }
