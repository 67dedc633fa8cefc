package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/common/slo"
	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sweep"
	"github.com/tpsproxy/tpsproxy/internal/ui/report"
	"github.com/tpsproxy/tpsproxy/meter"
	"github.com/tpsproxy/tpsproxy/tokenize"
)

const sweepHelp = `Usage: tpsproxy sweep -upstream URL [flags]

Loads an engine at one concurrency or rate after another, and reports the most aggregate TPS at
which it met the targets. With -like and -scale, it says how many replicas your traffic needs.
Ctrl-C reports what has been measured so far.
An API key is taken from TPSPROXY_API_KEY, or else OPENAI_API_KEY.

Flags:
`

func runSweep(p *process, args []string) error {
	cfg := &sweep.Config{Format: report.Text, Stdin: p.stdin, Stdout: p.stdout, Stderr: p.stderr, Now: p.now}
	if err := parseSweepFlags(cfg, p, args); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	signals := p.signals()
	go func() {
		select {
		case <-signals:
			stop()
		case <-ctx.Done():
		}
	}()
	return sweep.Run(ctx, *cfg)
}

func parseSweepFlags(cfg *sweep.Config, p *process, args []string) error {
	// What the proxy has a setting for is read as that setting, from flags alone.
	values, flags := config.Values{}, flag.NewFlagSet("tpsproxy sweep", flag.ContinueOnError)
	values.DefineFlags(flags,
		config.Setting{Name: "UPSTREAM", Help: "the engine's `URL` (required)"},
		config.Setting{Name: "UPSTREAM_CA", Help: "a `file` of PEM certificates to trust"},
		config.Setting{Name: "ENV_FILE", Help: "a `file` of variables to take TPSPROXY_API_KEY from (default: TPSPROXY_ENV_FILE)"},
		config.Setting{Name: "TARGET_TPS", Help: fmt.Sprintf("the `speed` that P5 must reach (default %v)", slo.DefaultTPS)},
		config.Setting{Name: "TARGET_TTFT", Help: fmt.Sprintf("the `time` to the first token that goodput must keep (default %v)", slo.DefaultTTFT)},
		config.Setting{Name: "TARGET_GAP", Help: "the longest `time` of silence inside a stream that goodput allows (default: any)"},
	)
	flags.StringVar(&cfg.Model, "model", "", "the model's `name` (default: the first in /v1/models)")
	flags.Func("concurrency", "a `list` of steps, such as 1,2,4,8 (default: search for the limit)",
		func(list string) error { return addSteps(cfg, list) })
	flags.Func("rate", "a `list` of steps in arrivals a second, such as 0.5,1,2, in place of -concurrency",
		func(list string) error { return addRates(cfg, list) })
	flags.Func("like", "a `file` of records to draw prompt size, reply size and cached share from", func(path string) error {
		if cfg.Like != "" || path == "" {
			return errors.New("name one file, or - for standard input")
		}
		cfg.Like = path
		return nil
	})
	flags.Func("scale", "find the replicas for `N` times the peak of -like", func(text string) (err error) {
		cfg.Scale, err = numberWithin(text, 0.001, 1_000_000)
		return err
	})
	flags.DurationVar(&cfg.Duration, "duration", 30*time.Second, "how long each step is measured")
	flags.DurationVar(&cfg.Warmup, "warmup", 5*time.Second, "how long each step runs before that")
	flags.IntVar(&cfg.InputTokens, "input-tokens", 512, "the size of each prompt")
	flags.IntVar(&cfg.OutputTokens, "output-tokens", 128, "the size of each reply")
	flags.Uint64Var(&cfg.Seed, "seed", 1, "picks the prompts, their sizes and their arrivals")
	flags.Func("prompts", "a `file` of real prompts: a line of text or JSON each", func(path string) (err error) {
		cfg.Prompts, err = sweep.ReadPrompts(path)
		return err
	})
	flags.Var(&cfg.Format, "format", "the report's `format`: text, json, csv or html")
	flags.StringVar(&cfg.Records, "records", "", "a `file` to append the records to")
	flags.StringVar(&cfg.Note, "note", "", "`text` for the report, such as the hardware and quantization")
	if err := parseFlags(flags, args, p, func(w io.Writer) {
		fmt.Fprint(w, sweepHelp)
		flags.PrintDefaults()
	}); err != nil {
		return err
	}

	switch {
	case flags.NArg() > 0:
		return config.Usagef("%q is not a flag; see tpsproxy sweep -h", flags.Arg(0))
	case cfg.Duration <= 0 || cfg.Warmup < 0:
		return config.Usagef("-duration must be above zero, and -warmup not below it")
	case min(cfg.InputTokens, cfg.OutputTokens) < 1 || max(cfg.InputTokens, cfg.OutputTokens) > analysis.MaxTokens:
		return config.Usagef("-input-tokens and -output-tokens must be from 1 to %d", analysis.MaxTokens)
	}
	if err := checkTogether(flags, cfg); err != nil {
		return err
	}
	given, err := config.Gather(values, p.environ, nil)
	if err != nil {
		return err
	}
	cfg.APIKey = cmp.Or(given.Values[config.APIKey], config.Trim(env.ToMap(p.environ)["OPENAI_API_KEY"]))
	return applySettings(cfg, values)
}

