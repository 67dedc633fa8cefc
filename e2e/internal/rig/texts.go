package rig

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Passages returns the five passages of one file in meter/testdata/texts.
func Passages(t testing.TB, kind string) []string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Root(), "meter", "testdata", "texts", kind+".txt"))
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(text)), "\n\n")
}

// Recital returns a prompt that a small model continues by repeating the text,
// which n-gram speculation then drafts well.
func Recital(text string) string {
	runes := []rune(text)
	return strings.Repeat(text+"\n\n", 3) + strings.TrimSpace(string(runes[:len(runes)/5]))
}

// ToolCall is the members of a chat request that force one short call to
// get_weather, even from a model that knows nothing of tools.
const ToolCall = `"max_tokens":80,"tool_choice":"required","tools":[{"type":"function","function":{"name":"get_weather","strict":true,` +
	`"parameters":{"type":"object","properties":{"city":{"enum":["Rio de Janeiro"]}},"required":["city"],"additionalProperties":false}}}]`
