package main

import (
	"fmt"
	"strings"
)

// The dashboard reads raw metrics only, so that it works without the rules.
// These are the variables' matchers, for metrics with more and more labels.
const (
	proxies   = `job=~"$job",instance=~"$instance"`
	upstreams = proxies + `,upstream=~"$upstream"`
	models    = upstreams + `,model=~"$model"`

	// generation leaves out probes, model lists and the like.
	generation = `endpoint!="other"`
)

// series selects one of our metrics that have a model.
func series(name string, matchers ...string) string {
	return "tpsproxy_" + name + "{" + strings.Join(append([]string{models}, matchers...), ",") + "}"
}

// sum adds over everything but the labels in by, which may be empty.
func sum(by, expr string) string {
	if by == "" {
		return "sum(" + expr + ")"
	}
	return "sum by (" + by + ") (" + expr + ")"
}

func rate(by, selector string) string { return sum(by, "rate("+selector+"[$__rate_interval])") }

// quantile drops the NaN of an interval without requests.
func quantile(q float64, by, histogram string) string {
	return fmt.Sprintf("histogram_quantile(%g, %s) >= 0", q, rate(by+", le", series(histogram+"_bucket")))
}

func quantileOverRange(q float64, histogram string) string {
	return fmt.Sprintf("histogram_quantile(%g, sum by (model, le) (rate(%s[$__range]))) >= 0", q, series(histogram+"_bucket"))
}

// ratio has no value where there is nothing to divide by.
func ratio(part, whole string) string { return part + " / (" + whole + " > 0)" }

func mean(by, histogram string) string {
	return ratio(rate(by, series(histogram+"_sum")), rate(by, series(histogram+"_count")))
}

// byRealModel leaves out the model "unknown" unless it has had a speed, as it does on
// an API that names no model. Otherwise it stands only for failures.
func byRealModel(expr string) string {
	named := sum("model", series("output_tokens_total", `model!="unknown"`))
	return expr + " and on (model) (" + named + " or " + sum("model", series(speed+"_count")) + " > 0)"
}

func target(name string) string {
	return byRealModel("max by (model) (" + series("target_"+name) + ")")
}
