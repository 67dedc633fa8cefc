package config

import (
	"net/url"
	"strings"
	"testing"
)

func TestUpstreamsOnSockets(t *testing.T) {
	longest := "/" + strings.Repeat("a", maxSocketPath-1)
	for text, want := range map[string]Upstream{
		"unix:///run/a.sock":   {"/run/a.sock", &url.URL{Scheme: "unix", Path: "/run/a.sock"}},
		"gpu = unix:/run/v1":   {"gpu", &url.URL{Scheme: "unix", Path: "/run/v1"}},
		"UNIX:///run/a=b%20 c": {"/run/a=b%20 c", &url.URL{Scheme: "unix", Path: "/run/a=b%20 c"}},
		"unix:" + longest:      {longest, &url.URL{Scheme: "unix", Path: longest}},
		"unix:8000":            {"unix:8000", &url.URL{Scheme: "http", Host: "unix:8000"}},
	} {
		if s, err := (Values{"UPSTREAM": text}).Parse(); err != nil {
			t.Error(err)
		} else if got := s.Upstream[0]; got.Name != want.Name || *got.URL != *want.URL {
			t.Errorf("%s: got %v, want %v", text, got, want)
		}
	}
	for text, want := range map[string]string{
		"unix://run/a.sock": "absolute", "unix:a.sock": "absolute", "unix:": "absolute", "unix:/a?key=k": "query", "unix:" + longest + "a": "bytes",
	} {
		if _, err := (Values{"UPSTREAM": text}).Parse(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
