package chart

import (
	"math"
	"strconv"
	"time"
)

type scale int

const (
	linear      scale = iota // from zero
	whole                    // linear, with whole ticks
	logarithmic              // for values of 1 and more
	clock                    // Unix seconds, labelled in UTC
	ago                      // seconds up to zero, which is now
	elapsed                  // seconds from a start, which is zero
)

// An axis maps values to a share of a plot's width or height. The scales of time
// need low and high to be set; the others fit their data.
type axis struct {
	label     string
	scale     scale
	low, high float64
	ticks     []tick
}

type tick struct {
	at    float64
	label string
}

func (a *axis) fraction(v float64) float64 {
	if a.scale == logarithmic {
		return math.Log(max(v, 1)/a.low) / math.Log(a.high/a.low)
	}
	return (v - a.low) / (a.high - a.low)
}

// fit sets the range and the ticks for data from least to most.
func (a *axis) fit(least, most float64) {
	switch a.scale {
	case logarithmic:
		a.fitLog(least, most)
	case clock, ago, elapsed:
		a.fitTime()
	default:
		if most <= 0 {
			most = 1
		}
		a.low, a.high = 0, most*1.08
		step := roundStep(a.high / 7)
		if a.scale == whole {
			step = max(step, 1)
		}
		for i := range int(a.high/step) + 1 {
			a.ticks = append(a.ticks, tick{float64(i) * step, short(float64(i) * step)})
		}
	}
}

// roundStep returns the first of 1, 2, 5, 10 and so on that is at least v.
func roundStep(v float64) float64 {
	unit := math.Pow10(int(math.Floor(math.Log10(v))))
	for _, m := range []float64{1, 2, 5} {
		if m*unit >= v {
			return m * unit
		}
	}
	return 10 * unit
}

func (a *axis) fitLog(least, most float64) {
	a.low, a.high = max(least, 1)/1.3, max(most, 1)*1.3
	multiples := []float64{1}
	if a.high/a.low < 150 {
		multiples = []float64{1, 2, 5}
		a.low, a.high = min(a.low, a.high/3), max(a.high, a.low*3)
	}
	for unit := 1.0; unit <= a.high; unit *= 10 {
		for _, m := range multiples {
			if v := m * unit; v >= a.low && v <= a.high {
				a.ticks = append(a.ticks, tick{v, short(v)})
			}
		}
	}
}

const day = 24 * 3600

var timeSteps = []float64{1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 2 * 3600, 3 * 3600, 6 * 3600, 12 * 3600}

func (a *axis) fitTime() {
	a.low = min(a.low, a.high-1)
	least := (a.high - a.low) / 5
	step := max(roundStep(least/day), 1) * day
	for _, s := range timeSteps {
		if s >= least {
			step = s
			break
		}
	}
	for v := math.Ceil(a.low/step) * step; v <= a.high; v += step {
		a.ticks = append(a.ticks, tick{v, a.timeLabel(v, step)})
	}
}

func (a *axis) timeLabel(v, step float64) string {
	at := time.Unix(int64(v), 0).UTC()
	switch {
	case a.scale == ago && v == 0:
		return "now"
	case a.scale != clock && v < 0:
		return "−" + lengthLabel(-v, step)
	case a.scale != clock:
		return lengthLabel(math.Abs(v), step) // v may be a negative zero
	case step < 60:
		return at.Format(time.TimeOnly)
	case step < day && int64(v)%day != 0:
		return at.Format("15:04")
	}
	return at.Format("Jan 2")
}

func lengthLabel(seconds, step float64) string {
	switch {
	case step < 60:
		return short(seconds) + " s"
	case step < 3600:
		return short(seconds/60) + " min"
	}
	return short(seconds/3600) + " h"
}

func short(v float64) string {
	suffix := ""
	switch {
	case v >= 1e6:
		v, suffix = v/1e6, "M"
	case v >= 1e3:
		v, suffix = v/1e3, "k"
	}
	return strconv.FormatFloat(v, 'g', 4, 64) + suffix
}
