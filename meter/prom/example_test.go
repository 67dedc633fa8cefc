package prom_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tpsproxy/tpsproxy/meter"
	"github.com/tpsproxy/tpsproxy/meter/prom"
	"github.com/tpsproxy/tpsproxy/proxy"
	"github.com/tpsproxy/tpsproxy/tokenize"
)

// A measuring proxy inside another program. Errors are ignored for brevity.
func Example() {
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"model":"llama","choices":[{"message":{"content":"Hello there"},"finish_reason":"stop"}]}`)
	}))
	defer engine.Close()
	upstream, _ := url.Parse(engine.URL)

	tokenizer, _ := tokenize.New("o200k_base")
	m := meter.New(meter.Config{Upstream: "engine", CountTokens: tokenizer.Count})
	metrics, _ := prom.New(prom.Config{})
	metrics.Watch(m)
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics)
	p, _ := proxy.New(proxy.Config{
		Upstream:   upstream,
		Tap:        func(r *http.Request, at time.Time) proxy.Tap { return m.Begin(r, at) },
		OnTapPanic: metrics.CountError,
	})
	defer p.Close()

	p.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/v1/chat/completions", strings.NewReader("{}")))
	m.Wait()

	scrape := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, `tpsproxy_output_tokens_total{model="llama"`) {
			fmt.Print(line)
		}
	}
	// Output: tpsproxy_output_tokens_total{model="llama",upstream="engine"} 2
}
