package engines

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/meter"
)

// A usage is an engine's own count of tokens.
type usage struct {
	Input  int64 `json:"prompt_tokens"`
	Output int64 `json:"completion_tokens"`
}

type withUsage struct{ Usage usage }

// documents decodes the events of a stream, or a whole reply on one line. There
// must be one or more.
func documents[T any](t *testing.T, reply string) (all []T) {
	t.Helper()
	for line := range strings.Lines(reply) {
		line = strings.TrimSpace(strings.TrimPrefix(line, "data: "))
		if line == "" || line == "[DONE]" {
			continue
		}
		var document T
		if err := json.Unmarshal([]byte(line), &document); err != nil {
			t.Fatalf("%v in %s", err, reply)
		}
		all = append(all, document)
	}
	if len(all) == 0 {
		t.Fatalf("the reply %q has no document", reply)
	}
	return all
}

func last[T any](all []T) T { return all[len(all)-1] }

// checkCount compares a count that the record must have.
func checkCount(t *testing.T, r meter.Record, name string, got *int, want int64) {
	t.Helper()
	if checkPresent(t, r, name, got); got != nil {
		checkField(t, r, name, int64(*got), want)
	}
}

// checkEstimate wants an estimated output within 15% of the truth.
func checkEstimate(t *testing.T, r meter.Record, truth int64) {
	t.Helper()
	checkField(t, r, "token_source", r.TokenSource, meter.TokensEstimated)
	if r.OutputTokens == nil || math.Abs(float64(*r.OutputTokens)/float64(truth)-1) > .15 {
		t.Errorf("want output_tokens within 15%% of %d; the record is %s", truth, describe(r))
	}
}

func checkAbsent[T any](t *testing.T, r meter.Record, name string, field *T) {
	t.Helper()
	if field != nil {
		t.Errorf("want no %s; the record is %s", name, describe(r))
	}
}

// checkTiming wants a TTFT and an observed speed of a stream, and neither of a whole reply.
func checkTiming(t *testing.T, r meter.Record, stream bool) {
	t.Helper()
	checkField(t, r, "streamed", r.Streamed, stream)
	if stream {
		checkPresent(t, r, "ttft_s", r.TTFTSeconds)
		checkPresent(t, r, "output_tps", r.OutputTPS)
		checkField(t, r, "rate_source", r.RateSource, meter.RateObserved)
	} else {
		checkAbsent(t, r, "ttft_s", r.TTFTSeconds)
		checkField(t, r, "no_rate", r.NoRate, meter.NoRateNotStreamed)
	}
}

// checkResult compares what every record has.
func checkResult(t *testing.T, r meter.Record, endpoint string, status int, outcome meter.Outcome) {
	t.Helper()
	checkField(t, r, "endpoint", r.Endpoint, endpoint)
	checkField(t, r, "status", r.Status, status)
	checkField(t, r, "outcome", r.Outcome, outcome)
}

func checkAnswerIsLater(t *testing.T, r meter.Record) {
	t.Helper()
	if r.TTFTSeconds == nil || r.TimeToAnswerSeconds == nil || *r.TimeToAnswerSeconds <= *r.TTFTSeconds {
		t.Errorf("want a time_to_answer_s later than ttft_s; the record is %s", describe(r))
	}
}
