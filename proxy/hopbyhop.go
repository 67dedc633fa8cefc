package proxy

import (
	"iter"
	"net/http"
	"strings"
)

// hopByHop are the headers that describe one connection, whether or not
// Connection names them.
var hopByHop = [...]string{
	"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

func dropHopByHop(h http.Header) {
	for name := range options(h["Connection"]) {
		h.Del(name)
	}
	for _, name := range hopByHop {
		delete(h, name)
	}
}

// options yields the items of a header whose values are lists.
func options(values []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, value := range values {
			for option := range strings.SplitSeq(value, ",") {
				if !yield(strings.Trim(option, " \t")) {
					return
				}
			}
		}
	}
}

func connectionNames(h http.Header, name string) bool { return hasOption(h["Connection"], name) }

func hasOption(values []string, name string) bool {
	for option := range options(values) {
		if strings.EqualFold(option, name) {
			return true
		}
	}
	return false
}
