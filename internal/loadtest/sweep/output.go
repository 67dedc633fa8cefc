package sweep

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
	"github.com/tpsproxy/tpsproxy/internal/ui/terminal"
)

func (r *run) printLevel(l analysis.Level, failure *error) {
	line := fmt.Sprintf("%4d at once: %6.0f tokens/s aggregate", l.Concurrency, l.AggregateTPS)
	if l.OutputTPS != nil {
		line += fmt.Sprintf(", P5 %.1f per request", l.OutputTPS.P5)
	}
	line += ", " + format.Counted(l.Requests, "request")
	if l.Speed.Breached() {
		line += ", under target"
	}
	if l.Failed > 0 {
		line += fmt.Sprintf(", %d failed", l.Failed)
	}
	if failure != nil {
		line += " (" + format.Printable((*failure).Error()) + ")"
	}
	fmt.Fprintln(r.Stderr, line)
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
		status.Show(fmt.Sprintf("%4d at once: %s", step.Concurrency, doing))
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

// writeResult writes the report, and then the setting that follows from it.
func (r *run) writeResult(ctx context.Context) error {
	result, err := report.New(&r.data, analysis.Options{Steps: r.steps})
	if errors.Is(err, analysis.ErrNoRecords) && ctx.Err() != nil {
		return errInterrupted
	} else if err != nil {
		return err
	}
	result.Note = r.Note
	if err := result.Write(r.Stdout, r.Format); err != nil {
		return err
	}
	w, g := r.Stderr, result.Groups[0]
	if r.Format == report.Text {
		w = r.Stdout
	}
	if len(r.Prompts) == 0 && g.CachedShare != nil && *g.CachedShare > 0.5 {
		fmt.Fprintln(w, "\nWarning: most of each prompt came from the engine's cache. If it has seen this sweep before, change -seed.")
	}
	switch {
	case g.Failed == g.Requests:
		return errors.New("every request failed")
	case g.CapacityTPS == nil:
		fmt.Fprintf(w, "\nNo capacity was found: %s.\n", g.CapacityNote)
	case g.CapacityIsLowerBound:
		fmt.Fprintf(w, "\nThe engine's limit was not reached, so its capacity is at least:\nTPSPROXY_CAPACITY_TPS=%.0f\n", max(*g.CapacityTPS, 1))
	default:
		fmt.Fprintf(w, "\nFor this workload and a target of %g tokens/s, set:\nTPSPROXY_CAPACITY_TPS=%.0f\n", g.TargetTPS, max(*g.CapacityTPS, 1))
	}
	return nil
}
