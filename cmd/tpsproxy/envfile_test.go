package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func envFile(t *testing.T, lines ...string) string {
	return writeFile(t, filepath.Join(t.TempDir(), "settings.env"), strings.Join(lines, "\n"))
}

// exits runs a command, and checks its status and that it printed each text.
func exits(t *testing.T, status int, words []string, texts ...string) (said string) {
	t.Helper()
	in := spawn(t, nil, words...)
	got := in.status()
	stdout, stderr := in.said()
	said = strings.Join(strings.Fields(stdout+stderr), " ")
	for _, text := range texts {
		if got != status || !strings.Contains(said, text) {
			t.Errorf("%s: want status %d and %q, got %d and:\n%s%s", words, status, text, got, stdout, stderr)
		}
	}
	return said
}

func TestAFlagWinsOverTheFileAndTheFileOverTheEnvironment(t *testing.T) {
	file := envFile(t, "TPSPROXY_"+engine(t, answer), "TPSPROXY_INSTANCE=file", "TPSPROXY_CAPACITY_TPS=2", "TPSPROXY_TARGET_TPS=",
		"TPSPROXY_ENV_FILE=absent")
	in := launch(t, "ENV_FILE=absent", "INSTANCE=environment", "CAPACITY_TPS=1", "TARGET_TPS=77", "TARGET_TTFT=9s",
		"-env-file", file, "-instance", "flag")
	in.chat(chatBody)
	equal(t, "the flag's", in.record(1).Instance, "flag")
	equal(t, "the file's", in.metric("capacity_tokens_per_second"), 2)
	equal(t, "the default", in.metric("target_output_tokens_per_second", `model="m"`), 10)
	equal(t, "the environment's", in.metric("target_time_to_first_token_seconds", `model="m"`), 9)
}

func TestMistakesInTheFileNameIt(t *testing.T) {
	absent, bad := filepath.Join(t.TempDir(), "absent"), envFile(t, "TPSPROXY_MAX_MODELS=many")
	for _, command := range []string{"-pprof", "demo", "healthcheck"} {
		exits(t, 2, []string{command, "ENV_FILE=" + absent}, "TPSPROXY_ENV_FILE", absent)
		exits(t, 2, []string{command, "ENV_FILE=-" + bad}, "TPSPROXY_MAX_MODELS in the file "+bad+` is "many"`)
	}
	exits(t, 2, []string{"ENV_FILE=-" + t.TempDir()}, "directory")
	in := launch(t, engine(t, answer), "-env-file", "-"+absent)
	equal(t, "status without an optional file", in.stop(), 0)
}

func TestHealthcheckReadsTheFile(t *testing.T) {
	file := envFile(t, "TPSPROXY_ADMIN_LISTEN="+launch(t, engine(t, answer)).admin)
	equal(t, "status", spawn(t, nil, "healthcheck", "ENV_FILE="+file).status(), 0)
}

func TestSweepTakesItsKeyFromTheFile(t *testing.T) {
	keys := make(chan string, 1)
	upstream := engine(t, func(w http.ResponseWriter, r *http.Request) {
		keys <- r.Header.Get("Authorization")
		w.WriteHeader(http.StatusUnauthorized)
	})
	file := envFile(t, "TPSPROXY_API_KEY=new$key", "TPSPROXY_UPSTREAM=not read")
	exits(t, 1, []string{"sweep", "-upstream", strings.TrimPrefix(upstream, "UPSTREAM="), "API_KEY=old", "ENV_FILE=" + file}, "401")
	equal(t, "key", receive(t, keys), "Bearer new$key")
}

func TestStartUpLogsTheSettingsAndUnknownVariables(t *testing.T) {
	in := launch(t, engine(t, answer), "ADMIN_TOKEN=secret", "API_KEY=secret", "PORT=8090", "SERVICE_PORT=8090", "STALL_AFTER=1m",
		"ENV_FILE="+envFile(t, "TPSPROXY_ADMIN_TOKN=secret"))
	var logged map[string]string
	decodeJSON(t, in.stderr.lines(t, 1, "settings in force")[0], &logged)
	for name, want := range map[string]string{"level": "info", "ADMIN_TOKEN": "(hidden)", "STALL_AFTER": "1m", "TARGET_TPS": "10"} {
		equal(t, name, logged[name], want)
	}
	warnings := in.stderr.lines(t, 2, "unknown variable")
	if len(warnings) != 2 || !strings.Contains(warnings[0], `"TPSPROXY_PORT"`) ||
		!strings.Contains(warnings[1], `"variable":"TPSPROXY_ADMIN_TOKN","source":"file","nearest":"TPSPROXY_ADMIN_TOKEN"`) {
		t.Errorf("the warnings are %q", warnings)
	}
	if _, log := in.said(); strings.Contains(log, "secret") {
		t.Errorf("a secret is in the log:\n%s", log)
	}
	exits(t, 2, []string{"UPSTRAEM=127.0.0.1:1"}, `"nearest":"TPSPROXY_UPSTREAM"`, "is required")
}
