package main

import (
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/server/testcert"
)

const expiryMetric = "tls_certificate_expiry_timestamp_seconds"

// keyFiles is a directory with a certificate and its key, behind a link as in a Kubernetes Secret.
type keyFiles string

func newKeyFiles(t *testing.T, expires time.Time) keyFiles {
	k := keyFiles(t.TempDir())
	k.swap(t, expires)
	return k
}

func (k keyFiles) swap(t *testing.T, expires time.Time) {
	dir, link := t.TempDir(), filepath.Join(string(k), "next")
	chain, key := testcert.New(t, expires)
	writeFile(t, filepath.Join(dir, "tls.crt"), chain)
	writeFile(t, filepath.Join(dir, "tls.key"), key)
	if err := errors.Join(os.Symlink(dir, link), os.Rename(link, k.path(""))); err != nil {
		t.Fatal(err)
	}
}

func (k keyFiles) path(name string) string { return filepath.Join(string(k), "data", name) }

func (k keyFiles) settings() []string {
	return []string{"TLS_CERT=" + k.path("tls.crt"), "TLS_KEY=" + k.path("tls.key")}
}

// launchWithTLS starts a proxy whose client takes any certificate.
func launchWithTLS(t *testing.T, k keyFiles, words ...string) *instance {
	in := launch(t, slices.Concat([]string{engine(t, answer)}, k.settings(), words)...)
	in.urls[0] = strings.Replace(in.urls[0], "http", "https", 1)
	in.client.Transport.(*http.Transport).TLSClientConfig = &tls.Config{InsecureSkipVerify: true}
	return in
}

// expectExpiry checks the certificate of a new connection, and the gauge.
func (in *instance) expectExpiry(want time.Time) {
	in.t.Helper()
	conn := must(tls.Dial("tcp", strings.TrimPrefix(in.urls[0], "https://"), &tls.Config{InsecureSkipVerify: true}))
	defer conn.Close()
	equal(in.t, "the expiry served", conn.ConnectionState().PeerCertificates[0].NotAfter.Unix(), want.Unix())
	equal(in.t, "the gauge", in.metric(expiryMetric), float64(want.Unix()))
}

func TestARenewedCertificateIsServedWhileAStreamGoesOn(t *testing.T) {
	first, second, cue := time.Now().Add(time.Hour), time.Now().Add(2*time.Hour), make(chan bool)
	files := newKeyFiles(t, first)
	in := launchWithTLS(t, files, engine(t, answerOnCue(cue)))
	in.expectExpiry(first)
	stream := in.stream()

	files.swap(t, second)
	if line := in.stderr.lines(t, 2, "using a certificate")[1]; !strings.Contains(line, second.UTC().Format(time.RFC3339)) {
		t.Errorf("no expiry in %s", line)
	}
	in.expectExpiry(second)
	close(cue)
	equal(t, "the rest of the stream", string(must(io.ReadAll(stream))), wholeStream[len(wordEvent):])

	files.swap(t, time.Now().Add(-time.Hour))
	in.signals <- syscall.SIGHUP
	in.stderr.lines(t, 1, "a new certificate is refused")
	in.expectExpiry(second)
}

func TestAnExpiredCertificateStartsWithAWarning(t *testing.T) {
	expiry := time.Now().Add(-time.Hour)
	in := launchWithTLS(t, newKeyFiles(t, expiry))
	if line := in.stderr.lines(t, 1, "it expired at")[0]; !strings.Contains(line, `"level":"warn"`) {
		t.Errorf("%s is no warning", line)
	}
	in.expectExpiry(expiry)
}

func TestNoExpiryGaugeWithoutTLS(t *testing.T) {
	in := launch(t, engine(t, answer))
	status, scrape := in.fetch(http.MethodGet, in.admin+"/metrics", nil)
	equal(t, "status", status, http.StatusOK)
	equal(t, "the gauge is there", strings.Contains(scrape, expiryMetric), false)
}
