package meter_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/tpsproxy/tpsproxy/meter"
)

type compressor interface {
	io.WriteCloser
	Flush() error
}

// compress flushes after every read, as a server that streams must.
func compress(t *testing.T, reads []read, open func(io.Writer) compressor) []read {
	var out bytes.Buffer
	w := open(&out)
	for i := range reads {
		_, err := io.WriteString(w, reads[i].data)
		end := w.Flush
		if i == len(reads)-1 {
			end = w.Close
		}
		if err = errors.Join(err, end()); err != nil {
			t.Fatal(err)
		}
		reads[i].data = string(out.Next(out.Len()))
	}
	return reads
}

var encoders = map[string]func(io.Writer) compressor{
	"gzip":    func(w io.Writer) compressor { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) compressor { return zlib.NewWriter(w) },
	"br":      func(w io.Writer) compressor { return brotli.NewWriterLevel(w, 4) },
	"zstd":    zstdWith(),
}

func zstdWith(options ...zstd.EOption) func(io.Writer) compressor {
	return func(w io.Writer) compressor {
		encoder, _ := zstd.NewWriter(w, append(options, zstd.WithEncoderConcurrency(1))...)
		return encoder
	}
}

func compressed(t *testing.T, encoding, text string) string {
	return compress(t, once(0, text), encoders[encoding])[0].data
}

func encodedAs(encoding string) http.Header { return http.Header{"Content-Encoding": {encoding}} }

func TestCompressedReplies(t *testing.T) {
	const want = "output_tokens=21 ttft_s=1 output_tps=20 max_gap_s=0.05 outcome=ok"
	trials := map[string]trial{}
	for encoding, open := range encoders {
		flushed := func() []read { return compress(t, steady(21, 1, 2), open) }
		trials[encoding] = trial{script{encoding: encoding, reads: flushed()}, want}
		trials[encoding+", byte by byte"] = trial{script{encoding: strings.ToUpper(encoding), reads: byteByByte(flushed())}, want}
		trials[encoding+", cut short"] = trial{script{encoding: encoding, reads: flushed()[:11]}, "outcome=truncated output_tps=20"}
	}
	for _, encoding := range []string{"gzip", "zstd"} {
		members := eachRead(steady(21, 1, 2), func(s string) string { return compressed(t, encoding, s) })
		trials[encoding+", closed after each event"] = trial{script{encoding: encoding, reads: members}, want}
	}
	try(t, trials)
}

func TestCompressedRequests(t *testing.T) {
	trials := map[string]trial{}
	for encoding := range encoders {
		s := script{header: encodedAs(encoding), body: compressed(t, encoding, streamedChat), status: -1}
		trials[encoding] = trial{s.abandoned(2.5), "streamed=true slo_ttft=missed input_tokens=6 concurrency=1"}
		broken := script{header: encodedAs(encoding), body: "\xff\xff" + streamedChat, reads: steady(21, 1, 2)}
		trials[encoding+", broken"] = trial{broken, "outcome=ok output_tps=20 concurrency=1"}
	}
	trials["an unknown encoding"] = trial{script{header: encodedAs("lz4"), reads: steady(21, 1, 2)}, "outcome=ok output_tps=20 concurrency=1"}
	try(t, trials)
}

func TestABombIsGivenUpOn(t *testing.T) {
	for encoding := range encoders {
		t.Run(encoding, func(t *testing.T) {
			b, bomb := newBench(meter.Config{}), compressed(t, encoding, strings.Repeat(" ", 24<<20)+streamedChat)
			expect(t, b.play(script{encoding: encoding, reads: once(1, bomb)}), "no_rate=unmeasured outcome=ok")
			if len(b.errors) != 1 || !strings.Contains(b.errors[0].Error(), "expands") {
				t.Errorf("errors are %v, want one about the expansion", b.errors)
			}
			expect(t, b.play(script{header: encodedAs(encoding), body: bomb, status: -1}.abandoned(3)), "streamed=false")
		})
	}
}

func TestDecodersWindowsAreBounded(t *testing.T) {
	stream := func(open func(io.Writer) compressor) []read { return compress(t, steady(21, 1, 2), open) }
	expect(t, newBench(meter.Config{}).play(script{encoding: "zstd", reads: stream(zstdWith(zstd.WithWindowSize(16 << 20)))}), "no_rate=unmeasured")

	for encoding, c := range map[string]struct {
		open func(io.Writer) compressor
		fit  int
	}{
		"zstd": {zstdWith(zstd.WithWindowSize(8 << 20)), 7},
		"br": {func(w io.Writer) compressor {
			return brotli.NewWriterOptions(w, brotli.WriterOptions{Quality: 4, LGWin: 24})
		}, 4},
	} {
		b, s := newBench(meter.Config{}), script{encoding: encoding, reads: stream(c.open)}
		var open []*meter.Exchange
		for range c.fit {
			x := b.begin(s)
			feed(x, s.reads[0])
			open = append(open, x)
		}
		if expect(t, b.play(s), "no_rate=unmeasured outcome=ok"); len(b.errors) != 1 {
			t.Errorf("%s: errors are %v, want one", encoding, b.errors)
		}
		for _, x := range open {
			x.End(nil, at(2))
		}
		b.Wait()
		expect(t, b.play(s), "output_tps=20")
	}
}

// FuzzCompressed gives the decoders what no encoder wrote.
func FuzzCompressed(f *testing.F) {
	for encoding, open := range encoders {
		var out bytes.Buffer
		w := open(&out)
		if _, err := io.WriteString(w, word+finish); errors.Join(err, w.Close()) != nil {
			f.Fatal(encoding)
		}
		f.Add(encoding, out.String(), uint64(1))
	}
	f.Fuzz(func(t *testing.T, encoding, body string, seed uint64) {
		reads := resplit(rand.New(rand.NewPCG(seed, 0)), once(0, body))
		checkExchange(t, script{header: encodedAs(encoding), body: body, encoding: encoding, reads: reads})
	})
}
