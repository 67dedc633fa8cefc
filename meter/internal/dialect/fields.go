package dialect

import (
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// Limits on the strings that are kept from a reply, and on the numbers believed.
const (
	maxNameBytes   = 256
	maxReasonBytes = 64
	maxCount       = 1 << 40
	maxDuration    = 1000 * time.Hour
)

// clip cuts valid UTF-8 at a character's boundary.
func clip(s string, limit int) string {
	return strings.Clone(strings.ToValidUTF8(s[:min(len(s), limit)], ""))
}

// Ways to read a reply's fields, from which each dialect builds its table.
var (
	answer       = field{Text: func(d *document, raw []byte) { d.delta.Answer += d.addText(raw) }}
	answerOrJSON = field{Text: answer.Text, Source: true}
	reasoning    = field{Text: func(d *document, raw []byte) { d.delta.Reasoning += d.addText(raw) }}
	tokenID      = field{Value: func(d *document, _ value) { d.delta.TokenIDs++ }}

	// answerOrEmpty is for the field that an engine sends empty when a token has
	// no text to show yet.
	answerOrEmpty = field{Text: answer.Text, Value: func(d *document, v value) { d.delta.HasText = v.Kind == jsonscan.String }}
	toolName      = field{Value: func(d *document, v value) {
		if v.Kind == jsonscan.String && len(v.Raw) > 0 {
			d.delta.ToolCalls++
			answer.Text(d, v.Raw)
		}
	}}

	choiceIndex = field{Value: func(d *document, v value) {
		n, _ := v.Uint()
		d.delta.Index = int(min(n, wire.MaxChoices))
	}}
	finishReason = field{Value: func(d *document, v value) {
		if v.Kind == jsonscan.String && len(v.Raw) > 0 { // TGI sends "" until the end
			d.finishChoice(v.Str())
		}
	}}

	identity = fields{
		"id":    firstName(func(r *Reply) *string { return &r.ID }),
		"model": firstName(func(r *Reply) *string { return &r.Model }),
	}

	inputTokens     = count(func(d *document) *wire.Count { return &d.Usage.Input })
	cachedTokens    = count(func(d *document) *wire.Count { return &d.Usage.Cached })
	outputTokens    = count(func(d *document) *wire.Count { return &d.Usage.Output })
	reasoningTokens = count(func(d *document) *wire.Count { return &d.Usage.Reasoning })
)

func firstName(place func(*Reply) *string) field {
	return field{Once: true, Value: func(d *document, v value) {
		if name := place(d.reply); *name == "" {
			*name = clip(v.Str(), maxNameBytes)
		}
	}}
}

func count(place func(*document) *wire.Count) field {
	return field{Value: func(d *document, v value) {
		if n, ok := v.Uint(); ok && n <= maxCount {
			*place(d) = wire.Count{N: int(n), Known: true}
		}
	}}
}

func duration(unit time.Duration, place func(*wire.Usage) *time.Duration) field {
	return field{Value: func(d *document, v value) {
		if n, ok := v.Float(); ok && n > 0 && n*float64(unit) < float64(maxDuration) {
			*place(&d.Usage) = time.Duration(n * float64(unit))
		}
	}}
}

func prefillTime(u *wire.Usage) *time.Duration { return &u.Prefill }
func decodeTime(u *wire.Usage) *time.Duration  { return &u.Decode }
func loadTime(u *wire.Usage) *time.Duration    { return &u.Load }

// errorSource is whose fault an error inside a 200 says that it is. Where its
// members disagree, the higher value wins.
type errorSource uint8

const (
	unknownSource errorSource = iota
	requestError
	engineError
)

// errorObject is the "error" member that every dialect has.
var errorObject = func() fields {
	all := under("error", errorDetails)
	all["error.type"] = field{Value: func(d *document, v value) {
		if v.IsString("invalid_request_error") || v.IsString("BadRequestError") {
			d.errorSource = max(d.errorSource, requestError)
		}
	}}
	all["error"] = field{Value: func(d *document, v value) {
		d.Failed = d.Failed || v.Kind == jsonscan.Object || v.Kind == jsonscan.String && len(v.Raw) > 0
	}}
	return all
}()

var engineDeath = regexp.MustCompile(`EngineCore|Engine loop|Background loop`)

var errorDetails = fields{
	"code": {Value: func(d *document, v value) {
		switch status, _ := v.Uint(); {
		case status/100 == 5, status == http.StatusRequestTimeout: // the request was in by then
			d.errorSource = engineError
		case status/100 == 4:
			d.errorSource = max(d.errorSource, requestError)
		}
	}},
	// Up to 0.10, vLLM gives every failure in a stream the code and type of a bad
	// request. Only the message tells its own apart, and a crash has none.
	"message": {Value: func(d *document, v value) {
		if v.Kind == jsonscan.String && (len(v.Raw) == 0 || engineDeath.Match(v.Raw)) {
			d.errorSource = engineError
		}
	}},
}
