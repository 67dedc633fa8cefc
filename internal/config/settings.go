// Package config has the proxy's settings: their names, defaults and help, and how
// they are read from variables, a file and flags. docs/settings.md lists them.
package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"go.uber.org/zap/zapcore"

	"github.com/tpsproxy/tpsproxy/internal/textfile"
	"github.com/tpsproxy/tpsproxy/meter"
	"github.com/tpsproxy/tpsproxy/tokenize"
)

// Settings are read from TPSPROXY_ variables, a file of them and flags. The tags are their
// one definition: flags, help and error messages are made from them.
type Settings struct {
	Upstream    upstreams `env:"UPSTREAM" example:"http://127.0.0.1:8000" help:"the engine's URL, or name=URL,name=URL (required)"`
	Listen      addresses `env:"LISTEN" envDefault:"127.0.0.1:8090" example:":8090" help:"where clients connect: one address for each upstream, in order"`
	AdminListen address   `env:"ADMIN_LISTEN" envDefault:"127.0.0.1:8091" example:":8091" help:"where /metrics, /healthz, /readyz and the live page are served"`
	Records     string    `env:"RECORDS" envDefault:"-" example:"records.jsonl" help:"where each request's JSON line goes: - for standard output, a file, or off"`
	AskUsage    bool      `env:"ASK_USAGE" envDefault:"false" example:"true" help:"ask for token counts where the client did not, and hide the extra event"`

	TargetTPS    perName[rate]             `env:"TARGET_TPS" example:"10,coder=50" help:"the speed that each request should reach, with overrides by model"`
	TargetTTFT   perName[positiveDuration] `env:"TARGET_TTFT" example:"2s,coder=500ms" help:"the time to the first token that each stream should keep, with overrides by model"`
	TargetGap    perName[positiveDuration] `env:"TARGET_GAP" example:"2s,coder=500ms" help:"the longest silence allowed inside a stream, with overrides by model (default: any)"`
	CapacityTPS  perName[rate]             `env:"CAPACITY_TPS" example:"2400" help:"known aggregate capacity in tokens a second: N, or name=N for each upstream"`
	StallAfter   positiveDuration          `env:"STALL_AFTER" envDefault:"15s" example:"30s" help:"the silence after which a stream counts as stalled"`
	MaxModels    positiveInt               `env:"MAX_MODELS" envDefault:"100" example:"20" help:"how many model names of each upstream get series of their own"`
	LabelHeaders labelHeaders              `env:"LABEL_HEADERS" example:"tenant=X-Tenant" help:"up to two request headers to use as labels"`
	Instance     string                    `env:"INSTANCE" example:"gpu-3" help:"this proxy's name in records (default: the host name)"`

	Tokenizer       string `env:"TOKENIZER" envDefault:"o200k_base" example:"cl100k_base" help:"the vocabulary for estimates"`
	CommonTokenizer bool   `env:"COMMON_TOKENIZER" envDefault:"false" example:"true" help:"count every reply with that vocabulary too, to compare models"`

	ShutdownDelay  time.Duration    `env:"SHUTDOWN_DELAY" envDefault:"0s" example:"15s" help:"how long new requests are still taken after SIGTERM"`
	DrainTimeout   time.Duration    `env:"DRAIN_TIMEOUT" envDefault:"5m" example:"10m" help:"how long running requests may then take to finish"`
	MaxConnections positiveInt      `env:"MAX_CONNECTIONS" example:"4000" help:"how many connections clients may have to each upstream (default: what the descriptor limit allows)"`
	HeaderTimeout  positiveDuration `env:"HEADER_TIMEOUT" envDefault:"10s" example:"30s" help:"how long a client may take to send its request's headers"`

	FastPath     bool   `env:"FAST_PATH" envDefault:"true" example:"false" help:"carry plain HTTP/1 streams in an event loop on Linux; false sends all by the portable path"`
	PreserveHost bool   `env:"PRESERVE_HOST" envDefault:"false" example:"true" help:"send the client's Host header in place of the upstream's"`
	TLSCert      string `env:"TLS_CERT" example:"/etc/tpsproxy/tls.crt" help:"a PEM certificate chain, to serve clients over TLS"`
	TLSKey       string `env:"TLS_KEY" example:"/etc/tpsproxy/tls.key" help:"that certificate's PEM key"`
	UpstreamCA   string `env:"UPSTREAM_CA" example:"/etc/tpsproxy/ca.crt" help:"PEM certificates to trust for an https upstream, beside the system's"`

	AdminToken string        `env:"ADMIN_TOKEN" secret:"true" example:"a-long-random-string" help:"a token that every admin route but the probes requires"`
	Pprof      bool          `env:"PPROF" envDefault:"false" example:"true" help:"serve Go's profiles at /debug/pprof/ on the admin listener"`
	LogLevel   zapcore.Level `env:"LOG_LEVEL" envDefault:"info" example:"warn" help:"debug, info, warn or error"`

	EnvFile string `env:"ENV_FILE" example:"/etc/default/tpsproxy" help:"a file of these variables, which wins over the environment; with a leading - it may be missing"`

	given *Given
}

// CheckUpstreams checks the settings that must agree with UPSTREAM.
func (s *Settings) CheckUpstreams() error {
	if len(s.Upstream) == 0 {
		return Usagef("TPSPROXY_UPSTREAM (-upstream) is required, for example http://127.0.0.1:8000. " +
			"To try it without an engine, run: tpsproxy demo")
	}
	if len(s.Listen) != len(s.Upstream) {
		return s.Invalid("LISTEN", fmt.Errorf("it needs one address for each upstream, separated by commas, and has %d for %d",
			len(s.Listen), len(s.Upstream)))
	}
	for name := range s.CapacityTPS.byName {
		if !slices.ContainsFunc(s.Upstream, func(u Upstream) bool { return u.Name == name }) {
			return s.Invalid("CAPACITY_TPS", fmt.Errorf("no upstream is named %q", name))
		}
	}
	return nil
}

// Capacities returns the known capacity of each upstream.
func (s *Settings) Capacities() map[string]float64 {
	known := map[string]float64{}
	for _, u := range s.Upstream {
		if capacity := s.CapacityTPS.get(u.Name); capacity > 0 {
			known[u.Name] = float64(capacity)
		}
	}
	return known
}

// Meter returns the description of one upstream's meter.
func (s *Settings) Meter(upstream string, tokenizer *tokenize.Counter) meter.Config {
	host, _ := os.Hostname() // without one, records have no instance
	return meter.Config{
		Upstream: upstream, Instance: cmp.Or(s.Instance, host),
		Targets: func(model string) meter.Targets {
			return meter.Targets{
				OutputTPS: float64(s.TargetTPS.get(model)), TTFT: time.Duration(s.TargetTTFT.get(model)), Gap: time.Duration(s.TargetGap.get(model)),
			}
		},
		StallAfter: time.Duration(s.StallAfter), LabelHeaders: s.LabelHeaders.Headers,
		CountTokens: tokenizer.Count, CommonTokenizer: s.CommonTokenizer,
	}
}

// UpstreamTLS returns nil if the system's roots are enough.
func (s *Settings) UpstreamTLS() (*tls.Config, error) {
	if s.UpstreamCA == "" {
		return nil, nil
	}
	certificates, err := textfile.ReadFile(s.UpstreamCA)
	if err != nil {
		return nil, s.Invalid("UPSTREAM_CA", err)
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if !roots.AppendCertsFromPEM(certificates) {
		return nil, s.Invalid("UPSTREAM_CA", errors.New("the file holds no PEM certificate"))
	}
	return &tls.Config{RootCAs: roots}, nil
}
