package dialect

import "github.com/tpsproxy/tpsproxy/internal/common/jsonscan"

// transcriptions is speech to text. vLLM streams it as chat chunks, and OpenAI and
// Mistral as typed events. A whole reply is an object, plain text or subtitles.
var transcriptions = &Dialect{
	Endpoint: "transcriptions",
	paths:    []string{"/audio/transcriptions", "/audio/translations"}, takesForm: true, repliesInText: true,
	request: compileRequest(requestFields{"stream": streamFlag}),
	reply: compileReply(afterTranscriptionDocument, openAIReply, fields{
		"type":  {Value: transcriptionType},
		"delta": answer,
		"text": {Text: answer.Text, Value: func(d *document, v value) {
			stateOf[transcriptionState](d).hasText = v.Kind == jsonscan.String
		}},
	}),
}

type transcriptKind uint8

const (
	untypedTranscript transcriptKind = iota // a chat chunk, or a whole reply
	transcriptDelta
	transcriptSegment
	transcriptDone
	otherTranscript
)

type transcriptionState struct {
	kind    transcriptKind
	hasText bool
	// shownAs is the kind of event that first had text. Events of later kinds repeat it.
	shownAs transcriptKind
}

func (s *transcriptionState) endDocument() { s.kind, s.hasText = untypedTranscript, false }

func transcriptionType(d *document, v value) {
	switch s := stateOf[transcriptionState](d); {
	case v.IsString("transcript.text.delta"), v.IsString("transcription.text.delta"):
		s.kind = transcriptDelta
	case v.IsString("transcript.text.segment"), v.IsString("transcription.segment"):
		s.kind = transcriptSegment
	case v.IsString("transcript.text.done"), v.IsString("transcription.done"):
		s.kind = transcriptDone
	case v.IsString("error"):
		d.Failed = true
	default:
		s.kind = otherTranscript
	}
}

func afterTranscriptionDocument(d *document) {
	s, c := stateOf[transcriptionState](d), &d.delta
	if s.kind == transcriptDone || s.kind == untypedTranscript && s.hasText && len(d.Deltas) == 0 {
		d.succeed()
		d.Done = true
	}
	switch {
	case s.kind == otherTranscript:
		d.Unread, c.Answer = c.Answer > 0, 0
	case s.shownAs == untypedTranscript && c.Answer > 0:
		s.shownAs = s.kind
	case s.kind != s.shownAs:
		c.Answer = 0
	}
	if c.HasOutput() || d.Done {
		d.endDelta()
	}
	afterOpenAIDocument(d)
}
