package meter_test

import (
	"context"
	"testing"
)

// These are the examples in the comment on reconcileUsage.
func TestUsageIsReconciledAsItsExamplesSay(t *testing.T) {
	const a, b = 0, 1
	output := func(index int, more string) string { return chunk(choice(index, `"content":" word"`, "") + more) }
	end := func(index int, more string) string { return chunk(choice(index, "", `"stop"`) + more) }
	with := func(tokens int) string { return "," + counts(9, tokens) }
	both := func(last ...string) script {
		return script{reads: closing(repeat(15, 1, 2, output(a, "")+output(b, "")), last...)}
	}
	left := func(s script) script {
		s.cause = context.Canceled
		return s
	}
	batch := both(end(a, with(20)), end(b, with(30)))
	batch.path, batch.body = "/completions", `{"stream":true,"prompt":["a","b"]}`

	const counted = " token_source=server input_tokens=9"
	try(t, map[string]trial{
		"the whole reply's":             {script{reads: closing(repeat(15, 1, 2, word), finish, usage(9, 20))}, "output_tokens=20" + counted},
		"the whole reply's, of two":     {both(end(a, ""), end(b, ""), usage(9, 50)), "output_tokens=50" + counted},
		"one for each choice":           {both(end(a, ""), usage(9, 20), end(b, ""), usage(9, 30)), "output_tokens=50" + counted},
		"the choices' own":              {both(end(a, with(20)), end(b, with(30))), "output_tokens=50" + counted},
		"the total, on the last choice": {both(end(a, ""), end(b, with(50))), "output_tokens=50" + counted},
		"a running count, up to date":   {left(script{reads: []read{{at: 1, data: output(a, with(7)) + output(a, with(10))}}}), "output_tokens=10" + counted},
		"a running count, behind":       {left(script{reads: []read{{at: 1, data: output(a, with(7)) + word + word}}}), "output_tokens=9 token_source=estimate"},
		"one choice never counted":      {left(both(end(a, ""), usage(9, 20))), "token_source=estimate"},
		"a batch of two prompts":        {batch, "input_tokens=18"},
	})
}
