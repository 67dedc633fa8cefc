package proxy

import (
	"iter"
	"net/http"
	"strings"
)

// hopByHop are the headers that describe one connection, whether or not
// Connection names them. ReverseProxy drops them from requests and final replies only.
var hopByHop = [...]string{
	"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Proxy-Connection",
	"Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

func dropHopByHop(h http.Header) {
	for name := range connectionOptions(h["Connection"]) {
		h.Del(name)
	}
	for _, name := range hopByHop {
		delete(h, name)
	}
}

// connectionOptions yields what the values of a Connection header name.
func connectionOptions(values []string) iter.Seq[string] {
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

func connectionNames(h http.Header, name string) bool {
	for option := range connectionOptions(h["Connection"]) {
		if strings.EqualFold(option, name) {
			return true
		}
	}
	return false
}
