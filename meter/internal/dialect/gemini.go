package dialect

import (
	"strings"

	"github.com/tpsproxy/tpsproxy/internal/common/jsonscan"
	"github.com/tpsproxy/tpsproxy/meter/internal/wire"
)

// gemini is Google's native API. The path names the model, and asks for a stream.
var gemini = &Dialect{
	Endpoint: "gemini",
	paths:    []string{":generateContent"}, modelInPath: geminiModel,
	request: compileRequest(geminiRequest),
	reply:   compileReply(afterGeminiDocument, geminiReply),
}

// geminiStream answers in server-sent events with alt=sse, and else in one array.
var geminiStream = &Dialect{
	Endpoint: gemini.Endpoint,
	paths:    []string{":streamGenerateContent"}, modelInPath: geminiModel,
	streamsByDefault: true, streamsArray: true,
	request: gemini.request,
	reply:   gemini.reply,
}

// geminiModel finds NAME in a path that ends in /NAME:method.
func geminiModel(path string) string {
	path = path[:strings.LastIndexByte(path, ':')]
	return path[strings.LastIndexByte(path, '/')+1:]
}

// A request may spell its members in either case.
var geminiRequest = requestFields{
	"contents[]":                          endOfTurn,
	"contents[].parts[].text":             promptText,
	"contents[].parts[].functionCall":     promptJSON,
	"contents[].parts[].functionResponse": promptJSON,
	"contents[].parts[].thought":          {},
	"contents[].parts[].thoughtSignature": {},
	"contents[].parts[].*":                notText,
	"systemInstruction.parts[].text":      promptText,
	"system_instruction.parts[].text":     promptText,
	"tools":                               toolDefinitions,
	"cachedContent":                       notText,
	"cached_content":                      notText,
	"generationConfig.candidateCount":     choiceCount,
	"generation_config.candidate_count":   choiceCount,
}

var geminiReply = merged(under("candidates[].content.parts[]", geminiPart), fields{
	"responseId":   identity["id"],
	"modelVersion": identity["model"],

	"candidates[]":              {Close: (*document).endDelta},
	"candidates[].index":        choiceIndex,
	"candidates[].finishReason": reason,

	"promptFeedback.blockReason": {Value: func(d *document, v value) {
		if v.Kind == jsonscan.String && len(v.Raw) > 0 && !strings.HasSuffix(v.Str(), "_UNSPECIFIED") {
			d.Failed, d.errorSource = true, requestError
		}
	}},

	"usageMetadata.promptTokenCount":        inputTokens,
	"usageMetadata.cachedContentTokenCount": cachedTokens,
	"usageMetadata.candidatesTokenCount":    outputTokens,
	"usageMetadata.thoughtsTokenCount":      reasoningTokens,
})

var geminiPart = merged(notOutput(
	"thoughtSignature", "partMetadata", "functionResponse", "toolResponse", "codeExecutionResult",
), fields{
	"":                         {Close: endGeminiPart},
	"thought":                  {Value: func(d *document, v value) { stateOf[geminiState](d).thought = v.IsWord("true") }},
	"text":                     answer,
	"functionCall.name":        toolName,
	"functionCall.args":        answerOrJSON,
	"functionCall.partialArgs": answerOrJSON,
	"toolCall.args":            answerOrJSON,
	"executableCode.code":      answer,
	"*":                        unread,
})

type geminiState struct {
	// thought says that the current part is reasoning. It may follow the part's text.
	thought bool
	// answered says that any part of the reply has not been.
	answered bool
	// answer is the bytes of answer in the earlier parts of a candidate, and candidate is
	// its place in the event.
	answer, candidate int
}

func (s *geminiState) endDocument() { *s = geminiState{answered: s.answered} }

func endGeminiPart(d *document) {
	s, c := stateOf[geminiState](d), &d.delta
	if s.candidate != len(d.Deltas) {
		s.answer, s.candidate = 0, len(d.Deltas)
	}
	if s.thought {
		c.Reasoning, c.Answer = c.Reasoning+c.Answer-s.answer, s.answer
	}
	s.thought, s.answer, s.answered = false, c.Answer, s.answered || c.Answer > 0
}

func afterGeminiDocument(d *document) {
	if u := &d.Usage; *u != (wire.Usage{}) {
		// Thinking is counted apart. The total cannot give it, since that has tools' prompts too.
		// By itself it is the whole output only until the answer starts.
		if u.AllChoices = true; u.Output.Known || !stateOf[geminiState](d).answered {
			u.Output = u.Output.Plus(u.Reasoning)
		}
	}
	// The server has accepted the path's model, so a client cannot make this up.
	if r := d.reply; r.Model == "" && (d.HasOutput() || d.HasFinish()) {
		r.Model = r.request.Model
	}
}
