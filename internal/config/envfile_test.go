package config

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

func gatherFile(t *testing.T, text string) (*Given, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "settings.env")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Gather(Values{"ENV_FILE": path}, nil, nil)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const token = "TPSPROXY_ADMIN_TOKEN"
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+token+"=é\r\n")))
	for text, want := range map[string]string{
		string(wide):                                     "é",
		"\uFEFF" + token + "=a":                          "a",
		"# one\r; two\r\r" + token + "=a\r":              "a",
		"# caf\xe9\n  export\t" + token + " = a \n":      "a",
		token + "=old\n" + token + "=new\n#" + token:     "new",
		token + "=a=b,c:$HOME${X}$$#d;e'f\"==":           "a=b,c:$HOME${X}$$#d;e'f\"==",
		token + "=#a":                                    "#a",
		token + " = #a":                                  "#a",
		token + "=a # it's a comment":                    "a",
		token + "= # none":                               "",
		token + `='a # $b \" c' # comment`:               `a # $b \" c`,
		token + `="a # $b \$c \" \\ \n" # "comment"`:     `a # $b $c " \ \n`,
		token + `=C:\new\tls.key`:                        `C:\new\tls.key`,
		token + "=a,\\\r\nb":                             "a,b",
		"KEY=\"one\ntwo\"\nHF_TOKEN\n" + token + "=a":    "a",
		"ARGS='-a'\"b\"\nX=-e \\\n  -f\n" + token + "=a": "a",
		token + "=a\nARGS=-e " + token + "=b":            "a",
		token + "=a\nDIR=C:\\":                           "a",
	} {
		if given, err := gatherFile(t, text); err != nil {
			t.Errorf("%q: %v", text, err)
		} else if got := given.Values["ADMIN_TOKEN"]; got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestABadLineIsNumberedAndNotQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"\r\n# comment\r\nsecret\r\n":                        "line 3 is not NAME=value",
		"A='1\n2'\nTPSPROXY_ADMIN_TOKEN: secret":             "line 3 is not NAME=value",
		"TPSPROXY_PPROF":                                     "line 1 is not NAME=value",
		"TPSPROXY_ADMIN_TOKEN=\"secret\nA=b":                 "line 1 has a quote",
		"TPSPROXY_ADMIN_TOKEN='sec'ret":                      "line 1 has a quote",
		"TPSPROXY_PPROF=\"on\nKEY=secret\"":                  "line 1 runs on",
		"TPSPROXY_PPROF=on TPSPROXY_ADMIN_TOKEN=secret":      "line 1 runs on",
		"\nDIR=C:\\\nTPSPROXY_ADMIN_TOKEN=secret":            "line 2 runs on",
		"A=\"b\nTPSPROXY_ADMIN_TOKEN=secret\nC=d\"":          "line 1 runs on",
		strings.Repeat("#secret\n", maxEnvFileBytes/8) + "#": "over 1 MiB",
	} {
		_, err := gatherFile(t, text)
		if _, usage := errors.AsType[UsageError](err); !usage ||
			!strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "settings.env") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func TestUnknownVariablesAreNotThoseOfKubernetes(t *testing.T) {
	given, err := Gather(nil, strings.Fields(`
		TPSPROXY_PORT=tcp://10.0.0.1:8090 TPSPROXY_PORT_8090_TCP=tcp://10.0.0.1:8090 TPSPROXY_PORT_8090_TCP_ADDR=10.0.0.1
		TPSPROXY_SERVICE_HOST=10.0.0.1 TPSPROXY_SERVICE_PORT=8090 TPSPROXY_SERVICE_PORT_HTTP=8090 TPSPROXY_A_B_SERVICE_HOST=10.0.0.2
		TPSPROXY_METRICS_PORT=udp://10.0.0.2:53 TPSPROXY_METRICS_PORT_53_UDP_PROTO=udp TPSPROXY_X_PORT_9_SCTP_PORT=9
		TPSPROXY_API_KEY=k TPSPROXY_LISTEN=0 OTHER=1 TPSPROXY_ADMIN_PORT=8091 TPSPROXY_UPSTRAEM= tpsproxy_pprof=on`), nil)
	if err != nil {
		t.Fatal(err)
	}
	want := []Unknown{
		{"TPSPROXY_ADMIN_PORT", FromEnvironment, "TPSPROXY_ADMIN_TOKEN"},
		{"TPSPROXY_UPSTRAEM", FromEnvironment, "TPSPROXY_UPSTREAM"},
		{"tpsproxy_pprof", FromEnvironment, "TPSPROXY_PPROF"},
	}
	if !slices.Equal(given.unknown, want) {
		t.Errorf("got %v, want %v", given.unknown, want)
	}
}

func FuzzEnvFile(f *testing.F) {
	f.Add("export TPSPROXY_A = \"b\\\"\" # c\r\nB='\n'\nC=\\")
	f.Fuzz(func(t *testing.T, text string) {
		variables, _ := parseEnvFile(text)
		for name, value := range variables {
			if !isOurs(name) || strings.ContainsAny(value, "\r\n") {
				t.Errorf("%q is %q", name, value)
			}
		}
	})
}
