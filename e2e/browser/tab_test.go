// Package browser tests the live page and the HTML report in headless Chromium.
package browser

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

// A tab is a page in a browser of its own.
type tab struct {
	t       *testing.T
	ctx     context.Context
	console chan chromedp.ConsoleMessage
}

func openTab(t *testing.T, url string) *tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(rig.Tool(t, "chromium")), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("hide-scrollbars", true),
		// No name resolves: the pages must work offline, and the browser stays on this machine.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)

	b := &tab{t, ctx, make(chan chromedp.ConsoleMessage)}
	messages := chromedp.Console(ctx)
	go func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			select {
			case b.console <- m:
			case <-ctx.Done():
			}
		}
	}()
	b.do(chromedp.EmulateViewport(1360, 900), chromedp.Navigate(url))
	return b
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.t.Fatal(err)
	}
}

func eval[T any](b *tab, expression string) T {
	b.t.Helper()
	v, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	if err != nil {
		b.t.Fatalf("%s: %v", expression, err)
	}
	return v
}

// await waits until all of the expressions are true.
func (b *tab) await(expressions ...string) {
	b.t.Helper()
	rig.Eventually(b.t, time.Minute, func() error {
		// One evaluation, so that they are true of the same state of the page.
		if i := eval[int](b, "[() => ("+strings.Join(expressions, "), () => (")+")].findIndex(f => !f())"); i >= 0 {
			return errors.New("still false: " + expressions[i])
		}
		return nil
	})
}

// texts returns the text of every element that a selector finds.
func (b *tab) texts(selector string) []string {
	b.t.Helper()
	return eval[[]string](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.textContent)`, selector))
}

// follow clicks on the link with the given text.
func (b *tab) follow(text string) {
	b.t.Helper()
	b.await(fmt.Sprintf(`[...document.links].find(a => a.textContent == %q).click() ?? true`, text))
}

// requireQuietConsole fails the test if the page has logged anything. It logs an
// error of its own to know that it has heard all before it.
func (b *tab) requireQuietConsole() {
	b.t.Helper()
	const marker = "the end of the console"
	b.await(fmt.Sprintf(`console.error(%q) ?? true`, marker))
	for {
		select {
		case m := <-b.console:
			if m.Text == marker {
				return
			}
			b.t.Errorf("the console has: %s", m)
		case <-b.ctx.Done():
			b.t.Fatal("the console is not being heard")
		}
	}
}

func (b *tab) requireFitOnAPhone() {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(360, 740))
	if width := eval[int](b, `document.documentElement.scrollWidth`); width > 360 {
		b.t.Errorf("the page is %d px wide on a screen of 360", width)
	}
}

func (b *tab) prefer(scheme string) {
	b.t.Helper()
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features}); err != nil {
		b.t.Fatal(err)
	}
}
