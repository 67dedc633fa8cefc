package accuracy

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/meter"
)

func BenchmarkVLLM(b *testing.B) {
	engine := rig.StartVLLM(b)
	for _, c := range []struct {
		name        string
		users, each int
	}{{"idle", 1, 15}, {"32_streams", 32, 1}} {
		b.Run(c.name, func(b *testing.B) { compareWithEngine(b, engine, c.users, c.each) })
	}
	for _, streams := range []int{1, 8, 32} {
		b.Run(fmt.Sprint("bench_serve_", streams), func(b *testing.B) { compareWithBenchServe(b, engine, streams) })
	}
	b.Run("held_tokens", func(b *testing.B) { compareHeldTokens(b, engine) })
	b.Run("estimates", func(b *testing.B) { compareEstimates(b, engine, false) })
}

func BenchmarkVLLMWithSpeculation(b *testing.B) {
	engine := rig.StartVLLM(b, rig.Speculation)
	b.Run("held_tokens", func(b *testing.B) { compareHeldTokens(b, engine) })
	b.Run("estimates", func(b *testing.B) { compareEstimates(b, engine, true) })
}

// compareWithEngine takes the truth from vLLM's metrics for each request.
func compareWithEngine(b *testing.B, engine *rig.Engine, users, each int) {
	d := deviations{}
	for _, r := range drive(b, engine.URL, users, each, func(random *rand.Rand) load.Request {
		return load.Request{Model: rig.SmolLM, Messages: load.Messages("", load.Prose(random, 3)+". Tell me a story."), MaxTokens: 100, IgnoreEOS: true}
	}) {
		d.addEngineClock(b, r, users == 1)
	}
	d.report(b)
}

// compareWithBenchServe runs vLLM's own benchmark through the proxy.
func compareWithBenchServe(b *testing.B, engine *rig.Engine, streams int) {
	p, requests := rig.StartProxy(b, rig.Binary(b), "-upstream", engine.URL), max(8, 2*streams)
	cmd, result := benchServe(b, p.URL, rig.SmolLM, "--seed", strconv.Itoa(streams),
		"--random-input-len", "32", "--random-output-len", "64", "--temperature", "0",
		"--num-prompts", strconv.Itoa(requests), "--max-concurrency", strconv.Itoa(streams))
	rig.Run(b, cmd)
	theirs := result()

	records := p.Records(b, requests)
	start := slices.MinFunc(records, func(x, y meter.Record) int { return x.Time.Compare(y.Time) }).Time
	var tokens, span, tpot, ttft float64
	for _, r := range records {
		tokens, span = tokens+float64(*r.OutputTokens), max(span, r.Time.Sub(start).Seconds()+r.DurationSeconds)
		tpot, ttft = tpot+1000**r.TPOTSeconds/float64(requests), ttft+1000**r.TTFTSeconds/float64(requests)
	}
	tpsOff, tpotOff := 100*(tokens/span/theirs.TPS-1), 100*(tpot/theirs.MeanTPOT-1)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(tpsOff, "aggregate_tps_%")
	b.ReportMetric(tpotOff, "mean_tpot_%")
	b.ReportMetric(ttft-theirs.MeanTTFT, "mean_ttft_ms")
	if int(tokens) != theirs.OutputTokens {
		b.Errorf("the records have %v tokens, and its report %d", tokens, theirs.OutputTokens)
	}
	if math.Abs(tpsOff) > 1 {
		b.Errorf("the records have %v tokens/s, want its %v within 1%%", tokens/span, theirs.TPS)
	}
	if math.Abs(tpotOff) > 1 {
		b.Errorf("the records' mean TPOT is %v ms, want its %v within 1%%", tpot, theirs.MeanTPOT)
	}
	if ttft > theirs.MeanTTFT {
		b.Errorf("the records' mean TTFT is %v ms, want at most its %v", ttft, theirs.MeanTTFT)
	}
}

// compareHeldTokens sets the speed of short replies against the engine's clock.
func compareHeldTokens(b *testing.B, engine *rig.Engine) {
	const stop = `"max_tokens":25,"stop":["narrow steps, trimmed the wick"]`
	c, d := newClient(b, engine), deviations{}
	for _, passage := range rig.Passages(b, "english") {
		chat := `"messages":` + string(load.Messages("", "Repeat this: "+passage))
		for name, r := range map[string]meter.Record{
			"stop_chat":        c.stream(b, "/v1/chat/completions", chat, stop, withUsage),
			"stop_completions": c.stream(b, "/v1/completions", prompt(rig.Recital(passage)), stop, withUsage),
			"tool_call":        c.stream(b, "/v1/chat/completions", chat, rig.ToolCall, withUsage),
		} {
			if r.RateSource == meter.RateObserved {
				d.addPercent(name, *r.OutputTPS, *r.EngineOutputTPS)
			} else if name != "tool_call" {
				b.Errorf("%s has no observed speed: %s", name, r.NoRate)
			}
		}
	}
	d.report(b)
	d.limit(b, 10)
}

// compareEstimates has the model recite each kind of text with no usage, first to
// a proxy that has seen no count, and then to one that has seen three.
func compareEstimates(b *testing.B, engine *rig.Engine, speculates bool) {
	const length = `"max_tokens":100,"ignore_eos":true`
	for _, kind := range []string{"english", "code", "chinese", "russian", "hindi", "digits"} {
		b.Run(kind, func(b *testing.B) {
			c, passages, worst := newClient(b, engine), rig.Passages(b, kind), deviations{}
			estimate := func(name string) {
				for _, passage := range passages[3:] {
					before := engine.Metric(b, "prompt_tokens_total")
					r := c.stream(b, "/v1/completions", prompt(rig.Recital(passage)), length)
					worst.addPercent(name+"_output", float64(*r.OutputTokens), 100)
					worst.addPercent(name+"_input", float64(*r.InputTokens), float64(engine.Metric(b, "prompt_tokens_total")-before))
				}
			}
			estimate("cold")
			for _, passage := range passages[:3] {
				c.stream(b, "/v1/completions", prompt(rig.Recital(passage)), length, withUsage)
			}
			estimate("learned")

			b.ReportMetric(0, "ns/op")
			for name, all := range worst {
				b.ReportMetric(slices.Max(all), name)
			}
			deviations{"learned_output_%": worst["learned_output_%"]}.limit(b, 10)
			if !speculates {
				deviations{"cold_output_%": worst["cold_output_%"]}.limit(b, 5)
			}
		})
	}
}
