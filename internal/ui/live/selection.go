package live

import (
	"net/url"
	"time"
)

// A selection is what the reader has asked to see. It lives in the URL, so a view
// can be bookmarked and the server keeps nothing for a reader.
type selection struct {
	period          period
	upstream, model string // model is empty for all
	slowest         bool
	// request is the key of the request whose timeline is shown, if any.
	request string
}

type period struct {
	name, label string
	length      time.Duration
}

var periods = [...]period{
	{"1m", "1 min", time.Minute}, {"15m", "15 min", 15 * time.Minute}, {"1h", "1 h", time.Hour}, {"24h", "24 h", 24 * time.Hour},
}

const defaultPeriod = 1

func parseSelection(q url.Values) selection {
	c := selection{periods[defaultPeriod], q.Get("upstream"), q.Get("model"), q.Get("sort") == "slowest", q.Get("request")}
	for _, p := range periods {
		if p.name == q.Get("last") {
			c.period = p
		}
	}
	return c
}

func (c selection) shows(m *modelTraffic) bool {
	return c.model == "" || c.model == m.name && (c.upstream == "" || c.upstream == m.upstream.name)
}

type link struct {
	Label, Href string
	Current     bool
	// Key names the link from one update to the next, so that it keeps the focus.
	Key string
}

// link leads to the selection with one change.
func (c selection) link(label string, change func(*selection)) link {
	to, q := c, url.Values{}
	change(&to)
	if to.period != periods[defaultPeriod] {
		q.Set("last", to.period.name)
	}
	if to.model != "" {
		q.Set("upstream", to.upstream)
		q.Set("model", to.model)
	}
	if to.slowest {
		q.Set("sort", "slowest")
	}
	if to.request != "" {
		q.Set("request", to.request)
	}
	return link{label, "?" + q.Encode(), to == c, label}
}

// requestLink leads to the timeline of the request with the key.
func (c selection) requestLink(label, key string) link {
	l := c.link(label, func(c *selection) { c.request = key })
	l.Key = key
	return l
}

// subject names the model that is selected, if any.
func (c selection) subject() string {
	if c.model != "" && c.upstream != "" {
		return c.model + " on " + c.upstream
	}
	return c.model
}
