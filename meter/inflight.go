package meter

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
)

// State is what a request in flight is doing.
type State string

// The states. All but the first are those of a stream.
const (
	StateUnstreamed State = "unstreamed"
	StateWaiting    State = "waiting" // no token yet
	StateStreaming  State = "streaming"
	StateSlow       State = "slow"    // under its target over the last 5 s
	StateStalled    State = "stalled" // silent for Config.StallAfter since a token
)

// A Snapshot is a request in flight at one moment.
type Snapshot struct {
	// Serial numbers the requests of one meter, from 1.
	Serial          uint64
	Model, Endpoint string
	State           State
	Start           time.Time
	// FirstOutput and LastOutput are zero until there has been output.
	FirstOutput, LastOutput time.Time
	// InputTokens is a rough estimate, or 0 if there is none.
	InputTokens int
	// OutputTokens is the server's running count, or else is made from the events.
	OutputTokens int
	// Estimated says that OutputTokens and RecentTPS are a guess: there is no
	// running count, and the model has not shown that such events are a token each.
	Estimated bool
	// RecentTPS is one choice's speed over the last 5 s, or since its first
	// token. It is nil in the first half second, while the client lags, and if
	// this process was paused for over 5% of that time.
	RecentTPS *float64

	// These are pointers so that snapshots can be compared.
	labels  *map[string]string
	freezes *[]Freeze
}

// Labels returns the request's labels, which must not be changed.
func (s Snapshot) Labels() map[string]string { return valueOf(s.labels) }

// Freezes returns what [Record.Freezes] would hold now, with any that is still going on.
func (s Snapshot) Freezes() []Freeze { return valueOf(s.freezes) }

func (m *Meter) exchanges() []*Exchange {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.AppendSeq(make([]*Exchange, 0, len(m.inFlight)), maps.Keys(m.inFlight))
}

// InFlight returns the measured requests that have not ended,
// in no order.
func (m *Meter) InFlight(now time.Time) []Snapshot {
	exchanges := m.exchanges()
	all := make([]Snapshot, 0, len(exchanges))
	for _, x := range exchanges {
		if s, ok := x.snapshot(now); ok {
			if s.State == stateByTarget {
				s.State = StateStreaming
				if slo.JudgeSpeed(*s.RecentTPS, m.Targets(s.Model).OutputTPS) == slo.Missed {
					s.State = StateSlow
				}
			}
			all = append(all, s)
		}
	}
	return all
}

// stateByTarget stands for streaming or slow. InFlight decides which, so that
// Config.Targets is not called with an exchange locked.
const stateByTarget State = ""

func (x *Exchange) snapshot(at time.Time) (Snapshot, bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.ended {
		return Snapshot{}, false
	}
	s, now := &x.stream, at.Sub(x.arrived)
	snapshot := Snapshot{
		Model: cmp.Or(x.model, UnknownModel), Endpoint: x.endpoint(), State: StateStreaming,
		Start: x.arrived.Add(x.uploadWait), OutputTokens: s.liveTokens(), Estimated: !s.counted() && !x.tokenPerEvent(),
		Serial: x.serial, InputTokens: x.entry.inputTokens,
	}
	if labels := x.caller.labels; labels != nil {
		snapshot.labels = new(labels)
	}
	gaps := x.gapsAt(now)
	if freezes := x.freezesOf(&gaps); freezes != nil {
		snapshot.freezes = new(freezes)
	}
	if s.outputDeltas > 0 {
		snapshot.FirstOutput, snapshot.LastOutput = x.arrived.Add(s.firstOutput), x.arrived.Add(s.lastOutput)
	}
	switch {
	case !x.streamed():
		snapshot.State = StateUnstreamed
	case x.unmeasured() || s.complete() || s.unread.flowing(now):
	case s.outputDeltas == 0:
		snapshot.State = StateWaiting
	case s.writing && now-s.now >= blockedWrite, s.lastUnblocked > 0 && now-s.lastUnblocked < recentWindow:
		// The client is holding the stream up, so nothing is known of the engine.
	default:
		snapshot.RecentTPS = s.recentRate(now)
		if s.silence(now) >= x.meter.cfg.StallAfter {
			snapshot.State = StateStalled
		} else if now-s.firstOutput >= recentWindow && snapshot.RecentTPS != nil {
			snapshot.State = stateByTarget
		}
	}
	return snapshot, true
}

// tokenPerEvent reports whether counted replies like this one had, to within 2%,
// as many tokens as events.
func (x *Exchange) tokenPerEvent() bool {
	if x.profile == nil {
		return false
	}
	t := &x.stream.text
	tokens, trusted := x.profile.estimateOutput(t)
	return trusted && math.Abs(tokens-float64(t.exactTokens+t.events())) <= 0.02*tokens
}

const (
	recentWindow = 5 * time.Second
	historyStep  = 500 * time.Millisecond
	historySteps = int(recentWindow/historyStep) + 1
)

func (s *stream) recentRate(now time.Duration) *float64 {
	age := now - s.firstOutput
	if age < historyStep {
		return nil
	}
	step := int(max(age-recentWindow, 0) / historyStep)
	tokens := max(s.liveTokens()-s.history.before(step, s.liveTokens()), 0)
	span := age - time.Duration(step)*historyStep
	if s.pauses.between(now-span, now) > share(span, maxPausedPart) {
		return nil
	}
	return finiteRounded(float64(tokens) / float64(max(s.seenChoices-s.finishedChoices, 1)) / span.Seconds())
}

// A progressHistory holds a stream's token count at the start of each half second
// of the last five.
type progressHistory struct {
	step     int
	progress [historySteps]int32 // by step, in a ring
}

// start takes the progress at the first output. All but one token of that were
// made before the stream's clock started.
func (h *progressHistory) start(progress int) { h.progress[0] = int32(progress - 1) }

// record must be called before each output is counted, with the time since the
// first output.
func (h *progressHistory) record(age time.Duration, progress int) {
	now := int(age / historyStep)
	for h.step = max(h.step, now-historySteps); h.step < now; h.step++ {
		h.progress[(h.step+1)%historySteps] = int32(progress)
	}
}

// before returns the progress at the start of a step, given that of now.
func (h *progressHistory) before(step, progress int) int {
	if step > h.step {
		return progress
	}
	return int(h.progress[max(step, h.step-historySteps+1)%historySteps])
}
