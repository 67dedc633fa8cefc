package report

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
)

// A cell is one field of a row, with the name of its column.
type cell struct{ column, value string }

// writeCSV writes a row for each group, and in a comparison for each of the baseline's too.
func (r *Report) writeCSV(out io.Writer) error {
	w, first := csv.NewWriter(out), true
	write := func(run string, groups []*analysis.Group) {
		for _, g := range groups {
			cells := r.cellsOf(g)
			if r.Comparison != nil {
				cells = append(cells, cell{"run", run})
			}
			head, values := make([]string, len(cells)), make([]string, len(cells))
			for i, c := range cells {
				head[i], values[i] = c.column, c.value
			}
			if first {
				_, first = w.Write(head), false
			}
			_ = w.Write(values) // w.Error has the first failure
		}
	}
	if r.Comparison != nil {
		write("baseline", r.Comparison.baseline)
	}
	write("current", r.figures)
	w.Flush()
	return w.Error()
}

func (r *Report) cellsOf(g *analysis.Group) (cells []cell) {
	for _, name := range r.by {
		cells = append(cells, cell{asText(name), asText(g.Labels[name])})
	}
	count := func(column string, n int64) cell { return cell{column, strconv.FormatInt(n, 10)} }
	figure := func(column string, v *float64) cell {
		if v == nil {
			return cell{column, ""}
		}
		return cell{column, exact(*v)}
	}
	moment := func(column string, t time.Time) cell {
		if t.IsZero() {
			return cell{column, ""}
		}
		return cell{column, t.Format(time.RFC3339)}
	}
	return append(cells,
		cell{"upstream", asText(g.Upstream)}, cell{"model", asText(g.Model)}, moment("from", g.From), moment("to", g.To),
		count("requests", int64(g.Requests)), count("failed", int64(g.Failed)), count("abandoned", int64(g.Abandoned)),
		count("input_tokens_total", g.InputTotal), count("cached_tokens_total", g.CachedTotal), count("output_tokens_total", g.OutputTotal),
		figure("estimated_token_share", g.EstimatedShare), count("uncounted", int64(g.Uncounted)),
		figure("cost", g.Cost), figure("estimated_cost_share", g.EstimatedCostShare),
		figure("output_tps_p50", g.OutputTPS.At(50)), figure("output_tps_p5", g.OutputTPS.At(5)),
		figure("ttft_s_p50", g.TTFT.At(50)), figure("ttft_s_p95", g.TTFT.At(95)),
		figure("aggregate_tps", g.AggregateTPS), figure("goodput_tps", g.GoodputTPS),
		figure("goodput_capacity_tps", g.GoodputCapacityTPS), cell{"goodput_capacity_is_lower_bound", strconv.FormatBool(g.GoodputCapacityIsLowerBound)},
		figure("capacity_tps", g.CapacityTPS), cell{"capacity_is_lower_bound", strconv.FormatBool(g.CapacityIsLowerBound)},
	)
}

// formulaStarts has the full-width forms too, which some spreadsheets take for the others.
// A name that begins with an apostrophe gets another, so that no two names become one.
const formulaStarts = "=+-@＝＋－＠'"

// asText keeps a spreadsheet from running a name as a formula.
func asText(name string) string {
	name = format.Printable(name)
	if first, _ := utf8.DecodeRuneInString(strings.TrimSpace(name)); strings.ContainsRune(formulaStarts, first) {
		return "'" + name
	}
	return name
}
