package live

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/meter"
)

// An entry is what the page keeps of a finished request. It never changes.
type entry struct {
	analysis.Sample
	serial                 uint64
	model                  string
	id, requestID, traceID string
	tenant                 tenant
	// miss is nil if the request missed no target.
	miss    *miss
	freezes []meter.Freeze
	// These are in seconds. Zero is none, or unknown.
	maxGap, targetGap, frozen float32
	status                    uint16
}

// A miss is the targets that a request missed, and why.
type miss struct {
	speed, gap, ttft     bool
	slowCause, waitCause meter.Cause
	culprit              *culprit
}

// A culprit is what the page keeps of a [meter.Culprit].
type culprit struct {
	serial uint64
	id     string
	tenant tenant
	// input is zero if it is unknown.
	input int
}

func entryOf(r *meter.Record) *entry {
	e := &entry{
		Sample: analysis.SampleOf(r), serial: r.Serial, model: r.Model, id: r.ID, requestID: r.RequestID, traceID: r.TraceID,
		tenant: tenantOf(r.Labels), freezes: slices.Clone(r.Freezes), status: uint16(r.Status),
		maxGap: float32(valueOf(r.MaxGapSeconds)), targetGap: float32(r.TargetGapSeconds), frozen: float32(valueOf(r.FrozenSeconds)),
	}
	speed, gap, ttft := r.SpeedVerdict == meter.Missed, r.GapVerdict == meter.Missed, r.TTFTVerdict == meter.Missed
	if !speed && !gap && !ttft {
		return e
	}
	e.miss = &miss{speed, gap, ttft, cmp.Or(r.SlowCause, meter.CauseUnknown), cmp.Or(r.WaitCause, meter.CauseUnknown), nil}
	if by := r.SlowedBy; by != nil {
		e.miss.culprit = &culprit{by.Serial, cmp.Or(by.ID, by.RequestID), tenantOf(by.Labels), valueOf(by.InputTokens)}
	}
	return e
}

func valueOf[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

func (e *entry) served() bool    { return e.Outcome() == meter.OutcomeOK }
func (e *entry) refused() bool   { return e.Outcome() == meter.OutcomeClientError }
func (e *entry) missedGap() bool { return e.miss != nil && e.miss.gap }
func (e *entry) slow() bool      { return e.miss != nil && (e.miss.speed || e.miss.gap) }
func (e *entry) late() bool      { return e.miss != nil && e.miss.ttft }

// failed reports whether the engine or the proxy is at fault, and not the client.
func (e *entry) failed() bool { return e.Failed() && !e.refused() }

// unanswered reports whether the client gave up with no output, after longer than it
// should have had to wait for a first token.
func (e *entry) unanswered() bool {
	return e.Outcome() == meter.OutcomeClientAbort && !analysis.Known(e.TTFT) && !(e.Output > 0) && e.Duration > ownTargets.For(&e.Sample).TTFT
}

func count(entries []*entry, passes func(*entry) bool) (n int) {
	for _, e := range entries {
		if passes(e) {
			n++
		}
	}
	return n
}

func where[T any](all []T, passes func(T) bool) (kept []T) {
	for _, v := range all {
		if passes(v) {
			kept = append(kept, v)
		}
	}
	return kept
}

// A tenant is a request's header labels, in order of name. It is far smaller than their map.
type tenant []label

type label struct{ name, value string }

func tenantOf(labels map[string]string) tenant {
	t := make(tenant, 0, len(labels))
	for name, value := range labels {
		t = append(t, label{name, value})
	}
	slices.SortFunc(t, func(a, b label) int { return cmp.Compare(a.name, b.name) })
	return t
}

// String returns words such as "app search, tenant batch".
func (t tenant) String() string {
	words := make([]string, len(t))
	for i, l := range t {
		words[i] = l.name + " " + l.value
	}
	return strings.Join(words, ", ")
}

// values returns words such as "search, batch".
func (t tenant) values() string {
	words := make([]string, len(t))
	for i, l := range t {
		words[i] = l.value
	}
	return strings.Join(words, ", ")
}
