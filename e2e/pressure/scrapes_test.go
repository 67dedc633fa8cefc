//go:build linux

package pressure

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

func TestManyScrapesAtOnceStayUnderTheCap(t *testing.T) {
	const models, series, scrapes = 450, 100_000, 8
	var replies atomic.Int32
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		sendNetworkEvents(w, strings.Replace(networkEvent, `"m"`, fmt.Sprintf(`"m%d"`, replies.Add(1)), 1)+heldUsage+heldDone)
	}))
	t.Cleanup(engine.Close)
	p, limitMiB := startCappedSidecar(t, "-upstream", engine.URL, "-max-models", fmt.Sprint(models))
	for range models {
		if err := checkNetworkChat(p, networkChat, http.StatusOK, heldDone); err != nil {
			t.Fatal(err)
		}
	}

	var scrapers sync.WaitGroup
	start := time.Now()
	for range scrapes {
		scrapers.Go(func() {
			text, err := rig.Get(p.Admin + "/metrics")
			if lines := strings.Count(text, "\n"); err != nil || lines < series {
				t.Errorf("a scrape got %d lines and %v, want at least %d", lines, err, series)
			}
		})
	}
	scrapers.Wait()
	peak := p.PeakResidentMiB(t)
	t.Logf("%d scrapes took %.1f s, and at most %d MiB were resident", scrapes, time.Since(start).Seconds(), peak)
	if peak > limitMiB/2 {
		t.Errorf("want at most half of the cap of %d MiB", limitMiB)
	}
}
