package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/overload"
)

// A replyError is an error reply of the proxy's own. It names no address: the cause goes
// to the operator, not to the client.
type replyError struct {
	status        int
	code, message string
}

func (r *replyError) Error() string { return r.message }

var (
	errConnect     = &replyError{http.StatusMethodNotAllowed, "connect_not_allowed", "CONNECT is not forwarded"}
	errTarget      = &replyError{http.StatusBadRequest, "bad_request_target", "the request's target is not a path"}
	errBody        = &replyError{http.StatusBadRequest, "bad_request_body", "the request's body is malformed or was cut short"}
	errLoop        = &replyError{http.StatusLoopDetected, "proxy_loop", "the request is going round a loop of proxies"}
	errUnreachable = &replyError{http.StatusBadGateway, "upstream_unavailable", "the upstream could not be reached, or sent no reply"}
	errShutdown    = &replyError{http.StatusServiceUnavailable, "shutting_down", "the proxy is shutting down"}
	errOverloaded  = &replyError{http.StatusServiceUnavailable, "proxy_overloaded", "the proxy has no connection to spare; try again"}
)

// sendError answers a request that got no reply from the upstream.
func (x *exchange) sendError(err error) {
	var cause error
	answer, ok := errors.AsType[*replyError](err)
	if errors.Is(err, overload.Err) {
		answer, cause = errOverloaded, err
		if report := x.proxy.cfg.OnOverload; report != nil {
			report(err)
		}
	} else if !ok {
		switch cause = x.classifyError(err); {
		case errors.Is(cause, http.ErrServerClosed):
			answer = errShutdown
		case !errors.Is(cause, context.Canceled):
			answer = errUnreachable
		case x.in.Context().Err() == nil:
			answer, cause = errBody, nil
		default:
			x.tap.end(cause, time.Now())
			panic(http.ErrAbortHandler) // returning would send an empty 200
		}
	}

	h, kind, linger := x.client.Header(), "invalid_request_error", lingerFor
	if answer == errOverloaded {
		kind, linger = "server_error", lingerAfterRefusal
		h.Set("Retry-After", "1")
		if x.in.ProtoMajor == 1 {
			h.Set("Connection", "close") // which frees a descriptor
		}
	} else if answer.status >= http.StatusInternalServerError {
		kind = "upstream_error"
	}
	body := fmt.Sprintf(`{"error":{"message":"tpsproxy: %s","type":%q,"param":null,"code":%q}}`+"\n",
		answer.message, kind, answer.code)
	h.Set("Content-Type", "application/json")
	h.Set("Content-Length", strconv.Itoa(len(body)))
	refused := time.Now()
	x.tap.call(func(t Tap) { t.ReplyHeader(answer.status, h, refused) })
	x.closeIfUploading()
	x.client.WriteHeader(answer.status)
	if _, err = io.WriteString(x.client, body); err == nil && flushed(http.NewResponseController(x.client)) {
		x.drainUpload(linger)
	}
	x.tap.end(cause, refused)
}
