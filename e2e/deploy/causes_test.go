package deploy

import "time"

// objectiveText is an alert on an objective. The fleet's has no instance.
func objectiveText(objective, instance, description string) alert {
	labels := map[string]string{"job": "tpsproxy", "upstream": "vllm", "model": "m", "objective": objective, "severity": "warning", "scope": "fleet"}
	if instance != "" {
		labels["instance"], labels["scope"] = instance, "instance"
	}
	var summary, section string
	switch objective {
	case "output_tps":
		labels["severity"], summary, section = "critical", "P5 output speed is under its target.", "tpsproxyp5speedlow"
	case "ttft":
		summary, section = "P95 time to first token is over its target.", "tpsproxyttfthigh"
	case "gap":
		summary, section = "Streams go silent for longer than the target allows.", "tpsproxygaphigh"
	}
	return alert{labels, map[string]string{"summary": summary, "description": description, "runbook_url": "docs/runbook.md#" + section}}
}

// p5CauseScenarios each have one proxy on which all requests are slow.
func p5CauseScenarios() (all []scenario) {
	const byPrefill = " The leading cause is prefill (80% of the misses)."
	prefill := counts{"prefill": 40, "engine": 5, "unknown": 5}
	for _, c := range []struct {
		name                 string
		causes, interference counts
		want                 string
	}{
		{"no series of causes", nil, nil, ""},
		{"only unknown causes", counts{"unknown": 50, "engine": 0}, nil, " The cause is not known."},
		{
			"mostly unknown causes", counts{"unknown": 45, "context": 4, "engine": 1}, nil,
			" No known cause explains most of them. The commonest is context (8% of the misses).",
		},
		{"a cause that has no tenant", counts{"engine": 45, "prefill": 5}, counts{`tenant="batch",`: 9}, " The leading cause is engine (90% of the misses)."},
		{"prefill with no series of interference", prefill, nil, byPrefill},
		{"prefill with no header labels", prefill, counts{"": 9}, byPrefill},
		{"prefill mostly from requests without the header", prefill, counts{"": 9, `tenant="chat",`: 1}, byPrefill},
		{"prefill that no tenant is charged with", prefill, counts{`tenant="chat",`: 0}, byPrefill},
		{
			"prefill with one header label", prefill, counts{`tenant="batch",`: 9, `tenant="chat",`: 1},
			byPrefill + ` Prompts from tenant="batch" caused 90% of the time lost to prefill.`,
		},
		{
			"prefill with two header labels and a name like a template", prefill, counts{`team="{{ 1 }}\"",app="etl",`: 3, `team="b",app="etl",`: 1},
			byPrefill + ` Prompts from app="etl" team="{{ 1 }}\"" caused 75% of the time lost to prefill.`,
		},
	} {
		all = append(all, scenario{
			name: c.name, length: 7 * minute, fires: []firing{{p5Alert, "p0"}},
			proxies: []history{always(tick{slow: 50, slowCauses: c.causes, interference: c.interference})},
			alerts: []alertTest{{p5Alert, "7m", []alert{
				objectiveText("output_tps", "p0", "100% of requests for m on p0 are under the target of 10 tokens/s. P5 is 6.1 tokens/s."+c.want),
			}}},
		})
	}
	return all
}

func causeScenarios() []scenario {
	const ttftAlert, gapAlert = "TpsproxyTTFTHigh", "TpsproxyGapHigh"
	// The fleet's leading tenant is neither proxy's own.
	frozenBy := func(tenant string) tick {
		return tick{
			fast: 50, frozen: 10, gapCauses: counts{"prefill": 10}, interference: counts{`tenant="` + tenant + `",`: 6, `tenant="both",`: 4},
		}
	}
	p0, p1 := frozenBy("a"), frozenBy("b")
	p0.late, p0.waitCauses = 30, counts{"queue": 30, "prompt": 0}
	p1.late, p1.waitCauses = 10, counts{"queue": 0, "prompt": 10}
	const silent, byPrefill = " go silent for longer than the target of 3 s.", " The leading cause is prefill (100% of the misses). Prompts from "
	return append(p5CauseScenarios(), scenario{
		name: "causes in a fleet", length: 7 * minute, proxies: []history{always(p0), always(p1)},
		fires: []firing{{ttftAlert, "p0"}, {ttftAlert, "p1"}, {ttftAlert, ""}, {gapAlert, "p0"}, {gapAlert, "p1"}, {gapAlert, ""}},
		alerts: []alertTest{{ttftAlert, "7m", []alert{
			objectiveText("ttft", "p0", "60% of streams for m on p0 start later than the target. The leading cause is queue (100% of the misses)."),
			objectiveText("ttft", "p1", "20% of streams for m on p1 start later than the target. The leading cause is prompt (100% of the misses)."),
			objectiveText("ttft", "", "40% of streams for m on all proxies of vllm start later than the target. The leading cause is queue (75% of the misses)."),
		}}, {gapAlert, "7m", []alert{
			objectiveText("gap", "p0", "20% of streams for m on p0"+silent+byPrefill+`tenant="a" caused 60% of the time lost to prefill.`),
			objectiveText("gap", "p1", "20% of streams for m on p1"+silent+byPrefill+`tenant="b" caused 60% of the time lost to prefill.`),
			objectiveText("gap", "", "20% of streams for m on all proxies of vllm"+silent+byPrefill+`tenant="both" caused 40% of the time lost to prefill.`),
		}}},
	}, scenario{
		name: "the cause on a quiet server is that of 30 minutes", length: 41 * minute, fires: []firing{{ttftAlert, "p0"}},
		proxies: []history{func(at time.Duration) tick {
			switch {
			case at%(6*minute) != 3*minute:
				return tick{waitCauses: counts{"cold_start": 0, "queue": 0}}
			case at == 39*minute:
				return tick{fast: 1, late: 1, waitCauses: counts{"queue": 1}}
			}
			return tick{fast: 1, late: 1, waitCauses: counts{"cold_start": 1}}
		}},
		alerts: []alertTest{{ttftAlert, "41m", []alert{
			objectiveText("ttft", "p0", "100% of streams for m on p0 start later than the target. The leading cause is cold_start (80% of the misses)."),
		}}},
	}, scenario{
		name: "the cause follows a change", length: 26 * minute, fires: []firing{{ttftAlert, "p0"}},
		proxies: []history{always(tick{fast: 50, late: 50, waitCauses: counts{"queue": 50, "engine": 0}}).
			during(20*minute, forever, tick{fast: 50, late: 50, waitCauses: counts{"engine": 50}})},
		alerts: []alertTest{{ttftAlert, "26m", []alert{
			objectiveText("ttft", "p0", "100% of streams for m on p0 start later than the target. The leading cause is engine (100% of the misses)."),
		}}},
	})
}
