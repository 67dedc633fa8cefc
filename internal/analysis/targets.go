package analysis

import (
	"cmp"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/meter"
)

// Targets are a speed, and in seconds a time to the first token and a longest gap. In
// a method's receiver, a field that is not zero overrides each request's own target.
type Targets struct {
	TPS, TTFT, Gap float32
	// loadTest is set if a shutdown means only that a step's end cut the request short.
	loadTest bool
}

// For returns the targets that a request is judged by. Gap is zero if it has none.
func (t Targets) For(s *Sample) Targets {
	return Targets{
		TPS:  cmp.Or(t.TPS, s.targets.TPS, slo.DefaultTPS),
		TTFT: cmp.Or(t.TTFT, s.targets.TTFT, float32(slo.DefaultTTFT.Seconds())),
		Gap:  cmp.Or(t.Gap, s.targets.Gap),
	}
}

// SpeedVerdict sets one request against its target speed.
func (t Targets) SpeedVerdict(s *Sample) slo.Verdict { return slo.JudgeSpeed(Speed(s), t.For(s).TPS) }

func (t Targets) ttftVerdict(s *Sample) slo.Verdict { return judgeTTFT(s, t.For(s).TTFT) }

func judgeTTFT(s *Sample, target float32) slo.Verdict {
	return slo.JudgeTTFT(s.TTFT, s.Is(abandonedBeforeOutput), s.Duration, target)
}

func (t Targets) gapVerdict(s *Sample) slo.Verdict { return slo.JudgeGap(s.MaxGap, t.For(s).Gap) }

// objectives is a set of the things that a request can miss.
type objectives uint8

const (
	speedObjective objectives = 1 << iota
	gapObjective
	ttftObjective
)

// misses returns the objectives that a request missed.
func (t Targets) misses(s *Sample) (missed objectives) {
	t = t.For(s)
	if slo.JudgeSpeed(Speed(s), t.TPS) == slo.Missed {
		missed |= speedObjective
	}
	if slo.JudgeGap(s.MaxGap, t.Gap) == slo.Missed {
		missed |= gapObjective
	}
	if judgeTTFT(s, t.TTFT) == slo.Missed {
		missed |= ttftObjective
	}
	return missed
}

func (t Targets) missed(s *Sample) bool { return t.misses(s) != 0 }

// Abandoned reports whether a request was given up after the engine had kept it waiting: for
// its first output past the TTFT target, or inside its stream past the gap target, or else the
// TTFT target. A reader who stops a flowing reply has not abandoned it.
func (t Targets) Abandoned(s *Sample) bool {
	givenUp := s.Outcome() == meter.OutcomeClientAbort || s.Outcome() == meter.OutcomeShutdown && !t.loadTest
	if !givenUp || s.NoRate() == meter.NoRateUnmeasured {
		return false
	}
	t = t.For(s)
	if !Known(s.TTFT) && orZero(s.Output) == 0 {
		return s.Duration > t.TTFT
	}
	return s.MaxGap > cmp.Or(t.Gap, t.TTFT)
}

// An Objective counts the requests that were judged by one target.
type Objective struct {
	Judged int `json:"judged"`
	Missed int `json:"missed"`
}

func (o Objective) plus(p Objective) Objective {
	return Objective{o.Judged + p.Judged, o.Missed + p.Missed}
}

// Met reports whether requests were judged and at most 5% of them missed.
func (o Objective) Met() bool { return o.Judged > 0 && !o.Breached() }

// Breached reports whether over 5% of the judged requests missed.
func (o Objective) Breached() bool { return !slo.WithinBudget(o.Missed, o.Judged) }

// JudgeSpeed sets requests against their target speed.
func (t Targets) JudgeSpeed(samples []*Sample) Objective { return judge(samples, t.SpeedVerdict) }

// JudgeTTFT sets requests against their target time to the first token.
func (t Targets) JudgeTTFT(samples []*Sample) Objective { return judge(samples, t.ttftVerdict) }

// JudgeGap sets the requests that have a target gap against it.
func (t Targets) JudgeGap(samples []*Sample) Objective { return judge(samples, t.gapVerdict) }

func judge(samples []*Sample, verdictOf func(*Sample) slo.Verdict) (o Objective) {
	for _, s := range samples {
		switch verdictOf(s) {
		case slo.Met:
			o.Judged++
		case slo.Missed:
			o.Judged, o.Missed = o.Judged+1, o.Missed+1
		}
	}
	return o
}
