package browser

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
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
	for _, n := range []int{300, 600, 900} { // through the demo's first wave, and up the next
		demo.Records(t, n)
	}
	b.do(chromedp.Navigate(demo.Admin + "/"))
	b.screenshotAll("live-page")
	b.do(chromedp.Navigate(writeReport(t, binary, "-note", "The simulated engine of tpsproxy demo", demo.RecordsFile)))
	b.await(`document.querySelectorAll("section")[1].remove() ?? true`) // one model is enough for a picture
	b.screenshotAll("report")
	b.requireQuietConsole()
}

func (b *tab) screenshotAll(name string) {
	b.t.Helper()
	for _, shot := range []struct {
		suffix, scheme string
		width          int64
	}{{"", "light", 1360}, {"-dark", "dark", 1360}, {"-phone", "light", 390}} {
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
