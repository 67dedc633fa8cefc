package live

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/ui/format"
	"github.com/tpsproxy/tpsproxy/meter"
)

// chartedModels returns the colour of each model in the charts' legends.
func (f *fixture) chartedModels(path string) map[string]string {
	colours := map[string]string{}
	for _, item := range f.find(path, `<li><i class="swatch (c\d"></i>[^<]*)`) {
		if colour, name, _ := strings.Cut(item, `"></i>`); name != "gpu" {
			colours[name] = colour
		}
	}
	return colours
}

func TestColoursStayAndDoNotCollide(t *testing.T) {
	f := newFixture(t)
	f.now = 10
	for _, model := range []string{"m", "n", "o"} {
		f.add(model, 5)
	}
	before := f.chartedModels("/")
	for _, model := range []string{"a", "b", "c", "d", "e"} { // they are busier, and sort first
		f.add(model, 6)
		f.add(model, 6)
	}
	for range 9 {
		f.add(meter.UnknownModel, 6, failedWith(502))
		f.add("embedder", 6, func(r *meter.Record) { r.Endpoint, r.OutputTPS, r.TTFTSeconds = meter.EndpointEmbeddings, nil, nil })
	}
	after := f.chartedModels("/")
	if colours := slices.Compact(slices.Sorted(maps.Values(after))); len(after) != 6 || len(colours) != 6 {
		t.Errorf("the charts have %v, want six models in six colours", after)
	}
	for model, colour := range before {
		if alone := f.chartedModels("/?model=" + model)[model]; after[model] != colour || alone != colour {
			t.Errorf("%s was %s, and is now %s, and %s alone", model, colour, after[model], alone)
		}
	}
	if after["embedder"]+after[meter.UnknownModel] != "" {
		t.Errorf("a model with no figures has a place in the charts: %v", after)
	}
	if alone := f.chartedModels("/?model=e"); len(alone) != 1 {
		t.Errorf("a model with no colour is not charted when it is chosen: %v", alone)
	}
}

func TestAModelHasOneColourInEveryPeriod(t *testing.T) {
	f := newFixture(t)
	f.add("early", 5)
	f.add("late", 500)
	f.now = 500
	long := f.chartedModels("/")
	if short := f.chartedModels("/?last=1m"); short["late"] != long["late"] {
		t.Errorf("the colours are %v over a minute, and %v over 15", short, long)
	}
}

func TestTheModelInTroubleComesFirstOfMany(t *testing.T) {
	f := newFixture(t)
	f.now = 10
	for i := range 2 * 33 {
		f.add(fmt.Sprint("model-", i/2), 5)
	}
	before := f.chartedModels("/")
	f.add("zebra", 6, slowBy(meter.CauseEngine, nil))
	f.requireText("/", "Of 34 models, 24 have a card and 6 are in the charts")
	if names := f.find("/", `<h2>.*?<a [^>]*>([^<]*)`); len(names) != maxCards || names[0] != "zebra" {
		t.Errorf("the cards are %q", names)
	}
	after := f.chartedModels("/")
	if after["zebra"] == "" {
		t.Errorf("the charts have %v", after)
	}
	for model, colour := range after {
		if model != "zebra" && before[model] != colour {
			t.Errorf("%s went from %q to %s", model, before[model], colour)
		}
	}
}

func TestLongNamesOnTwoUpstreamsAreToldApart(t *testing.T) {
	const name = "meta-llama/Meta-Llama-3.1-70B-Instruct"
	f := newFixture(t, "spare")
	f.add(name, 5)
	f.use(1)
	f.add(name, 6)
	f.now = 10
	f.requireText("/", "Recent requests", name+" on spare", name+" on gpu")
	keys := f.find("/", `data-key="([^"]*)"`)
	if distinct := slices.Compact(slices.Sorted(slices.Values(keys))); len(distinct) != len(keys) {
		t.Errorf("two links share a key, so the focus could jump: %q", keys)
	}
}

func TestAFigureNearItsTargetHasEnoughDigits(t *testing.T) {
	f := newFixture(t)
	f.add("m", 5, func(r *meter.Record) { r.OutputTPS, r.TTFTSeconds = new(9.996), new(2.002) })
	f.now = 10
	f.requireText("/", "Speed P50 9.996 tokens/s per request 0.9996× the target", "Speed P5 9.996 tokens/s per request under target 10",
		"TTFT P50 2.002 s", "m – 9.996 ok 2.002 s")
}

func TestSpeedsFromEstimatesAreMarked(t *testing.T) {
	f := newFixture(t)
	f.add("m", 5, func(r *meter.Record) { r.TokenSource = meter.TokensEstimated })
	f.now = 10
	f.requireText("/", "Speed P50 ≈21.0", "Speed P5 ≈21.0")
	for range 19 {
		f.add("m", 5)
	}
	f.requireText("/", "20 requests, 1 estimated", "Speed P50 21.0", "Speed P5 21.0")
}

func TestWithColdStartsTheP95IsTheReports(t *testing.T) {
	f := newFixture(t)
	var records analysis.Dataset
	for i := range 50 {
		f.add("m", float64(10+i), func(r *meter.Record) {
			if r.TTFTSeconds = new(float64(i+1) / 100); i%5 == 0 {
				r.LoadSeconds, r.TTFTSeconds = new(1.0), new(1.5)
			}
			records.Add(r)
		})
	}
	groups, err := records.Analyze(analysis.Options{})
	if err != nil {
		t.Fatal(err)
	}
	f.now = 60
	f.requireText("/", "50 requests, 10 cold starts", "P95 "+format.Seconds(groups[0].TTFT.P95))
}
