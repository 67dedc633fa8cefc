package main

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func answerStatus(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
	}
}

func TestCheckBesideALiveProxy(t *testing.T) {
	upstream, dir, expiry := engine(t, answer), t.TempDir(), time.Now().Add(time.Hour)
	live := launch(t, upstream)
	file := envFile(t, "TPSPROXY_ADMIN_TOKEN=secret", "TPSPROXY_INSTANCE=a\x1b[2Jb", "TPSPROXY_MAX_MODELS=")
	said := exits(t, 0, append(newKeyFiles(t, expiry).settings(), "check", upstream, "LISTEN="+live.urls[0], "ADMIN_LISTEN="+live.admin,
		"RECORDS="+filepath.Join(dir, "records"), "MAX_MODELS=5", "STALL_AFTER=1m", "-env-file", file, "-pprof"),
		"STALL_AFTER environment 1m", "MAX_MODELS default 100", "ADMIN_TOKEN file (hidden)", "PPROF flag true", `INSTANCE file a\x1b[2Jb`,
		"ok records can be written", "ok the certificate expires at "+expiry.UTC().Format(time.RFC3339), "answered 200 OK")
	equal(t, "a secret is shown", strings.Contains(said, "secret"), false)
	equal(t, "files made", len(must(os.ReadDir(dir))), 0)

	records := writeFile(t, filepath.Join(dir, "records"), "half a line")
	exits(t, 0, []string{"check", upstream, "RECORDS=" + records}, "ok records can be written")
	equal(t, "the records", string(must(os.ReadFile(records))), "half a line")
}

func TestCheckTriesEachUpstream(t *testing.T) {
	secure := httptest.NewTLSServer(answerStatus(http.StatusOK))
	defer secure.Close()
	ca := writeFile(t, filepath.Join(t.TempDir(), "ca"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	socket := serveOnSocket(t, answerStatus(http.StatusOK))
	sends := func(text string) string {
		return engine(t, func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			must(conn.Write([]byte(text)))
		})
	}
	for _, c := range []struct {
		status         int
		settings, want string
	}{
		{0, engine(t, answerStatus(http.StatusUnauthorized)), "answered 401 Unauthorized"},
		{0, engine(t, answerStatus(http.StatusFound)), "answered 302 Found"},
		{1, engine(t, answerStatus(http.StatusServiceUnavailable)), "answered 503"},
		{0, sends("HTTP/1.1 200 \x1b[2J\r\n\r\n"), "answered 200 OK to"},
		{1, sends("\x1b[2J\r\n"), "malformed HTTP"},
		{1, sends(""), "closed the connection"},
		{0, "UPSTREAM=" + secure.URL + " UPSTREAM_CA=" + ca, "answered 200"},
		{1, "UPSTREAM=" + secure.URL, "certificate"},
		{0, "UPSTREAM=" + socket, "answered 200"},
		{1, "LISTEN=0,0 UPSTREAM=a=" + socket + "x,b=" + socket, "no such file or directory ok upstream b"},
	} {
		said := exits(t, c.status, append(strings.Fields(c.settings), "check"), c.want)
		equal(t, "an escape is printed", strings.Contains(said, "\x1b"), false)
	}
}

func TestCheckFindsProblemsThatStartUpLetsPass(t *testing.T) {
	words := append(newKeyFiles(t, time.Now().Add(-time.Hour)).settings(), "check", engine(t, answer), "ADMIN_TOKN=secret")
	said := exits(t, 1, words, "TPSPROXY_ADMIN_TOKN in the environment is unknown; the nearest name is TPSPROXY_ADMIN_TOKEN",
		"it expired at", "problems found: 2")
	equal(t, "a secret is shown", strings.Contains(said, "secret"), false)
}

func TestCheckRefusesWhatStartUpWould(t *testing.T) {
	upstream, dir := engine(t, answer), t.TempDir()
	address := strings.TrimPrefix(upstream, "UPSTREAM=http://")
	_, port, _ := strings.Cut(address, ":")
	cases := map[string]string{
		"UPSTREAM= UPSTRAEM=x":                    "the nearest name is TPSPROXY_UPSTREAM",
		"LISTEN=0,0":                              "one address for each",
		"LISTEN=:" + port:                         "itself",
		"ADMIN_LISTEN=" + address:                 "itself",
		"LISTEN=:1 ADMIN_LISTEN=1":                "two listeners",
		"LISTEN=192.0.2.1:0":                      "not an address of this machine",
		"TOKENIZER=llama":                         "cl100k_base",
		"LABEL_HEADERS=model=X-Model":             "built-in",
		"TLS_CERT=main.go TLS_KEY=main.go":        "PEM",
		"UPSTREAM_CA=main.go":                     "no PEM",
		"RECORDS=" + dir:                          "is a directory",
		"RECORDS=" + filepath.Join(dir, "a", "b"): "no such file",
	}
	if os.Geteuid() > 0 { // root may write anywhere
		locked := filepath.Join(dir, "locked")
		equal(t, "making a directory", os.Mkdir(locked, 0o500), nil)
		cases["RECORDS="+filepath.Join(locked, "records")] = "permission denied"
	}
	for settings, cause := range cases {
		exits(t, 2, append([]string{"check", upstream}, strings.Fields(settings)...), cause)
	}
}