// checkTogether refuses flags that contradict each other.
func checkTogether(flags *flag.FlagSet, cfg *sweep.Config) error {
	set := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { set[f.Name] = true })
	for _, pair := range [][2]string{
		{"rate", "concurrency"}, {"scale", "concurrency"}, {"like", "prompts"}, {"like", "input-tokens"}, {"like", "output-tokens"},
	} {
		if set[pair[0]] && set[pair[1]] {
			return config.Usagef("-%s and -%s cannot be used together", pair[0], pair[1])
		}
	}
	if set["scale"] && !set["like"] {
		return config.Usagef("-scale needs -like, the records whose peak it multiplies")
	}
	for _, rate := range cfg.Rates {
		if rate*cfg.Duration.Seconds() < 1 {
			return config.Usagef("at a -rate of %g, a -duration of %s holds less than one request", rate, cfg.Duration)
		}
	}
	return nil
}

func applySettings(cfg *sweep.Config, values config.Values) error {
	settings, err := values.Parse()
	if err != nil {
		return err
	}
	if len(settings.Upstream) != 1 {
		return config.Usagef("-upstream must name the one engine to load, such as http://127.0.0.1:8000")
	}
	tokenizer, err := tokenize.New(settings.Tokenizer)
	if err != nil {
		return err
	}
	upstream := settings.Upstream[0]
	cfg.Upstream, cfg.Meter = upstream, meter.New(settings.Meter(upstream.Name, tokenizer))
	cfg.TLS, err = settings.UpstreamTLS()
	return err
}

func addSteps(cfg *sweep.Config, list string) error {
	for _, item := range listItems(list) {
		users, err := strconv.Atoi(item)
		if err != nil || users < 1 || users > sweep.MaxConcurrency {
			return fmt.Errorf("each must be a whole number from 1 to %d", sweep.MaxConcurrency)
		}
		cfg.Concurrency = append(cfg.Concurrency, users)
	}
	return nil
}

func addRates(cfg *sweep.Config, list string) error {
	for _, item := range listItems(list) {
		rate, err := numberWithin(item, 0.001, sweep.MaxRate)
		if err != nil {
			return err
		}
		cfg.Rates = append(cfg.Rates, rate)
	}
	if len(cfg.Rates) == 0 {
		return errors.New("the list is empty")
	}
	return nil
}

func listItems(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }

func numberWithin(text string, least, most float64) (float64, error) {
	if n, err := strconv.ParseFloat(text, 64); err == nil && n >= least && n <= most {
		return n, nil
	}
	return 0, fmt.Errorf("%q is not a number from %g to %.0f", text, least, most)
}
