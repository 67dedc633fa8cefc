package meter

import (
	"net/http"
	"strconv"
	"strings"
)

const maxLabelBytes = 128

// caller is what a request's headers say of who sent it.
type caller struct {
	traceID, requestID string
	retry              *int
	labels             map[string]string
}

func readCaller(h http.Header, labelHeaders map[string]string) caller {
	c := caller{traceID: traceID(h.Get("Traceparent")), requestID: requestID(h)}
	if attempt := h.Get("X-Stainless-Retry-Count"); attempt != "" {
		if n, err := strconv.ParseUint(attempt, 10, 16); err == nil {
			c.retry = new(int(n))
		}
	}
	for label, header := range labelHeaders {
		if value := h.Get(header); value != "" {
			if c.labels == nil {
				c.labels = make(map[string]string, len(labelHeaders))
			}
			c.labels[label] = labelValue(value)
		}
	}
	return c
}

func requestID(h http.Header) string { return labelValue(h.Get("X-Request-Id")) }

// traceID returns the trace of a W3C traceparent, or "" if it is malformed.
func traceID(traceparent string) string {
	const length = len("00-0123456789abcdef0123456789abcdef-0123456789abcdef-00")
	if len(traceparent) < length || traceparent[2] != '-' || traceparent[35] != '-' {
		return ""
	}
	id := traceparent[3:35]
	if strings.Trim(id, "0123456789abcdef") != "" || strings.Trim(id, "0") == "" {
		return ""
	}
	return strings.Clone(id)
}

// labelValue makes a header's value short and valid UTF-8.
func labelValue(value string) string {
	value = strings.ToValidUTF8(value, "\uFFFD")
	return strings.Clone(strings.ToValidUTF8(value[:min(len(value), maxLabelBytes)], "")) // a cut character goes
}
