package server

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/tpsproxy/tpsproxy/internal/config"
	"github.com/tpsproxy/tpsproxy/internal/server/testcert"
)

var (
	renewalTime = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	oldExpiry   = renewalTime.Add(10 * time.Hour)
	newExpiry   = renewalTime.Add(20 * time.Hour)
)

// A renewal is a certificate that expires at oldExpiry, whose files a test rewrites.
type renewal struct {
	t *testing.T
	*certificate
	log  *zap.Logger
	logs *observer.ObservedLogs
}

func newRenewal(t *testing.T) *renewal {
	dir := t.TempDir()
	cfg, err := config.Values{"TLS_CERT": filepath.Join(dir, "chain"), "TLS_KEY": filepath.Join(dir, "key")}.Parse()
	if err != nil {
		t.Fatal(err)
	}
	core, logs := observer.New(zap.InfoLevel)
	r := &renewal{t, &certificate{cfg: cfg}, zap.New(core), logs}
	r.write(testcert.New(t, oldExpiry))
	if r.certificate, err = loadCertificate(cfg); err != nil {
		t.Fatal(err)
	}
	return r
}

// write removes a file whose text is empty.
func (r *renewal) write(chain, key string) {
	for path, text := range map[string]string{r.cfg.TLSCert: chain, r.cfg.TLSKey: key} {
		err := os.WriteFile(path, []byte(text), 0o600)
		if text == "" {
			err = os.Remove(path)
		}
		if err != nil {
			r.t.Fatal(err)
		}
	}
}

// expect looks at the files several times, and checks what is then in use and that each text is in one new log line.
func (r *renewal) expect(looks int, now, expiry time.Time, texts ...string) {
	r.t.Helper()
	for range looks {
		r.look(now, false, r.log)
	}
	if got := r.inUse.Load().Leaf.NotAfter; !got.Equal(expiry) {
		r.t.Errorf("the one in use expires at %s, want %s", got, expiry)
	}
	lines := r.logs.TakeAll()
	if len(lines) != len(texts) {
		r.t.Fatalf("logged %v, want %q", lines, texts)
	}
	for i, line := range lines {
		if cause, _ := line.ContextMap()["error"].(string); !strings.Contains(line.Message+cause, texts[i]) {
			r.t.Errorf("logged %q and %q, want %q", line.Message, cause, texts[i])
		}
	}
}

func TestABadCertificateIsRefusedAndLoggedOnce(t *testing.T) {
	chain, key := testcert.New(t, newExpiry)
	expired, expiredKey := testcert.New(t, renewalTime.Add(-time.Second))
	r := newRenewal(t)
	for _, c := range []struct{ chain, key, cause string }{
		{"text", key, "PEM"},
		{chain[:100], key, "PEM"},
		{chain + expired[:100], key, "cut short"},
		{chain + expired[:8], key, "cut short"},
		{chain + "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n", key, "damaged"},
		{chain, expiredKey, "does not match"},
		{chain, "", "TLS_KEY"},
		{expired, expiredKey, "expired"},
	} {
		r.write(c.chain, c.key)
		r.expect(4, renewalTime, oldExpiry, c.cause)
	}
	r.write("text", key)
	r.expect(4, renewalTime, oldExpiry)
	r.write(key+strings.TrimSpace(chain), key)
	r.expect(4, renewalTime, newExpiry, "using a certificate")
}

func TestARenewalInSeveralWritesIsTakenWhole(t *testing.T) {
	chain, key := testcert.New(t, newExpiry)
	issuer, _ := testcert.New(t, newExpiry)
	r := newRenewal(t)
	for _, text := range []string{issuer, chain, chain + issuer} {
		r.write(text, key)
		r.expect(1, renewalTime, oldExpiry)
	}
	r.expect(1, renewalTime, newExpiry, "using a certificate")
}

func TestAnEarlyCertificateWaitsForItsTime(t *testing.T) {
	r, expiry := newRenewal(t), renewalTime.Add(25*time.Hour)
	r.write(testcert.New(t, expiry))
	r.expect(3, renewalTime, oldExpiry, "not valid until")
	r.expect(1, renewalTime.Add(time.Hour), expiry, "using a certificate")
}

func TestAnEarlyCertificateReplacesAnExpiredOne(t *testing.T) {
	r, expiry := newRenewal(t), renewalTime.Add(48*time.Hour)
	r.write(testcert.New(t, expiry))
	r.expect(3, oldExpiry.Add(time.Second), expiry, "using a certificate", "not valid until")
}

func TestFilesKnownToBeWrittenAreTakenAtOnce(t *testing.T) {
	r := newRenewal(t)
	r.write(testcert.New(t, newExpiry))
	r.look(renewalTime, true, r.log)
	r.expect(0, renewalTime, newExpiry, "using a certificate")
}
