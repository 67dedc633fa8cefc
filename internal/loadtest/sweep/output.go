package sweep

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
)

func loadOf(step analysis.Step) string {
	if step.Rate > 0 {
		return fmt.Sprintf("%5s a second", format.Plain(step.Rate))
	}
	return fmt.Sprintf("%4d at once", step.Concurrency)
}

func (r *run) printStep(step analysis.Step, failure *error) {
	l := r.data.Levels([]analysis.Step{step})[0]
	line := fmt.Sprintf("%s: %6.0f tokens/s aggregate", loadOf(step), l.AggregateTPS)
	if l.OutputTPS != nil {
		line += fmt.Sprintf(", P5 %.1f per request", l.OutputTPS.P5)
	}
	if l.TTFT != nil {
		line += ", TTFT P95 " + format.Seconds(l.TTFT.P95)
	}
	line += ", " + format.Counted(l.Requests, "request")
	add := func(applies bool, words string) {
		if applies {
			line += ", " + words
		}
	}
	add(l.Rate > 0, fmt.Sprint(l.Concurrency, " in flight"))
	add(l.Speed.Breached(), "under target")
	add(l.Wait.Breached(), "TTFT over target")
	add(l.Gap.Breached(), "gap over target")
	add(l.Growing, "queue growing")
	add(l.Abandoned > 0, fmt.Sprint(l.Abandoned, " hung"))
	add(l.Failed > 0, fmt.Sprint(l.Failed, " failed"))
	if failure != nil {
		line += " (" + format.Printable((*failure).Error()) + ")"
	}
	fmt.Fprintln(r.Stderr, line)
}

// faults says what kept a level from being good.
func faults(l analysis.Level) (found []string) {
	add := func(applies bool, fault string) {
		if applies {
			found = append(found, fault)
		}
	}
	add(l.Hung, "requests hung")
	add(l.Failing() && !l.Hung, "over 5% of requests failed")
	add(l.Speed.Breached(), "P5 speed missed its target")
	add(l.Wait.Breached(), "P95 TTFT missed its target")
	add(l.Gap.Breached(), "over 5% of requests missed the gap target")
	add(l.Growing, "the queue kept growing")
	add(len(found) == 0, "no request had a speed to set against the target")
	return found
}

func (r *run) countDown(ctx context.Context, step analysis.Step) {
	status := terminal.NewStatusLine(r.Stderr)
	defer status.Clear()
	for tick := time.Tick(250 * time.Millisecond); ; {
		doing := "finishing"
		if left := step.From.Sub(r.Now()); left > 0 {
			doing = fmt.Sprint("warming up, ", left.Round(time.Second), " left")
		} else if left := step.To.Sub(r.Now()); left > 0 {
			doing = fmt.Sprint("measuring, ", left.Round(time.Second), " left")
		}
		status.Show(loadOf(step) + ": " + doing)
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

// writeResult writes the report, and then what follows from it.
func (r *run) writeResult(ctx context.Context) error {
	if len(r.steps) == 0 {
		return errInterrupted
	}
	result, err := report.New(&r.data, analysis.Options{Steps: r.steps})
	if errors.Is(err, analysis.ErrNoRecords) && ctx.Err() != nil {
		return errInterrupted
	} else if err != nil {
		return err
	}
	g := result.Groups[0]
	warnings := r.warnings(g.Group)
	if result.Note = r.Note; r.Scale > 0 {
		result.Replicas = r.replicas(g.Group, ctx.Err() != nil)
	}
	w := r.Stdout
	if r.Format != report.Text { // the lines below will not be beside the report
		w, g.Caveats = r.Stderr, append(g.Caveats, warnings...)
	}
	if err := result.Write(r.Stdout, r.Format); err != nil {
		return err
	}
	for _, warning := range warnings {
		fmt.Fprintln(w, "\nWarning:", warning)
	}
	switch {
	case g.Failed == g.Requests:
		return errors.New("every request failed")
	case g.Unserved() == g.Requests:
		return errors.New("every request hung or failed")
	}
	writeCapacity(w, g.Group)
	if result.Replicas != nil {
		fmt.Fprintf(w, "\n%s\n", strings.Join(result.Replicas.Sentences(), "\n"))
	}
	return nil
}

// writeCapacity ends with the setting, if there is one.
func writeCapacity(w io.Writer, g *analysis.Group) {
	if g.CapacityTPS == nil {
		fmt.Fprintf(w, "\nNo capacity was found: %s.\n", g.CapacityNote)
		return
	}
	fmt.Fprintln(w)
	if g.CapacitiesDiffer() {
		if g.GoodputCapacityTPS == nil {
			fmt.Fprintf(w, "No load met every target: %s.\n", g.GoodputCapacityNote)
		} else {
			fmt.Fprintf(w, "Goodput capacity is %s tokens/s, at %s: %s. Plan by this.\n",
				format.Number(*g.GoodputCapacityTPS), goodputLoad(g), g.GoodputCapacityNote)
		}
		fmt.Fprintln(w, "The capacity below is by speed alone, however long requests wait.")
	}
	if g.CapacityIsLowerBound {
		fmt.Fprintf(w, "The capacity is a lower bound: %s. It is at least:\n", g.CapacityNote)
	} else {
		fmt.Fprintf(w, "For this workload and a target of %g tokens/s, set:\n", g.TargetTPS)
	}
	fmt.Fprintf(w, "TPSPROXY_CAPACITY_TPS=%.0f\n", max(*g.CapacityTPS, 1))
}

// goodputLoad is the load of the step that gave the goodput capacity.
func goodputLoad(g *analysis.Group) string {
	for _, l := range g.ByConcurrency {
		if l.Rate > 0 && l.Good() && l.AggregateTPS == *g.GoodputCapacityTPS {
			return format.Plain(l.Rate) + " requests/s"
		}
	}
	return fmt.Sprint("concurrency ", g.GoodputCapacityConcurrency)
}
