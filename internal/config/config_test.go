package config

import (
	"flag"
	"testing"
	"time"

	"go.uber.org/zap/zapcore"
)

func TestSettingsAsPeopleTypeThem(t *testing.T) {
	environ := []string{
		"TPSPROXY_UPSTREAM= a = localhost:8000/v1/ , https://[::1]/base/ ,\r", "TPSPROXY_LISTEN=9000, :9001", `TPSPROXY_ADMIN_LISTEN="http://0.0.0.0:9002/"`,
		"TPSPROXY_ASK_USAGE=TRUE\r", "TPSPROXY_PPROF=yes", "TPSPROXY_TARGET_TPS=12.5, org/coder:7b = 50", "TPSPROXY_TARGET_TTFT=coder=500 ms",
		"TPSPROXY_LOG_LEVEL=WARN", "TPSPROXY_STALL_AFTER= ", "TPSPROXY_MAX_MODELS=not read", "TPSPROXY_PORT=tcp://10.0.0.1:8090", "UPSTREAM=unrelated",
	}
	values, flags := Values{}, flag.NewFlagSet("tpsproxy", flag.ContinueOnError)
	values.DefineFlags(flags, All()...)
	if err := flags.Parse([]string{"-max-models", "7", "--preserve-host", "-pprof=off"}); err != nil {
		t.Fatal(err)
	}
	given, err := Gather(values, environ, nil)
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := given.Parse()
	if err != nil {
		t.Fatal(err)
	}
	for what, ok := range map[string]bool{
		"a named upstream":   cfg.Upstream[0].Name == "a" && cfg.Upstream[0].URL.String() == "http://localhost:8000",
		"an unnamed one":     cfg.Upstream[1].Name == "[::1]:443" && cfg.Upstream[1].URL.String() == "https://[::1]/base",
		"addresses":          cfg.Listen[0] == "127.0.0.1:9000" && cfg.Listen[1] == ":9001" && cfg.AdminListen == "0.0.0.0:9002",
		"booleans":           cfg.AskUsage && cfg.PreserveHost && !cfg.Pprof,
		"targets":            cfg.TargetTPS.get("x") == 12.5 && cfg.TargetTPS.get("org/coder:7b") == 50 && cfg.TargetTTFT.get("coder") == positiveDuration(500*time.Millisecond),
		"a blank is default": cfg.StallAfter == positiveDuration(15*time.Second),
		"a flag wins":        cfg.MaxModels == 7,
		"the log level":      cfg.LogLevel == zapcore.WarnLevel,
	} {
		if !ok {
			t.Errorf("%s: got %+v", what, cfg)
		}
	}
}
