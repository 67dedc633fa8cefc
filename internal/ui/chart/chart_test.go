package chart

import (
	"encoding/xml"
	"errors"
	"fmt"
	"html/template"
	"io"
	"math"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/meter"
)

var epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func sample(second, input int, speed float64) *analysis.Sample {
	return new(analysis.SampleOf(&meter.Record{
		Time: epoch.Add(time.Duration(second) * time.Second), DurationSeconds: 1, TTFTSeconds: new(speed / 100),
		InputTokens: &input, OutputTokens: &input, OutputTPS: &speed, Concurrency: new(float64(1 + input%7)),
	}))
}

func find(t *testing.T, svg template.HTML, pattern string) float64 {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(string(svg))
	if match == nil {
		t.Fatalf("no %s in %s", pattern, svg)
	}
	v, err := strconv.ParseFloat(match[1], 64)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestADotLiesWhereTheAxesSay(t *testing.T) {
	svg := SpeedByInput([]Set{{Samples: []*analysis.Sample{sample(0, 100, 40), sample(0, 3, 75), sample(0, 9000, 5)}, Target: 20}})
	gridAt := func(label string) float64 {
		return find(t, svg, `class="grid" d="M\d+ ([\d.]+)H\d+"/><text[^>]*>`+label+`<`)
	}
	for what, c := range map[string][2]float64{
		"x":      {find(t, svg, `class="dots c0" d="M([\d.]+) `), find(t, svg, `class="axis" d="M([\d.]+) \d+v4"/><text[^>]*>100<`)},
		"y":      {find(t, svg, `class="dots c0" d="M[\d.]+ ([\d.]+)`), gridAt("40")},
		"target": {find(t, svg, `class="rule" d="M\d+ ([\d.]+)`), gridAt("20")},
	} {
		if c[0] != c[1] {
			t.Errorf("%s is at %v, and its tick at %v", what, c[0], c[1])
		}
	}
}

func TestALargeScatterIsSampledAndSaysSo(t *testing.T) {
	var set Set
	for i := range 10_000 {
		set.Samples = append(set.Samples, sample(i, i, 30))
	}
	svg := string(SpeedByInput([]Set{set}))
	if n := strings.Count(svg, "h0"); n != maxDots || !strings.Contains(svg, "1,500 of 10,000 requests") {
		t.Errorf("%d dots in %.200s", n, svg)
	}
}

func TestAnyDataGivesWellFormedChartsInsideTheirFrame(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 100 {
		set := Set{Name: `<img src=x>&"`, Colour: round, Target: float64(random.IntN(100))}
		var curve analysis.Curve
		for range random.IntN(3) * random.IntN(30) {
			speed := float64(random.IntN(4)) * math.Pow10(random.IntN(1+round%12)-3)
			s := sample(random.IntN(1<<(round%28)), random.IntN(1<<(round%20)), speed)
			set.Samples = append(set.Samples, s)
			curve.Add(s, analysis.EngineTime{Concurrency: float64(s.Concurrency), Seconds: 1})
		}
		sets, c := []Set{set}, Curve{set, curve.Levels(analysis.Targets{})}
		period, limits := Period{analysis.Span(set.Samples), round%2 == 0}, analysis.LimitsOf(c.Levels)
		figures := fmt.Sprint(
			SpeedOverTime(sets, period), TTFTOverTime(sets, period), Distribution(sets), SpeedByInput(sets),
			AggregateOverTime("<b>", "", []Load{{Set: set, Capacity: 50}, {Set: set}}, period),
			SpeedByConcurrency([]Curve{c}), TTFTByConcurrency(c), AggregateByConcurrency(c, limits), ThroughputLatency(c, limits))

		for decoder := xml.NewDecoder(strings.NewReader(figures)); ; {
			token, err := decoder.Token()
			if errors.Is(err, io.EOF) {
				break
			}
			element, _ := token.(xml.StartElement)
			if err != nil || element.Name.Local == "img" {
				t.Fatalf("round %d: %v in %s", round, err, figures)
			}
			for _, attribute := range element.Attr {
				if attribute.Name.Local == "d" && !insideFrame(attribute.Value) {
					t.Fatalf("round %d: a path leaves the %d by %d frame: %s", round, width, height, attribute.Value)
				}
			}
		}
	}
}

var pathCommand = regexp.MustCompile(`([MLHVhv])([^MLHVhvZ]*)`)

// insideFrame holds each x of a path to the width, and each y to the height.
func insideFrame(path string) bool {
	limits := map[string][]float64{"M": {width, height}, "L": {width, height}, "H": {width}, "h": {width}, "V": {height}, "v": {height}}
	for _, command := range pathCommand.FindAllStringSubmatch(path, -1) {
		for i, number := range strings.Fields(command[2]) {
			if v, err := strconv.ParseFloat(number, 64); err != nil || !(v >= 0 && v <= limits[command[1]][i]) {
				return false
			}
		}
	}
	return true
}
