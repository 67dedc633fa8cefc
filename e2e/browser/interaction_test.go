package browser

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/tpsproxy/tpsproxy/internal/ui/live"
	"github.com/tpsproxy/tpsproxy/meter"
)

const longName = "meta-llama/Meta-Llama-3.1-70B-Instruct"

// A stagedPage is the live page on two meters that the test feeds, behind a server that
// the test can break.
type stagedPage struct {
	url    string
	meters [2]*meter.Meter
	// answer, if not zero, is the status of every reply, or one of the constants below.
	answer atomic.Int32
}

const dropConnection, askForToken = -1, -2

func stagePage(t *testing.T) *stagedPage {
	s := &stagedPage{meters: [2]*meter.Meter{meter.New(meter.Config{Upstream: "east"}), meter.New(meter.Config{Upstream: "west"})}}
	page := live.New([]live.Upstream{{Meter: s.meters[0]}, {Meter: s.meters[1]}}, time.Now)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch answer := int(s.answer.Load()); answer {
		case 0:
			page.ServeHTTP(w, r)
		case dropConnection:
			panic(http.ErrAbortHandler)
		case askForToken:
			w.Header().Set("WWW-Authenticate", `Basic realm="tpsproxy"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			w.WriteHeader(answer)
		}
	}))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// request shows a meter a request that has just ended with a status.
func (s *stagedPage) request(upstream, status int) {
	now := time.Now()
	x := s.meters[upstream].Begin(httptest.NewRequest(http.MethodPost, "/v1/chat/completions", nil), now.Add(-time.Second))
	x.RequestBody([]byte(`{"model":"m"}`), 0)
	x.ReplyHeader(status, nil, now)
	x.ReplyBody(fmt.Appendf(nil, `{"model":%q,"choices":[{"message":{"content":"Hi"},"finish_reason":"stop"}],`+
		`"usage":{"prompt_tokens":7,"completion_tokens":2}}`, longName), now)
	x.End(nil, now)
}

// update has the page ask for its view without waiting for its timer.
func (b *tab) update() {
	b.t.Helper()
	b.await(`document.dispatchEvent(new Event("visibilitychange"))`)
}

func (b *tab) awaitText(selector, start string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`document.querySelector(%q)?.textContent.trim().startsWith(%q) ?? false`, selector, start))
}

func useByKeyboard(t *testing.T) {
	s := stagePage(t)
	s.request(0, http.StatusOK)
	s.request(1, http.StatusOK)
	b := openTab(t, s.url)
	b.awaitText("#health", "Healthy.")

	// Two links with one text must not be mixed up by an update.
	b.await(`document.querySelectorAll(".models h2 a")[1].focus() ?? true`)
	s.request(0, http.StatusOK)
	b.update()
	b.await(`document.querySelectorAll("#recent tbody tr").length == 3`)
	if href := eval[string](b, `document.activeElement.href ?? ""`); !strings.Contains(href, "upstream=west") {
		t.Errorf("after an update the focus is on %q, want the link of west", href)
	}

	// A list stays as it is while the keyboard is in it, and the status goes on.
	b.await(`document.querySelector("nav[aria-label=Order] a:last-child").focus() ?? true`)
	b.do(chromedp.KeyEvent(kb.Tab))
	b.await(`document.activeElement.matches("#recent td a")`)
	for range 12 {
		s.request(1, http.StatusBadGateway)
	}
	b.update()
	b.awaitText("#health", "Down on west. The last 12 requests failed with status 502")
	b.await(`document.title.startsWith("Down")`, `document.querySelectorAll("#recent[data-held] tbody tr").length == 3`)
	b.requireFitOnAPhone()
	b.do(chromedp.KeyEvent(kb.Enter))
	b.awaitText("#request h2", "A request to "+longName+" on east")
	b.await(`document.activeElement.id == "request"`, `document.querySelector("#timeline .selected rect")`)
	b.requireFitOnAPhone()

	// The timeline can be bookmarked, and all of a row leads to one.
	b.do(chromedp.Navigate(eval[string](b, `location.href`)))
	b.awaitText("#request h2", "A request to "+longName+" on east")
	b.follow("Back to all requests")
	b.await(`document.querySelector("#recent td.speed")`)
	b.await(`document.querySelector("#recent td.speed").click() ?? true`)
	b.awaitText(".verdict", "It failed with status 502.")
	b.requireQuietConsole()

	// The header says what is true of the connection.
	s.answer.Store(http.StatusServiceUnavailable)
	b.update()
	b.awaitText("#status", "The answer was status 503; retrying")
	s.answer.Store(dropConnection)
	b.do(chromedp.Click("#pause"))
	b.follow("Back to all requests")
	b.awaitText("#status", "No answer from the proxy; paused")
	s.answer.Store(askForToken) // the browser holds the request while it asks its user
	b.do(chromedp.Click("#pause"))
	b.awaitText("#status", "The admin token may have changed")
	s.answer.Store(http.StatusUnauthorized) // as when the user cancels
	b.update()
	b.awaitText("#status", "The admin token was refused")
}
