package chart

import (
	"encoding/xml"
	"errors"
	"fmt"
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

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{Number(0), "0"}, {Number(0.01234), "0.0123"}, {Number(9.996), "10.0"}, {Number(14.564), "14.6"},
		{Number(99.96), "100"}, {Number(1234567.8), "1,234,568"}, {Plain(20), "20"}, {Plain(100), "100"}, {Count(-123456), "-123,456"},
		{Seconds(0), "0 s"}, {Seconds(0.18), "180 ms"}, {Seconds(0.9999), "1 s"}, {Seconds(150), "2.5 min"}, {Seconds(86400), "24 h"},
		{Percent(0), "0%"}, {Percent(0.0001), "<0.1%"}, {Percent(0.0512), "5.1%"}, {Percent(0.9999), ">99.9%"}, {Percent(1), "100%"},
		{Printable("通义 é<'\\"), "通义 é<'\\"}, {Printable("\x1b[2J\r\n\u009b\u202e\x9b"), `\x1b[2J\r\n\u009b\u202e` + "\ufffd"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestMarkupEscapesAllButHTML(t *testing.T) {
	type name string
	got := Markup(`<p title="%s">%s%s%s%s</p>`, `"'`, name("<i>\x1b"), List("<b>%s</b>", []string{"&", "%s"}), Around("<u>%s</u>", ""), 7)
	if want := HTML(`<p title="&#34;&#39;">&lt;i&gt;\x1b<b>&amp;</b><b>%s</b>7</p>`); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

var epoch = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func sample(second, input int, speed float64) *analysis.Sample {
	return new(analysis.Of(&meter.Record{
		Time: epoch.Add(time.Duration(second) * time.Second), DurationSeconds: 1, TTFTSeconds: new(speed / 100),
		InputTokens: &input, OutputTokens: &input, OutputTPS: &speed, Concurrency: new(float64(1 + input%7)),
	}))
}

func find(t *testing.T, svg HTML, pattern string) float64 {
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
	coordinates := regexp.MustCompile(`[^MLHVhvZ ]+`)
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
				for _, number := range coordinates.FindAllString(attribute.Value, -1) {
					if v, _ := strconv.ParseFloat(number, 64); attribute.Name.Local == "d" && !(v >= 0 && v <= width) {
						t.Fatalf("round %d: a path leaves the frame: %s", round, attribute.Value)
					}
				}
			}
		}
	}
}
