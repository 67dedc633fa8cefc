package main

import (
	"net"
	"strings"
	"testing"

	"github.com/tpsproxy/tpsproxy/internal/config"
)

func TestABadSettingIsNamedWithItsValueAndAnExample(t *testing.T) {
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	_, port, _ := net.SplitHostPort(free.Addr().String())
	_ = free.Close()

	for settings, cause := range map[string]string{
		"UPSTREAM=ftp://127.0.0.1":                             "http or https",
		"UPSTREAM=http://":                                     "host",
		"UPSTREAM=8000":                                        "host",
		"UPSTREAM=127.0.0.1:99999":                             "port",
		"UPSTREAM=127.0.0.1:1,127.0.0.1:1":                     "two upstreams",
		"UPSTREAM=localhost:" + port + " LISTEN=" + port:       "itself",
		"UPSTREAM=127.0.0.1:" + port + " ADMIN_LISTEN=" + port: "itself",
		"LISTEN=0,0":                                           "one address for each",
		"LISTEN=host":                                          "host:port",
		"LISTEN=" + taken.Addr().String():                      "in use",
		"ADMIN_LISTEN=" + taken.Addr().String():                "in use",
		"RECORDS=" + t.TempDir():                               "directory",
		"ASK_USAGE=maybe":                                      "true or false",
		"TARGET_TPS=NaN":                                       "above zero",
		"TARGET_TPS=12,5":                                      "decimal",
		"TARGET_TTFT=2":                                        "unit",
		"DRAIN_TIMEOUT=-1s":                                    "negative",
		"STALL_AFTER=0s":                                       "above zero",
		"MAX_MODELS=0":                                         "above zero",
		"CAPACITY_TPS=gpu=100":                                 "no upstream is named",
		"LABEL_HEADERS=X-Tenant":                               "label=Header",
		"LABEL_HEADERS=user=authorization":                     "credential",
		"LABEL_HEADERS=user=X-Api-Key":                         "credential",
		"LABEL_HEADERS=model=X-Model":                          "built-in",
		"LABEL_HEADERS=a=A,b=B,c=C":                            "at most 2",
		"TOKENIZER=llama":                                      "cl100k_base",
		"LOG_LEVEL=loud":                                       "level",
		"TLS_KEY=absent.key TLS_CERT=a.crt":                    "no such file",
		"TLS_CERT=main.go TLS_KEY=main.go":                     "PEM",
		"UPSTREAM_CA=main.go":                                  "no PEM",
	} {
		words := strings.Fields(settings)
		in := spawn(t, nil, append([]string{"UPSTREAM=127.0.0.1:1"}, words...)...)
		status, name, value := in.status(), "", ""
		name, value, _ = strings.Cut(words[0], "=")
		_, message := in.said()
		for _, want := range []string{config.EnvPrefix + name, value, cause, "Example: "} {
			if status != 2 || !strings.Contains(message, want) {
				t.Errorf("%s: status %d, and no %q in %q", settings, status, want, message)
			}
		}
	}
}

func TestMistakesInTheCall(t *testing.T) {
	for words, want := range map[string]string{
		"":                 "TPSPROXY_UPSTREAM",
		"serve":            `no command "serve"`,
		"-upstrem x":       "-upstrem",
		"-ask-usage false": `"false" is not a flag`,
		"UPSTREAM=http://user:secret@127.0.0.1:1":    "no user, password or query",
		"UPSTREAM=http://user:secret/=,@127.0.0.1:1": "TPSPROXY_UPSTREAM",
		"UPSTREAM=http://127.0.0.1:1/v1?key=secret":  "no user, password or query",
		"UPSTREAM=127.0.0.1:1 TLS_CERT=a.crt":        "TPSPROXY_TLS_KEY",
	} {
		in := spawn(t, nil, strings.Fields(words)...)
		status := in.status()
		if _, message := in.said(); status != 2 || !strings.Contains(message, want) || strings.Contains(message, "secret") {
			t.Errorf("%q: status %d, %q", words, status, message)
		}
	}
}

func TestHelpAndVersion(t *testing.T) {
	help := printed(t, "-h")
	for _, s := range config.All() {
		if !strings.Contains(help, "-"+s.Flag()+", "+config.EnvPrefix+s.Name) {
			t.Errorf("-h leaves out %s", s.Name)
		}
		if _, err := (config.Values{s.Name: s.Example}).Parse(); err != nil || s.Example == "" {
			t.Errorf("the example of %s is no good: %v", s.Name, err)
		}
	}
	for _, c := range commands() {
		if !strings.Contains(help, c.summary) || !strings.Contains(printed(t, "help", c.name), "tpsproxy ") {
			t.Errorf("%s has no help", c.name)
		}
	}
	if version := printed(t, "version"); !strings.HasPrefix(version, "tpsproxy ") || version != printed(t, "--version") {
		t.Errorf("the version is %q", version)
	}
}
