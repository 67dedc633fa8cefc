package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"

	"github.com/tpsproxy/tpsproxy/internal/linewriter"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sweep"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
	"github.com/tpsproxy/tpsproxy/meter"
	"github.com/tpsproxy/tpsproxy/tokenize"
)

const sweepHelp = `Usage: tpsproxy sweep -upstream URL [flags]

Loads an engine at one concurrency after another, and reports the most aggregate TPS at which
P5 speed still met the target. Ctrl-C reports what has been measured so far.
An API key is taken from TPSPROXY_API_KEY, or else OPENAI_API_KEY.

Flags:
`

// A sweepCall is a sweep, and what to do with its result.
type sweepCall struct {
	sweep.Config
	format  report.Format
	records string
}

func runSweep(p *process, args []string) error {
	call, err := parseSweepCall(p, args)
	if err != nil {
		return err
	}
	ctx, stop := untilSignal(p)
	defer stop()
	if call.records != "" {
		records, err := linewriter.Open(call.records, func(err error) { fmt.Fprintln(p.stderr, "tpsproxy: a record was lost:", err) })
		if err != nil {
			return usagef("-records: %w", err)
		}
		defer flush(records)
		call.OnRecord = func(r *meter.Record) { _ = json.NewEncoder(records).Encode(r) } // neither can fail
	}

	result, err := sweep.Run(ctx, call.Config)
	if err != nil {
		return err
	}
	if err := result.Write(p.stdout, call.format); err != nil {
		return err
	}
	verdict := p.stderr
	if call.format == report.Text {
		verdict = p.stdout
	}
	return concludeSweep(verdict, result.Groups[0], len(call.Prompts) == 0)
}

func untilSignal(p *process) (context.Context, context.CancelFunc) {
	ctx, stop := context.WithCancel(context.Background())
	signals := p.signals()
	go func() {
		select {
		case <-signals:
			stop()
		case <-ctx.Done():
		}
	}()
	return ctx, stop
}

func concludeSweep(w io.Writer, g *report.Group, madeUpPrompts bool) error {
	if madeUpPrompts && g.CachedShare != nil && *g.CachedShare > 0.5 {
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

func parseSweepCall(p *process, args []string) (*sweepCall, error) {
	environ := env.ToMap(p.environ)
	call := &sweepCall{format: report.Text, Config: sweep.Config{
		APIKey:   cmp.Or(tidy(environ[envPrefix+"API_KEY"]), tidy(environ["OPENAI_API_KEY"])),
		Progress: p.stderr, Ticks: isTerminal(p.stderr),
	}}
	// What the proxy has a setting for is read as that setting, from flags alone.
	given := map[string]string{}
	flags := flag.NewFlagSet("tpsproxy sweep", flag.ContinueOnError)
	for name, help := range map[string]string{
		"UPSTREAM":    "the engine's `URL` (required)",
		"UPSTREAM_CA": "a `file` of PEM certificates to trust",
		"TARGET_TPS":  "the `speed` that P5 must reach (default 10)",
		"TARGET_TTFT": "the `time` to the first token that goodput must keep (default 2s)",
	} {
		flags.Func(setting{name: name}.flag(), help, func(value string) error {
			given[name] = tidy(value)
			return nil
		})
	}
	flags.StringVar(&call.Model, "model", "", "the model's `name` (default: the first in /v1/models)")
	flags.Func("concurrency", "a `list` of steps, such as 1,2,4,8 (default: search for the limit)", call.setConcurrency)
	flags.DurationVar(&call.Duration, "duration", 30*time.Second, "how long each step is measured")
	flags.DurationVar(&call.Warmup, "warmup", 5*time.Second, "how long each step runs before that")
	flags.IntVar(&call.InputTokens, "input-tokens", 512, "the size of each prompt")
	flags.IntVar(&call.OutputTokens, "output-tokens", 128, "the size of each reply")
	flags.Uint64Var(&call.Seed, "seed", 1, "picks the prompts")
	flags.Func("prompts", "a `file` of real prompts: a line of text or JSON each", call.readPrompts)
	flags.Var(&call.format, "format", "the report's `format`: text, json or html")
	flags.StringVar(&call.records, "records", "", "a `file` to append the records to")
	flags.StringVar(&call.Note, "note", "", "`text` for the report, such as the hardware and quantization")
	if err := parseFlags(flags, args, p, func(w io.Writer) {
		fmt.Fprint(w, sweepHelp)
		flags.PrintDefaults()
	}); err != nil {
		return nil, err
	}

	const maxTokens = 10_000_000
	switch {
	case flags.NArg() > 0:
		return nil, usagef("%q is not a flag; see tpsproxy sweep -h", flags.Arg(0))
	case call.Duration <= 0 || call.Warmup < 0:
		return nil, usagef("-duration must be above zero, and -warmup not below it")
	case min(call.InputTokens, call.OutputTokens) < 1 || max(call.InputTokens, call.OutputTokens) > maxTokens:
		return nil, usagef("-input-tokens and -output-tokens must be from 1 to %d", maxTokens)
	}
	return call, call.applySettings(given)
}

func (call *sweepCall) applySettings(given map[string]string) error {
	cfg, err := parseSettings(given)
	if err != nil {
		return err
	}
	if len(cfg.Upstream) != 1 {
		return usagef("-upstream must name the one engine to load, such as http://127.0.0.1:8000")
	}
	tokenizer, err := tokenize.New(cfg.Tokenizer)
	if err != nil {
		return err
	}
	call.URL, call.Meter = cfg.Upstream[0].url.String(), cfg.meter(cfg.Upstream[0].name, tokenizer)
	call.TLS, err = cfg.upstreamTLS()
	return err
}

func (call *sweepCall) setConcurrency(list string) error {
	for _, item := range splitList([]byte(strings.ReplaceAll(list, " ", ","))) {
		var users positiveInt
		if users.UnmarshalText([]byte(item)) != nil || users > sweep.MaxConcurrency {
			return fmt.Errorf("each must be a whole number from 1 to %d", sweep.MaxConcurrency)
		}
		call.Concurrency = append(call.Concurrency, int(users))
	}
	return nil
}

func (call *sweepCall) readPrompts(path string) error {
	file, err := os.ReadFile(path)
	if err == nil {
		call.Prompts, err = sweep.ParsePrompts(file)
	}
	return err
}
