package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestServingAnUpstreamOnASocket(t *testing.T) {
	upstream := serveOnSocket(t, http.HandlerFunc(answer))
	in := launch(t, "UPSTREAM="+upstream)
	status, body := in.chat(chatBody)
	equal(t, "the status", status, 200)
	equal(t, "the body", body, wholeStream)
	r := in.record(1)
	equal(t, "the outcome", r.Outcome, "ok")
	equal(t, "the upstream", r.Upstream, strings.TrimPrefix(upstream, "unix://"))

	missing := launch(t, "UPSTREAM="+upstream+".gone")
	status, _ = missing.chat(chatBody)
	equal(t, "the status with no socket", status, 502)
	missing.stderr.lines(t, 1, "dial unix "+r.Upstream+".gone")
}

// net/http reads the variables once in a process, so the test runs again in a new one.
func TestProxyVariablesAreNotReadAndNoViaIsAdded(t *testing.T) {
	const again = "TEST_WITH_PROXY_VARIABLES"
	if os.Getenv(again) == "" {
		forward := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			t.Errorf("%s %s went to the forward proxy", r.Method, r.RequestURI)
		}))
		defer forward.Close()
		cmd := exec.Command(must(os.Executable()), "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), again+"=1", "HTTP_PROXY="+forward.URL, "HTTPS_PROXY="+forward.URL, "NO_PROXY=", "no_proxy=")
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v:\n%s", err, output)
		}
		return
	}

	// 0.0.0.0 leads to loopback too, but net/http would not exempt it from the variables.
	upstream := func(s *httptest.Server) string {
		t.Cleanup(s.Close)
		return "UPSTREAM=" + strings.Replace(s.URL, "127.0.0.1", "0.0.0.0", 1)
	}
	in := launch(t, upstream(httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		equal(t, "the request's Via", r.Header.Get("Via"), "")
		answer(w, r)
	}))))
	reply := in.open(http.MethodPost, in.urls[0]+chatPath, strings.NewReader(chatBody))
	defer reply.Body.Close()
	equal(t, "the reply's Via", reply.Header.Get("Via"), "")
	equal(t, "the body", string(must(io.ReadAll(reply.Body))), wholeStream)

	// Only the upstream itself has a certificate to find fault with.
	in = launch(t, upstream(httptest.NewTLSServer(nil)))
	in.chat(chatBody)
	if logged := in.stderr.lines(t, 1, "the upstream failed")[0]; !strings.Contains(logged, "x509") {
		t.Errorf("the log has %s, want a certificate that is not trusted", logged)
	}
}
