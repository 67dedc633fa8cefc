package engines

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
	"github.com/tpsproxy/tpsproxy/meter"
)

// chant is a field that makes Whisper, which hears few words in a tone, go on to its limit.
const chant = "prompt=one two three one two three one two three one two three one two"

// tone returns a WAV file of concert A: one channel of 16 bits at 16 kHz.
func tone(seconds int) []byte {
	const rate = 16_000
	samples := make([]int16, seconds*rate)
	for i := range samples {
		samples[i] = int16(8000 * math.Sin(2*math.Pi*440*float64(i)/rate))
	}
	size := uint32(2 * len(samples))
	var file []byte
	for _, part := range []any{
		[]byte("RIFF"), 36 + size, []byte("WAVEfmt "), uint32(16), []uint16{1, 1}, []uint32{rate, 2 * rate}, []uint16{2, 16},
		[]byte("data"), size, samples,
	} {
		file, _ = binary.Append(file, binary.LittleEndian, part) // every part has a fixed size
	}
	return file
}

// upload posts audio after the fields, each given as name=value, and returns the reply.
func (u *user) upload(t *testing.T, path string, audio []byte, fields ...string) string {
	t.Helper()
	var body bytes.Buffer // which no write can fail on
	form := multipart.NewWriter(&body)
	// Given no language, Whisper would make a token to find one, which usage leaves out.
	for _, field := range append(fields, "model="+u.model, "language=en", "max_completion_tokens=20") {
		name, value, _ := strings.Cut(field, "=")
		_ = form.WriteField(name, value)
	}
	file, _ := form.CreateFormFile("file", "tone.wav")
	_, _ = file.Write(audio)
	_ = form.Close()

	reply, err := http.Post(u.proxy.URL+path, form.FormDataContentType(), &body)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	text, _ := io.ReadAll(reply.Body)
	return string(text)
}

// transcribe returns the reply to a tone, and what the engine's counter of output
// rose by. The engine takes each 30 s of audio as a request.
func (u pythonUser) transcribe(t *testing.T, path string, seconds int, fields ...string) (reply string, made int64) {
	t.Helper()
	const pieceSeconds = 30
	before, done := u.counters(t), u.engine.Metric(t, "request_success_total")
	reply = u.upload(t, path, tone(seconds), fields...)
	rig.Eventually(t, 10*time.Second, func() error {
		if u.engine.Metric(t, "request_success_total")-done <= seconds/pieceSeconds {
			return fmt.Errorf("the engine has not counted the reply %s", reply)
		}
		return nil
	})
	return reply, u.counters(t).Output - before.Output
}

func TestVLLMWithWhisper(t *testing.T) {
	const transcriptions, translations = "/v1/audio/transcriptions", "/v1/audio/translations"
	u := newPythonUser(t, startVLLMWithModel(t, rig.Whisper))

	for name, c := range map[string]struct {
		path    string
		seconds int
	}{
		"transcription": {transcriptions, 2},
		"translation":   {translations, 2},
		"two pieces of audio, each with a finish": {transcriptions, 35},
	} {
		t.Run("streamed/"+name, func(t *testing.T) {
			reply, made := u.transcribe(t, c.path, c.seconds, chant, "stream=true", "stream_include_usage=true")
			// The engine's counter of input leaves the audio out.
			own := last(documents[withUsage](t, reply)).Usage
			r := u.checkCounts(t, "transcriptions", own.Input, own.Output)
			checkCount(t, r, "output_tokens", r.OutputTokens, made)
			checkField(t, r, "model", r.Model, u.model)
			checkField(t, r, "choices", r.Choices, 1)
			checkTiming(t, r, true)
		})
	}

	t.Run("streamed/with no usage", func(t *testing.T) {
		_, made := u.transcribe(t, transcriptions, 2, chant, "stream=true")
		r := u.record(t)
		checkResult(t, r, "transcriptions", http.StatusOK, meter.OutcomeOK)
		checkField(t, r, "model", r.Model, u.model)
		checkEstimate(t, r, made)
		checkAbsent(t, r, "input_tokens", r.InputTokens)
		checkTiming(t, r, true)
	})

	for _, path := range []string{transcriptions, translations} {
		for _, format := range []string{"json", "text"} {
			t.Run("whole"+path+"/"+format, func(t *testing.T) {
				_, made := u.transcribe(t, path, 2, chant, "response_format="+format)
				checkEstimate(t, u.checkWholeTranscript(t), made)
			})
		}
		// This format drops a segment that is cut off, so it cannot have the chant.
		t.Run("whole"+path+"/verbose_json", func(t *testing.T) {
			reply, _ := u.transcribe(t, path, 2, "response_format=verbose_json")
			if len(last(documents[struct{ Segments []struct{} }](t, reply)).Segments) == 0 {
				t.Errorf("the reply has no segment: %s", reply)
			}
			u.checkWholeTranscript(t)
		})
	}

	t.Run("whole/the official client", func(t *testing.T) {
		reply, err := u.openai.Audio.Transcriptions.New(t.Context(), openai.AudioTranscriptionNewParams{
			Model: u.model, Language: openai.String("en"), File: openai.File(bytes.NewReader(tone(2)), "tone.wav", "audio/wav"),
		})
		if err != nil || reply.Text == "" {
			t.Errorf("got %+v, %v; want some text", reply, err)
		}
		u.checkWholeTranscript(t)
	})

	t.Run("a format that it lacks", func(t *testing.T) {
		u.upload(t, transcriptions, tone(2), "response_format=srt")
		checkResult(t, u.record(t), "transcriptions", http.StatusBadRequest, meter.OutcomeClientError)
	})
}

// checkWholeTranscript is for a reply with no count of tokens and no model, whose
// name the proxy must have learned from a stream.
func (u *user) checkWholeTranscript(t *testing.T) meter.Record {
	t.Helper()
	r := u.record(t)
	checkField(t, r, "model", r.Model, u.model)
	checkResult(t, r, "transcriptions", http.StatusOK, meter.OutcomeOK)
	checkField(t, r, "token_source", r.TokenSource, meter.TokensEstimated)
	checkAbsent(t, r, "input_tokens", r.InputTokens)
	checkTiming(t, r, false)
	return r
}
