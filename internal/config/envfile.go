package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/textfile"
)

const maxEnvFileBytes = 1 << 20

// readEnvFile returns the variables of this program in the file that ENV_FILE names.
func readEnvFile(setting string) (map[string]string, error) {
	path, optional := strings.CutPrefix(setting, "-")
	file, err := os.Open(path)
	if optional && path != "" && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(textfile.NewReader(file), maxEnvFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxEnvFileBytes {
		return nil, fmt.Errorf("the file is over %d MiB", maxEnvFileBytes>>20)
	}
	return parseEnvFile(string(text))
}

// The dotenv modules are not used, because each changes some tokens without a
// word: they expand a $, or end an unquoted value at any #.
const blank = `[\t\p{Zs}]`

var (
	// ignoredLine is empty, a comment, or a name alone, by which Compose passes a variable on.
	ignoredLine = regexp.MustCompile(`^` + blank + `*(?:[#;].*|(?:export` + blank + `+)?([A-Z_][A-Z0-9_]*)` + blank + `*)?\n`)
	assignment  = regexp.MustCompile(`^` + blank + `*(?:export` + blank + `+)?([\w.-]+)` + blank + `*=`)

	openingQuote = regexp.MustCompile(`^` + blank + `*["']`)
	quotedValue  = regexp.MustCompile(`^` + blank + `*(?:'([^']*)'|"((?:[^"\\]|\\(?s:.))*)")` + blank + `*(?:#.*)?\n`)
	plainValue   = regexp.MustCompile(`^(?:.*\\\n)*.*\n`)
	// trailingComment leaves a value that starts with # whole, as in "TOKEN = #x1".
	trailingComment = regexp.MustCompile(`(?:([^\s\p{Zs}])` + blank + `+#|^` + blank + `+#\s).*`)
	unescape        = strings.NewReplacer(`\"`, `"`, `\\`, `\`, `\$`, `$`, "\\`", "`", "\\\n", "")

	settingInValue = regexp.MustCompile(`\s` + EnvPrefix + `\w+\s*=`)
	settingOnLine  = regexp.MustCompile(`\n\s*(?:export\s+)?` + EnvPrefix + `\w+\s*=`)
)

// parseEnvFile's errors quote nothing of the text, since any of it may be a secret.
func parseEnvFile(text string) (map[string]string, error) {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text) + "\n\n"
	variables := map[string]string{}
	for line := 1; text != ""; {
		length, err := parseEntry(text, variables)
		if err != nil {
			return nil, fmt.Errorf("line %d %w", line, err)
		}
		line, text = line+strings.Count(text[:length], "\n"), text[length:]
	}
	return variables, nil
}

// parseEntry adds what text starts with to variables, if it is this program's, and returns its length.
func parseEntry(text string, variables map[string]string) (length int, err error) {
	if m := ignoredLine.FindStringSubmatch(text); m != nil && !isOurs(m[1]) {
		return len(m[0]), nil
	}
	m := assignment.FindStringSubmatch(text)
	if m == nil {
		return 0, errors.New("is not NAME=value or a comment")
	}
	name, rest := m[1], text[len(m[0]):]
	var raw, value string
	switch quoted := quotedValue.FindStringSubmatch(rest); {
	case quoted != nil:
		raw, value = quoted[0], quoted[1]+unescape.Replace(quoted[2])
	case isOurs(name) && openingQuote.MatchString(rest):
		return 0, errors.New("has a quote that does not close at the end of the value")
	default:
		raw = plainValue.FindString(rest)
		value = trailingComment.ReplaceAllString(strings.ReplaceAll(raw, "\\\n", ""), "$1")
	}
	value = Trim(value)
	if settingOnLine.MatchString(raw) || isOurs(name) && (strings.Contains(value, "\n") || settingInValue.MatchString(value)) {
		return 0, errors.New("runs on into another setting: close its quote, or put each on a line of its own")
	}
	if isOurs(name) {
		variables[name] = value
	}
	return len(m[0]) + len(raw), nil
}
