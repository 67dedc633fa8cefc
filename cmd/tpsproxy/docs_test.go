package main

import (
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/meter"
)

func doc(name string) string { return string(must(os.ReadFile(filepath.Join("..", "..", name)))) }

// documented maps each name in the first column of a text's tables to the cells
// that follow it.
func documented(text string) map[string][]string {
	names := map[string][]string{}
	for line := range strings.Lines(text) {
		if cells := strings.Split(line, "|"); strings.HasPrefix(line, "| `") {
			for _, name := range quoted(cells[1]) {
				names[name] = cells[2:]
			}
		}
	}
	return names
}

func quoted(cell string) (names []string) {
	for _, match := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(cell, -1) {
		names = append(names, match[1])
	}
	return names
}

func checkDocumented(t *testing.T, docs map[string][]string, names []string) {
	t.Helper()
	for _, name := range names {
		if docs[name] == nil {
			t.Errorf("%s is not documented", name)
		}
	}
	for name := range docs {
		if !slices.Contains(names, name) {
			t.Errorf("%s is documented and does not exist", name)
		}
	}
}

func TestDocumentedSettings(t *testing.T) {
	docs := documented(doc("docs/settings.md"))
	var names []string
	for _, s := range config.All() {
		if names = append(names, s.Name); docs[s.Name] != nil && strings.Trim(docs[s.Name][0], " `") != s.Default {
			t.Errorf("the default of %s is %q, not %s", s.Name, s.Default, docs[s.Name][0])
		}
	}
	checkDocumented(t, docs, names)
}

func TestDocumentedSweepFlags(t *testing.T) {
	in := spawn(t, nil, "sweep", "-h")
	in.status()
	var names []string
	for _, line := range in.stdout.lines(t, 0, "  -") {
		names = append(names, strings.Fields(line)[0])
	}
	checkDocumented(t, documented(doc("docs/sweep.md")), names)
}

func TestDocumentedRecordFields(t *testing.T) {
	_, section, _ := strings.Cut(doc("docs/definitions.md"), "## The record")
	section, _, _ = strings.Cut(section, "\n## ")
	var names []string
	for field := range reflect.TypeFor[meter.Record]().Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "-" {
			names = append(names, name)
		}
	}
	checkDocumented(t, documented(section), names)
}

func TestDocumentedMetrics(t *testing.T) {
	in := launchWithTLS(t, newKeyFiles(t, time.Now().Add(time.Hour)), "CAPACITY_TPS=100", "TARGET_GAP=5s")
	in.chat(chatBody)
	in.record(1)
	_, scrape := in.fetch(http.MethodGet, in.admin+"/metrics", nil)

	text := doc("docs/metrics.md")
	docs := documented(text)
	var names []string
	for _, family := range regexp.MustCompile(`(?m)^# TYPE (tpsproxy_\w+) (\w+)\n(.*)`).FindAllStringSubmatch(scrape, -1) {
		name, kind, sample := family[1], family[2], family[3]
		if names = append(names, name); docs[name] == nil {
			continue
		}
		before, _, _ := strings.Cut(text, "| `"+name+"`")
		if heading := before[strings.LastIndex(before, "\n## "):]; !strings.HasPrefix(strings.ToLower(heading), "\n## "+kind) {
			t.Errorf("%s is a %s", name, kind)
		}

		var got []string
		for _, label := range regexp.MustCompile(`(\w+)="`).FindAllStringSubmatch(sample, -1) {
			got = append(got, label[1])
		}
		got = slices.DeleteFunc(got, func(label string) bool { return label == "le" })
		cell := strings.TrimSpace(docs[name][0])
		want := quoted(cell)
		switch {
		case cell == "no `model`":
			want = []string{"upstream"}
		case cell != "none at all" && !strings.HasPrefix(cell, "only"):
			want = append(want, "upstream", "model")
		}
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Errorf("%s has the labels %v, not %v", name, got, want)
		}
	}
	checkDocumented(t, docs, names)
}

func TestLinksInTheDocs(t *testing.T) {
	root := filepath.Join("..", "..")
	for _, page := range append(must(filepath.Glob(filepath.Join(root, "docs", "*.md"))), filepath.Join(root, "README.md")) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`).FindAllStringSubmatch(string(must(os.ReadFile(page))), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			_, err := os.Stat(target)
			text, _ := os.ReadFile(target)
			heading := regexp.MustCompile(`(?im)^#+ ` + strings.ReplaceAll(strings.TrimPrefix(link[2], "#"), "-", "[ -]") + `\r?$`)
			if err != nil || link[2] != "" && !heading.Match(text) {
				t.Errorf("%s links to %s%s, which is not there", page, link[1], link[2])
			}
		}
	}
}
