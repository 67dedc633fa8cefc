package browser

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/internal/loadtest/sim"
)

func TestPages(t *testing.T) {
	rig.Tool(t, "chromium")
	binary := rig.Binary(t)
	t.Run("the live page follows the demo", func(t *testing.T) { followDemo(t, binary) })
	t.Run("names stay text", func(t *testing.T) { namesStayText(t, binary) })
	t.Run("the live page works behind the admin token", func(t *testing.T) { behindToken(t, binary) })
	t.Run("the live page works by keyboard, and says why it is not updated", useByKeyboard)
}

func followDemo(t *testing.T, binary string) {
	proxy := rig.StartProxy(t, binary, "demo")
	b := openTab(t, proxy.Admin+"/")
	b.await(`window.neverReloaded = true`)
	b.await(`document.querySelectorAll(".chart svg").length == 6`, `document.querySelectorAll("#recent tbody tr").length == 12`)

	for _, figure := range []string{".tiles > :nth-child(1) b", ".tiles > :nth-child(2) b", "#in-flight td", "#recent td"} {
		before := b.texts(figure)
		rig.Eventually(t, time.Minute, func() error {
			if now := b.texts(figure); len(now) == 0 || slices.Equal(now, before) {
				return fmt.Errorf("%s still reads %q", figure, now)
			}
			return nil
		})
	}

	b.follow("Slowest")
	b.await(`document.querySelector("nav[aria-label=Order] [aria-current]").textContent == "Slowest"`)
	var speeds []float64
	for _, text := range b.texts("#recent td.speed:not(.soft)") {
		speed, err := strconv.ParseFloat(strings.Trim(text, "≈*"), 64)
		if err != nil {
			t.Fatal(err)
		}
		speeds = append(speeds, speed)
	}
	if len(speeds) < 2 || !slices.IsSorted(speeds) {
		t.Errorf("sorted by slowest, the speeds are %v, want two or more in rising order", speeds)
	}
	b.follow("sim-8b")
	b.await(`document.querySelectorAll(".models h2").length == 1`, `window.neverReloaded`)

	const background = `getComputedStyle(document.body).backgroundColor`
	b.prefer("light")
	light := eval[string](b, background)
	if b.prefer("dark"); eval[string](b, background) == light {
		t.Errorf("the background is %s in both light and dark", light)
	}
	b.requireFitOnAPhone()

	b.do(chromedp.Click("#pause"))
	b.await(`document.getElementById("status").textContent == "Paused"`)
	b.do(chromedp.Click("#pause"))
	b.await(`document.getElementById("status").textContent == "Live"`)
	b.requireQuietConsole()

	// Old figures must not pass for live ones.
	if err := proxy.Signal(syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	b.await(`document.getElementById("status").textContent.startsWith("No answer")`)
}

// startEngine serves models with the given names.
func startEngine(t *testing.T, names ...string) string {
	cfg := sim.Config{Slots: 4, PrefillTPS: 10_000}
	for _, name := range names {
		cfg.Models = append(cfg.Models, sim.Model{Name: name, Step: 10 * time.Millisecond})
	}
	engine := httptest.NewServer(sim.New(cfg))
	t.Cleanup(engine.Close)
	return engine.URL
}

// chat takes the model as a JSON string.
func chat(t *testing.T, proxy *rig.Proxy, model string) {
	t.Helper()
	reply, err := http.Post(proxy.URL+"/v1/chat/completions", "application/json", strings.NewReader(`{"model":`+model+
		`,"stream":true,"stream_options":{"include_usage":true},"max_tokens":40,"messages":[{"role":"user","content":"Hello"}]}`))
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	if body, err := io.ReadAll(reply.Body); err != nil || reply.StatusCode != http.StatusOK {
		t.Fatalf("%s, %v: %s", reply.Status, err, body)
	}
}

// writeReport returns the URL of an HTML report.
func writeReport(t *testing.T, binary string, args ...string) string {
	t.Helper()
	page, err := exec.Command(binary, append([]string{"report", "-format", "html"}, args...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), "report.html")
	if err := os.WriteFile(file, page, 0o600); err != nil {
		t.Fatal(err)
	}
	return "file://" + file
}

func namesStayText(t *testing.T, binary string) {
	const markup, escapes, note = "<img src=x>", "\x1b[2Jwiped\u009b31m", "</style><script>console.error(1)</script>"
	proxy := rig.StartProxy(t, binary, "-upstream", startEngine(t, markup, escapes))
	b := openTab(t, proxy.Admin+"/")
	if welcome := b.texts(".welcome pre"); len(welcome) != 1 || !strings.HasPrefix(welcome[0], "curl -N "+proxy.URL+"/v1/") {
		t.Errorf("before any traffic the page offers %q, want one curl command for %s", welcome, proxy.URL)
	}
	b.requireFitOnAPhone()

	chat(t, proxy, `"<img src=x>"`)
	chat(t, proxy, `"\u001b[2Jwiped\u009b31m"`)
	proxy.Records(t, 2)
	requireText := func(selector, want string) {
		t.Helper()
		if texts := b.texts(selector); !slices.ContainsFunc(texts, func(s string) bool { return strings.HasPrefix(s, want) }) {
			t.Errorf("no %s reads %q: %q", selector, want, texts)
		}
		if n := eval[int](b, `document.querySelectorAll("img[src=x], body script").length`); n > 0 {
			t.Errorf("%d elements were made from text", n)
		}
	}
	b.await(`document.querySelectorAll("#recent tbody tr").length == 2`)
	for _, selector := range []string{".models h2", ".legend li", "#recent td.name"} {
		requireText(selector, markup)
	}
	b.follow(markup) // the card's link, which comes before the row's
	b.await(`document.querySelectorAll(".models h2").length == 1`)
	requireText(".models h2", markup)

	b.do(chromedp.Navigate(writeReport(t, binary, "-note", note, "-price", "in=1,out=2", "-baseline", proxy.RecordsFile, proxy.RecordsFile)))
	requireText("h2", markup)
	requireText("td.name", markup)
	requireText("header .note", note)
	b.await(`document.querySelectorAll(".chart svg").length >= 8`, `performance.getEntriesByType("resource").length == 0`)
	b.requireFitOnAPhone()
	b.requireQuietConsole()

	for _, format := range []string{"text", "json", "csv"} {
		output := rig.Run(t, exec.Command(binary, "report", "-format", format, proxy.RecordsFile))
		if strings.ContainsAny(output, "\x1b\u009b") {
			t.Errorf("as %s, the report has a terminal escape:\n%q", format, output)
		}
		if !strings.Contains(output, "[2Jwiped") {
			t.Errorf("as %s, the report has lost the name:\n%q", format, output)
		}
	}
}

func behindToken(t *testing.T, binary string) {
	proxy := rig.StartProxy(t, binary, "-upstream", startEngine(t, "guarded"), "-admin-token", "sesame")
	b := openTab(t, strings.Replace(proxy.Admin, "//", "//anyone:sesame@", 1)+"/")
	b.await(`document.querySelector(".welcome")`)
	chat(t, proxy, `"guarded"`)
	b.await(`document.querySelector("#recent td.name")?.textContent == "guarded"`)
	b.follow("Slowest")
	b.await(`document.querySelector("nav[aria-label=Order] [aria-current]").textContent == "Slowest"`)
	b.requireQuietConsole()
}
