package browser

import (
	"errors"
	"flag"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/load"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
)

var screenshots = flag.String("screenshots", "", "a directory for pictures of the live page and the report")

// TestScreenshots makes the pictures for the docs, and others to look over after
// a change of style. It fails if a page logs anything on the way.
func TestScreenshots(t *testing.T) {
	if *screenshots == "" {
		t.Skip("it needs -screenshots DIR")
	}
	binary := rig.Binary(t)
	idle := rig.StartProxy(t, binary, "-upstream", startEngine(t, "idle"))
	b := openTab(t, idle.Admin+"/")
	b.screenshotAll("empty")

	demo := rig.StartProxy(t, binary, "demo")
	b.do(chromedp.Navigate(demo.Admin + "/"))
	demo.Records(t, 60)
	b.awaitText("#health", "Healthy.")
	b.screenshotAll("healthy")
	b.awaitPrefill()
	demo.Records(t, len(demo.Records(t, 1))+20) // further into the incident
	b.screenshotAll("live-page")
	b.follow("See an example")
	b.await(`document.querySelector("#timeline .culprit")`)
	b.screenshotAll("timeline")
	for _, n := range []int{250, 400} {
		demo.Records(t, n)
	}
	b.do(chromedp.Navigate(writeReport(t, binary, "-note", "The simulated engine of tpsproxy demo", demo.RecordsFile)))
	b.await(`document.querySelectorAll("section")[1].remove() ?? true`) // one model is enough for a picture
	b.screenshotAll("report")
	b.requireQuietConsole()
}

// awaitPrefill waits for the demo to stage long prompts, and for the page to say so.
func (b *tab) awaitPrefill() {
	b.t.Helper()
	rig.Eventually(b.t, time.Minute, func() error {
		if status := b.texts("#health p")[0]; !strings.Contains(status, "from tenant batch") {
			return errors.New("the status is still: " + status)
		}
		return nil
	})
}

// TestScreenshotsOfAnOutage pictures the live page while an engine hangs, and once it has died.
func TestScreenshotsOfAnOutage(t *testing.T) {
	if *screenshots == "" {
		t.Skip("it needs -screenshots DIR")
	}
	simulation := sim.New(sim.Config{Slots: 16, PrefillTPS: 10_000, Models: []sim.Model{{Name: longName, Step: 20 * time.Millisecond}}})
	var hung atomic.Bool
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !hung.Load() {
			simulation.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body) // or the server would not notice the client leave
		<-r.Context().Done()
	}))
	t.Cleanup(engine.Close)
	proxy := rig.StartProxy(t, rig.Binary(t), "-upstream", "gpu="+engine.URL, "-label-headers", "tenant=X-Tenant")
	var users sync.WaitGroup
	t.Cleanup(users.Wait)
	users.Go(func() {
		load.NewDriver(proxy.URL, "", nil).Run(t.Context(), load.Workload{Users: 8, Next: func(user int) (load.Request, time.Duration, bool) {
			return load.Request{
				Model: longName, Messages: load.Messages("", strings.Repeat("word ", 100*(user+1))), MaxTokens: 40 + 10*user,
				Header: http.Header{"X-Tenant": {[]string{"search", "support"}[user%2]}}, Timeout: 8 * time.Second,
			}, 400 * time.Millisecond, true
		}})
	})
	b := openTab(t, proxy.Admin+"/")
	proxy.Records(t, 40)
	hung.Store(true)
	b.awaitText("#health", "No progress.")
	b.await(`document.querySelector("#in-flight td.warn")`)
	b.screenshotAll("hung")
	_ = engine.Listener.Close() // it was open
	engine.CloseClientConnections()
	b.awaitText("#health", "Down.")
	proxy.Records(t, 130)
	b.screenshotAll("down")
	b.requireQuietConsole()
}

func (b *tab) screenshotAll(name string) {
	b.t.Helper()
	for _, shot := range []struct {
		suffix, scheme string
		width          int64
	}{{"", "light", 1360}, {"-dark", "dark", 1360}, {"-phone", "light", 375}} {
		b.prefer(shot.scheme)
		b.do(chromedp.EmulateViewport(shot.width, 600))
		png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		if err == nil {
			err = os.WriteFile(filepath.Join(*screenshots, name+shot.suffix+".png"), png, 0o644)
		}
		if err != nil {
			b.t.Fatal(err)
		}
	}
}
