package meter

import (
	"context"
	"errors"
	"net/http"

	"github.com/tpsproxy/tpsproxy/internal/common/badrequest"
	"github.com/tpsproxy/tpsproxy/internal/common/overload"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// outcome takes the cause that End was given. The first case that fits decides.
func (x *Exchange) outcome(cause error) Outcome {
	s, over := &x.stream, x.replyIsOver(cause)
	shutdown, finish := errors.Is(cause, http.ErrServerClosed), s.worstEnd().finish
	left := shutdown || errors.Is(cause, context.Canceled)
	switch {
	case errors.Is(cause, overload.Err):
		return OutcomeProxyError
	case shutdown && !over:
		return OutcomeShutdown
	case errors.Is(cause, badrequest.Err), s.rejected && s.outputDeltas == 0:
		return OutcomeClientError
	case x.status >= 500, s.failed, finish == wire.Failed:
		return OutcomeUpstreamError
	case x.status >= 400:
		return OutcomeClientError
	case left && !over:
		return OutcomeClientAbort
	case x.status == 0:
		return OutcomeUpstreamError
	case finish == wire.Aborted, cause != nil && !left && !s.done:
		return OutcomeTruncated
	case !x.parsingReply, x.unmeasured() && !errors.Is(x.reply.Err(), wire.ErrNotJSON):
		return OutcomeOK // only the status can tell
	case !over, x.reply.NeedsFinish() && !s.allFinished():
		return OutcomeTruncated
	}
	return OutcomeOK
}

// replyIsOver reports whether the server has sent its last event, after which a
// client has no reason to stay for the close.
func (x *Exchange) replyIsOver(cause error) bool {
	s := &x.stream
	switch {
	case !x.reply.Streamed(): // one document with no finish may be the start of a stream
		return x.reply.Whole() && (cause == nil || !x.reply.NeedsFinish() || s.complete())
	case cause == nil || s.done:
		return s.complete()
	}
	// A finish before anything else may be a placeholder.
	return s.allFinished() && s.finishedChoices >= x.request.Choices() && (s.outputDeltas > 0 || s.usage.seen)
}

func (x *Exchange) unmeasured() bool { return x.panicked || x.reply.Err() != nil }
