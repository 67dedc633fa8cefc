// Package prom exports what meters find as Prometheus metrics.
//
// A [Collector] watches any number of meters and is registered like any other.
// The number of series is bounded whatever clients and servers send, a scrape
// changes nothing, and neither a scrape nor another request can hold up a
// stream's tokens. docs/metrics.md lists the metrics.
package prom

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tpsproxy/tpsproxy/meter"
)

const (
	maxLabels  = 2
	maxTenants = 50
	// otherLabel is the label's value for whatever is past the limit on series.
	otherLabel = "other"
)

// Config describes a [Collector]. The zero value works.
type Config struct {
	// MaxModels bounds the model names of each upstream. Zero means 100.
	MaxModels int
	// Labels names up to two of the records' labels, to be put on the request,
	// token and SLO counters. At most 50 combinations get series of their own.
	Labels []string
	// CapacityTPS is the known aggregate capacity, by upstream.
	CapacityTPS map[string]float64
	// Now is the clock of the gauges. Nil means [time.Now].
	Now func() time.Time
}

// A Collector is a [prometheus.Collector] of meters.
type Collector struct {
	cfg    Config
	descs  descs
	errors atomic.Int64

	mu        sync.Mutex // guards the rest; never held while metrics are sent
	upstreams []*upstream
	tenants   labelLimiter[tenantKey]
}

// A tenantKey is one combination of the values of Config.Labels.
type tenantKey [maxLabels]string

type upstream struct {
	meter  *meter.Meter
	names  labelLimiter[string]
	models map[string]*modelSeries
	// interference is the stream-seconds that each tenant's prompts have cost others.
	interference map[tenantKey]float64
}

var (
	labelName     = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9_]*$`)
	builtInLabels = []string{
		"upstream", "model", "endpoint", "outcome", "code", "state", "objective", "result", "reason",
		"rate_source", "prompt_rate_source", "input_size", "concurrency", "le", "quantile", "job", "instance",
	}
)

// New returns a collector, or an error if the labels cannot be used.
func New(cfg Config) (*Collector, error) {
	if len(cfg.Labels) > maxLabels {
		return nil, fmt.Errorf("at most %d labels are allowed", maxLabels)
	}
	for i, name := range cfg.Labels {
		switch {
		case !labelName.MatchString(name):
			return nil, fmt.Errorf("%q is not a label name: use letters, digits and underscores", name)
		case slices.Contains(builtInLabels, name):
			return nil, fmt.Errorf("%q is a built-in label", name)
		case slices.Contains(cfg.Labels[:i], name):
			return nil, fmt.Errorf("the label %q is given twice", name)
		}
	}
	cfg.MaxModels, cfg.Labels = cmp.Or(cfg.MaxModels, 100), slices.Clone(cfg.Labels)
	if cfg.Now == nil {
		cfg.Now = time.Now
	}
	return &Collector{cfg: cfg, descs: newDescs(cfg.Labels), tenants: newLabelLimiter[tenantKey](maxTenants)}, nil
}

// Watch exports a meter's findings. It must be called before the meter's first
// request, and each meter must have its own upstream name.
func (c *Collector) Watch(m *meter.Meter) {
	u := &upstream{
		meter: m, names: newLabelLimiter[string](c.cfg.MaxModels), models: map[string]*modelSeries{}, interference: map[tenantKey]float64{},
	}
	c.mu.Lock()
	c.upstreams = append(c.upstreams, u)
	c.mu.Unlock()
	// The proxy mostly refuses a request before it has read the model's name.
	initRefusals := func(s meter.Source) {
		model, counters := c.find(u, meter.UnknownModel, s.Labels, s.Start)
		model.initRefusals(counters, s.Endpoint)
	}
	initRefusals(meter.Source{Endpoint: meter.EndpointOther})

	count := func(r *meter.Record) *modelSeries {
		model, counters := c.find(u, r.Model, r.Labels, r.Time)
		model.count(counters, r)
		return model
	}
	m.Observe(meter.Observer{
		Record: func(r *meter.Record) { count(r).histograms().observe(r) },
		Other:  func(r *meter.Record) { count(r) },
		Flow: func(s meter.Source) meter.Flow {
			model, counters := c.find(u, s.Model, s.Labels, s.Start)
			if model.initSeries(counters, s.Endpoint) {
				initRefusals(s)
			}
			return counters
		},
		Interference: func(labels map[string]string, lost time.Duration) {
			c.mu.Lock()
			defer c.mu.Unlock()
			u.interference[c.tenantOf(labels, c.cfg.Now())] += lost.Seconds()
		},
		Error: c.CountError,
	})
}

// CountError counts a measurement that was lost outside the meters.
func (c *Collector) CountError(error) { c.errors.Add(1) }

// find returns the series for a model and labels, made if they are new.
func (c *Collector) find(u *upstream, name string, labels map[string]string, at time.Time) (*modelSeries, *tenantCounters) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if name != meter.UnknownModel && name != otherLabel {
		if !u.names.admit(name, at, func(idle string) { delete(u.models, idle) }) {
			name = otherLabel
		}
	}
	key := c.tenantOf(labels, at)
	u.interference[key] += 0 // Prometheus sees no increase in a series' first sample
	m := u.models[name]
	if m == nil {
		m = newModelSeries(strings.ToValidUTF8(u.meter.Upstream(), "\uFFFD"), name)
		u.models[name] = m
	}
	return m, m.countersOf(key)
}

// tenantOf returns the key under which labels are counted. c.mu must be held.
func (c *Collector) tenantOf(labels map[string]string, at time.Time) (key tenantKey) {
	for i, label := range c.cfg.Labels {
		key[i] = labels[label]
	}
	if key != (tenantKey{}) && !c.tenants.admit(key, at, c.forgetTenant) {
		for i := range c.cfg.Labels {
			key[i] = otherLabel
		}
	}
	return key
}

func (c *Collector) forgetTenant(key tenantKey) {
	for _, u := range c.upstreams {
		delete(u.interference, key)
		for _, m := range u.models {
			m.forget(key)
		}
	}
}

// Describe implements [prometheus.Collector]. It describes nothing, since the
// series depend on the traffic.
func (*Collector) Describe(chan<- *prometheus.Desc) {}
