package live

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

const maxCards = 24

// A card is one model at a glance.
type card struct {
	Name     link
	Upstream string
	Colour   int
	Counts   []cell
	Tiles    []tile
}

// A tile is one figure of a card.
type tile struct {
	Name       string
	Figure     cell
	Unit, Note string
}

// cards returns the most important models. Those in trouble come first, and the order is
// otherwise by name.
func cards(models []*modelTraffic, s selection) (cards []card) {
	top := byImportance(models)[:min(len(models), maxCards)]
	top = where(models, func(m *modelTraffic) bool { return slices.Contains(top, m) })
	slices.SortStableFunc(top, func(a, b *modelTraffic) int { return cmp.Compare(b.trouble, a.trouble) })
	for _, m := range top {
		name := s.link(m.name, func(s *selection) { s.upstream, s.model = m.upstream.name, m.name })
		name.Key = m.upstream.name + " " + m.name
		median, tail := m.speedTiles()
		cards = append(cards, card{name, m.upstream.name, m.colour, m.counts(), []tile{m.throughputTile(), median, tail, m.ttftTile(), m.inFlightTile()}})
	}
	return cards
}

func (m *modelTraffic) counts() []cell {
	counts := []cell{{Text: format.Counted(len(m.entries), "request")}}
	add := func(n int, text, tone string) {
		if n > 0 {
			counts = append(counts, cell{Text: text, Tone: tone})
		}
	}
	failed, refused, gaps := count(m.entries, (*entry).failed), count(m.entries, (*entry).refused), count(m.entries, (*entry).missedGap)
	cold, estimated := len(m.finished)-len(m.warm), analysis.Count(m.finished, isEstimated)
	add(failed, format.Count(failed)+" failed", "bad")
	add(gaps, format.Count(gaps)+" over the gap target", "warn")
	add(refused, format.Counted(refused, "client error"), "")
	add(cold, format.Counted(cold, "cold start"), "")
	add(estimated, format.Count(estimated)+" estimated", "")
	return counts
}

func isEstimated(s *analysis.Sample) bool { return s.Is(analysis.Estimated) }

// marked puts the sign of an estimate before a figure.
func marked(figure string, estimated bool) string {
	if estimated {
		return "≈" + figure
	}
	return figure
}

func (m *modelTraffic) throughputTile() tile {
	now := m.upstream.now
	w, rate := analysis.Window{From: now.Add(-nowWindow), To: now}, m.upstream.tokens.rateNow(m.name, now)
	estimated := slices.ContainsFunc(m.finished, func(s *analysis.Sample) bool { return isEstimated(s) && w.Tokens(s.TokenSpan()) > 0 }) ||
		slices.ContainsFunc(m.inFlight, func(s *meter.Snapshot) bool { return s.Estimated && s.LastOutput.After(w.From) })
	return tile{"Throughput now", cell{Text: marked(format.Number(rate), estimated && rate > 0)}, "tokens/s, aggregate", "last 5 s"}
}

func (m *modelTraffic) speedTiles() (median, tail tile) {
	const unit = "tokens/s per request"
	target := m.targets.OutputTPS
	median, tail = tile{"Speed P50", cell{Text: none}, unit, ""}, tile{"Speed P5", cell{Text: none}, unit, "target " + format.Exact(target)}
	speed := analysis.PercentilesOf(m.warm, analysis.Speed)
	if speed == nil {
		return median, tail
	}
	// Over 5% of the speeds are enough to decide P5.
	estimates := analysis.Count(m.warm, func(s *analysis.Sample) bool { return isEstimated(s) && analysis.Known(analysis.Speed(s)) })
	estimated := !slo.WithinBudget(estimates, speed.Count)
	median.Figure.Text, tail.Figure.Text = marked(format.Against(speed.P50, target), estimated), marked(format.Against(speed.P5, target), estimated)
	median.Note = format.Against(speed.P50/target, 1) + "× the target"
	if slo.JudgeSpeed(speed.P50, target) == slo.Missed {
		median.Figure.Tone = "bad"
	}
	if ownTargets.JudgeSpeed(m.warm).Breached() {
		tail.Figure.Tone, tail.Note = "bad", "under "+tail.Note
	} else if m.upstream.health < degraded { // what was good before the trouble is no comfort
		tail.Figure.Tone = "good"
	}
	return median, tail
}

// ttftTile counts cold starts and streams that were given up as misses, though its
// percentiles lack them.
func (m *modelTraffic) ttftTile() tile {
	t, target := tile{"TTFT P50", cell{Text: none}, "per request", ""}, m.targets.TTFT.Seconds()
	wait, objective := analysis.PercentilesOf(m.warm, analysis.TTFT), ownTargets.JudgeTTFT(m.finished)
	if wait != nil {
		t.Figure.Text, t.Note = format.SecondsAgainst(wait.P50, target), "P95 "+format.SecondsAgainst(wait.P95, target)
	}
	if objective.Missed > 0 {
		if wait != nil {
			t.Note += ", "
		}
		t.Note += unbroken(format.Count(objective.Missed) + " over " + format.Seconds(target))
	}
	if objective.Breached() {
		t.Figure.Tone = "warn"
	}
	return t
}

// unbroken keeps words on one line.
func unbroken(words string) string { return strings.ReplaceAll(words, " ", "\u00a0") }

func (m *modelTraffic) inFlightTile() tile {
	t := tile{"In flight", cell{Text: format.Count(len(m.inFlight))}, "requests now", ""}
	for _, state := range []struct {
		has         func(*meter.Snapshot) bool
		words, tone string
	}{
		{m.upstream.stalled, " stalled", "bad"},
		{m.upstream.overdue, " waiting over " + format.Seconds(m.targets.TTFT.Seconds()), "warn"},
		{belowTarget, " slow", "warn"},
		{func(s *meter.Snapshot) bool { return s.State == meter.StateWaiting }, " waiting", ""},
	} {
		if n := len(where(m.inFlight, state.has)); n > 0 {
			t.Figure.Tone, t.Note = state.tone, format.Count(n)+state.words
			break
		}
	}
	return t
}
