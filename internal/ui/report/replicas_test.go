package report

import (
	"strings"
	"testing"
)

func TestAReplicaCountClaimsOnlyWhatWasMeasured(t *testing.T) {
	const targets = " (P5 speed 10 tokens/s, P95 TTFT 2 s)"
	for want, r := range map[string]Replicas{
		"1 replica meets both targets" + targets + ".":                                                    {Count: new(1), MissedShare: new(0.0)},
		"3 replicas meet both targets" + targets + ", and 2 would not.":                                   {Count: new(3), TooFew: 2, MissedShare: new(.02)},
		"5 replicas meet both targets" + targets + ", and 2 would not. Whether 4 would was not measured.": {Count: new(5), TooFew: 2, MissedShare: new(0.0)},
		", and 1 would not. It is close: 4% of requests missed, where 5% may, so 3 is the safe choice.":   {Count: new(2), TooFew: 1, MissedShare: new(.04)},
		"meets all three targets (P5 speed 10 tokens/s, P95 TTFT 2 s, gap 1 s).":                          {Count: new(1), MissedShare: new(0.0), TargetGapSeconds: new(1.0)},
		", and 2 only just missed.":                            {Count: new(3), TooFew: 2, Narrowly: true, MissedShare: new(0.0)},
		"No number of replicas can be given: the engine hung.": {Note: "the engine hung"},
	} {
		r.TargetTPS, r.TargetTTFTSeconds, r.RatePerReplica = 10, 2, new(1.0)
		if got := r.Sentences()[0]; !strings.HasSuffix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestThePageOpensWithTheReplicaCount(t *testing.T) {
	r := Report{Replicas: &Replicas{Count: new(3), MissedShare: new(0.0), RatePerReplica: new(1.0), Caveats: []string{"It leaves out <others>."}}}
	var page strings.Builder
	if err := r.Write(&page, HTML); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"3 replicas meet both targets", "even balancing", "It leaves out &lt;others&gt;."} {
		if n := strings.Count(page.String(), want); n != 1 {
			t.Errorf("the page has %q %d times", want, n)
		}
	}
}
