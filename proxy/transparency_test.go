package proxy

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"
)

func overHTTP2(_ *Config, s *httptest.Server) { s.EnableHTTP2 = true }

// The upstream sends each piece only once the client has the last, so any
// buffering is a deadlock.
func TestRepliesAreUnbuffered(t *testing.T) {
	const piece, pieces = "data: one event\n\n", 20
	for name, header := range map[string]http.Header{
		"events":         {"Content-Type": {"text/event-stream"}},
		"NDJSON":         {"Content-Type": {"application/x-ndjson"}},
		"a known length": {"Content-Type": {"application/json"}, "Content-Length": {strconv.Itoa(len(piece) * pieces)}},
	} {
		for _, http2 := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", HTTP/2 ", http2), func(t *testing.T) {
				next := make(chan bool)
				defer close(next)
				f := newFrontFor(t, func(w http.ResponseWriter, _ *http.Request) {
					for name, values := range header {
						w.Header()[name] = values
					}
					for send(w, ""); <-next; {
						send(w, piece)
					}
				}, func(_ *Config, s *httptest.Server) { s.EnableHTTP2 = http2 })

				reply, err := f.client.Get(f.URL) // the headers come alone
				if err != nil {
					t.Fatal(err)
				}
				defer reply.Body.Close()
				if (reply.ProtoMajor == 2) != http2 {
					t.Fatalf("the reply came over %s", reply.Proto)
				}
				for range pieces {
					next <- true
					got := make([]byte, len(piece))
					if _, err := io.ReadFull(reply.Body, got); err != nil || string(got) != piece {
						t.Fatalf("read %q, %v; want %q", got, err, piece)
					}
				}
			})
		}
	}
}

func TestEventsAreNotResplit(t *testing.T) {
	sizes := make(chan int)
	defer close(sizes)
	f := newFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
		readRequest(from)
		send(c, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
		for size := range sizes {
			send(c, fmt.Sprintf("%x\r\n%s\r\n", size, strings.Repeat("x", size)))
		}
	}))
	_, from := f.dial(t, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	for must(from.ReadString('\n')) != "\r\n" {
		continue
	}
	for _, size := range []int{1, 200, 2047, 2049, 4097, 40_000, 65_536, 3} {
		sizes <- size
		if line := must(from.ReadString('\n')); line != fmt.Sprintf("%x\r\n", size) {
			t.Fatalf("a chunk of %#x bytes arrived as one of %q", size, line)
		}
		must(from.Discard(size + 2))
	}
}

func TestARequestArrivesAsItWasSent(t *testing.T) {
	seen := make(chan *http.Request, 1)
	upstream := rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
		r := must(http.ReadRequest(from))
		r.Body = io.NopCloser(bytes.NewReader(must(io.ReadAll(r.Body))))
		seen <- r
		send(c, "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
	})
	f := newFront(t, upstream)
	t.Run("the request line", func(t *testing.T) {
		for _, line := range []string{
			"GET /", "GET /metrics", "PURGE /a//b/../c/", "GET //a", "GET /a%2Fb%7e", "GET /a|b{\"é\"}", "GET /a?", "GET /a?x=%zz;y&&z=1+2", "OPTIONS *",
		} {
			f.raw(t, line+" HTTP/1.1\r\nHost: a\r\n\r\n")
			r := receive(t, seen)
			checkEqual(t, "the request line", r.Method+" "+r.RequestURI, line)
			if want := (http.Header{"X-Forwarded-For": {"127.0.0.1"}}); !reflect.DeepEqual(r.Header, want) {
				t.Errorf("%s arrived with %v, want %v", line, r.Header, want)
			}
		}
	})

	t.Run("the headers and the body", func(t *testing.T) {
		f.raw(t, "POST / HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer k\r\nX-Twice: 1\r\nX-Twice: 2\r\nX-Forwarded-For: 10.0.0.1\r\n"+
			"X-Forwarded-Proto: https\r\nForwarded: for=x\r\nConnection: X-Hop\r\nX-Hop: 1\r\nContent-Length: 4\r\n\r\nbody")
		r, want := receive(t, seen), http.Header{
			"Authorization": {"Bearer k"}, "X-Twice": {"1", "2"}, "X-Forwarded-For": {"10.0.0.1, 127.0.0.1"},
			"X-Forwarded-Proto": {"https"}, "Forwarded": {"for=x"}, "Content-Length": {"4"},
		}
		if !reflect.DeepEqual(r.Header, want) {
			t.Errorf("the headers are %v, want %v", r.Header, want)
		}
		checkEqual(t, "the host", "http://"+r.Host, upstream)
		checkEqual(t, "the body", string(must(io.ReadAll(r.Body))), "body")
	})

	t.Run("with a base path and PreserveHost", func(t *testing.T) {
		f := newFront(t, upstream+"/base", func(cfg *Config, _ *httptest.Server) { cfg.PreserveHost = true })
		for _, path := range []string{"/v1/x?q", "/a%2Fb"} {
			f.raw(t, "GET "+path+" HTTP/1.1\r\nHost: public.example\r\n\r\n")
			r := receive(t, seen)
			checkEqual(t, "the host", r.Host, "public.example")
			checkEqual(t, "the target", r.RequestURI, "/base"+path)
		}
	})
}

func TestAReplyArrivesAsItWasSent(t *testing.T) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	send(zipper, "<html>")
	if err := zipper.Close(); err != nil {
		t.Fatal(err)
	}
	length := strconv.Itoa(packed.Len())
	f := newFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
		readRequest(from)
		send(c, "HTTP/1.1 418 Teapot\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nKeep-Alive: timeout=5\r\nContent-Encoding: gzip\r\nContent-Length: "+length+"\r\n\r\n"+packed.String())
	}))
	got := f.post(strings.NewReader("asked"))
	want := http.Header{"Set-Cookie": {"a", "b"}, "Content-Encoding": {"gzip"}, "Content-Length": {length}}
	checkEqual(t, "the status", got.status, 418)
	if !reflect.DeepEqual(got.header, want) {
		t.Errorf("the headers are %v, want %v", got.header, want)
	}
	checkEqual(t, "the body", got.body, packed.String())
	tap := receive(t, f.ended)
	checkEqual(t, "the tap's status", tap.status, 418)
	checkEqual(t, "the tap's request", tap.request.String(), "asked")
	checkEqual(t, "the tap's reply", tap.reply.String(), packed.String())
	if tap.cause != nil {
		t.Errorf("the tap ended with %v", tap.cause)
	}
}

// Each piece of the upload is sent only once its echo is back. So the body is
// streamed, and a reply that starts early cuts nothing.
func TestUploadsAreStreamedWhileTheReplyRuns(t *testing.T) {
	for _, framing := range []string{"Transfer-Encoding: chunked", "Content-Length: 30"} {
		f := newFrontFor(t, func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			send(w, "")
			for lines := bufio.NewScanner(r.Body); lines.Scan(); {
				send(w, lines.Text()+"\n")
			}
		})
		c, from := f.dial(t, "POST / HTTP/1.1\r\nHost: a\r\n"+framing+"\r\n\r\n")
		reply, err := http.ReadResponse(from, nil)
		if err != nil {
			t.Fatal(err)
		}
		echoes, piece, end := bufio.NewReader(reply.Body), "%s", ""
		if strings.HasSuffix(framing, "chunked") {
			piece, end = "3\r\n%s\r\n", "0\r\n\r\n"
		}
		for i := 10; i < 20; i++ {
			line := fmt.Sprintln(i)
			send(c, fmt.Sprintf(piece, line))
			if got := must(echoes.ReadString('\n')); got != line {
				t.Fatalf("%s: the echo of %q is %q", framing, line, got)
			}
		}
		send(c, end)
		if err := collect(reply, nil).err; err != nil {
			t.Errorf("%s: the reply was cut: %v", framing, err)
		}
	}
}

func randomBytes(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func digest(r io.Reader) string {
	hash := sha256.New()
	n, err := io.Copy(hash, r)
	return fmt.Sprintf("%d %x %v", n, hash.Sum(nil), err)
}

func TestAMultipartUploadIsNotHeld(t *testing.T) {
	const size = 32 << 20
	f := newFrontFor(t, func(w http.ResponseWriter, r *http.Request) {
		send(w, digest(must(must(r.MultipartReader()).NextPart())))
	})
	var head bytes.Buffer
	form := multipart.NewWriter(&head)
	must(form.CreateFormFile("file", "speech.wav"))
	body := io.MultiReader(&head, randomBytes(size), strings.NewReader("\r\n--"+form.Boundary()+"--\r\n"))

	var start, end runtime.MemStats
	runtime.ReadMemStats(&start)
	got := collect(f.client.Post(f.URL, form.FormDataContentType(), body))
	runtime.ReadMemStats(&end)
	if want := digest(randomBytes(size)); got.body != want {
		t.Errorf("got %v, want the digest %q", got, want)
	}
	if allocated := end.TotalAlloc - start.TotalAlloc; allocated > size/4 {
		t.Errorf("allocated %d bytes, want at most %d", allocated, size/4)
	}
}

func TestTrailers(t *testing.T) {
	f := newFrontFor(t, func(w http.ResponseWriter, r *http.Request) {
		must(io.ReadAll(r.Body))
		w.Header().Set("Trailer", "X-Announced")
		send(w, "body")
		w.Header().Set("X-Announced", r.Trailer.Get("X-Sum"))
		w.Header().Set(http.TrailerPrefix+"X-Surprise", "2")
	})
	got := f.raw(t, "POST / HTTP/1.1\r\nHost: a\r\nTrailer: X-Sum\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nX-Sum: 1\r\n\r\n")
	if want := (http.Header{"X-Announced": {"1"}, "X-Surprise": {"2"}}); !reflect.DeepEqual(got.trailer, want) {
		t.Errorf("got %v, want the trailer %v", got, want)
	}
	checkEqual(t, "the body", got.body, "body")
}

func TestHEAD(t *testing.T) {
	f := newFrontFor(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "123") })
	// An HTTP client would discard a body, so the test reads the socket itself.
	const head = "HEAD / HTTP/1.1\r\nHost: a\r\n"
	_, from := f.dial(t, head+"\r\n"+head+"Connection: close\r\n\r\n")
	for range 2 {
		got := collect(http.ReadResponse(from, &http.Request{Method: http.MethodHead}))
		checkEqual(t, "the error", got.err, nil)
		checkEqual(t, "Content-Length", got.header.Get("Content-Length"), "123")
	}
	checkEqual(t, "what follows the headers", string(must(io.ReadAll(from))), "")
}

func TestExpectContinue(t *testing.T) {
	f := newFrontFor(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/refuse" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		send(w, string(must(io.ReadAll(r.Body))))
	})
	const headers = " HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n"
	c, from := f.dial(t, "POST /"+headers)
	if got := collect(http.ReadResponse(from, nil)); got.status != http.StatusContinue {
		t.Fatalf("got %v, want a 100", got)
	}
	send(c, "body")
	if got := collect(http.ReadResponse(from, nil)); got.body != "body" {
		t.Errorf("after one 100 Continue got %v, want the echo", got)
	}
	if got := f.raw(t, "POST /refuse"+headers); got.status != http.StatusUnauthorized {
		t.Errorf("a refusal came as %v, want a 401", got)
	}
}

func TestEarlyHints(t *testing.T) {
	f := newFrontFor(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusEarlyHints) })
	_, from := f.dial(t, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	for _, want := range []int{103, 200} {
		if got := collect(http.ReadResponse(from, nil)); got.status != want {
			t.Errorf("got %d, want %d", got.status, want)
		}
	}
}

func TestAnHTTP10Client(t *testing.T) {
	f := newFrontFor(t, func(w http.ResponseWriter, _ *http.Request) {
		send(w, "one ")
		send(w, "two")
	})
	if got := f.raw(t, "GET / HTTP/1.0\r\n\r\n"); got.body != "one two" || got.err != nil {
		t.Errorf("got %v, want the body %q and no error", got, "one two")
	}
}

func TestAWebSocketUpgrade(t *testing.T) {
	f := newFront(t, rawUpstream(t, func(c net.Conn, from *bufio.Reader) {
		r := must(http.ReadRequest(from))
		send(c, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+r.Header.Get("Upgrade")+
			"\r\nSec-WebSocket-Accept: "+r.Header.Get("Sec-WebSocket-Key")+"\r\n\r\n")
		_, _ = io.Copy(c, from)
		send(c, "bye")
	}))
	c, from := f.dial(t, "GET /v1/realtime HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: k\r\n\r\n")
	if got := collect(http.ReadResponse(from, nil)); got.status != 101 || got.header.Get("Sec-WebSocket-Accept") != "k" {
		t.Fatalf("got %v, want a 101 that accepts the key k", got)
	}
	for _, frame := range []string{"\x81\x02a\n", "\x82\x02\x00\n"} {
		send(c, frame)
		if got := must(from.ReadString('\n')); got != frame {
			t.Fatalf("the echo of %q is %q", frame, got)
		}
	}
	if err := c.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	checkEqual(t, "what follows a half-close", string(must(io.ReadAll(from))), "bye")
	if tap := receive(t, f.ended); tap.status != 101 || tap.cause != nil {
		t.Errorf("the tap saw status %d and cause %v, want 101 and none", tap.status, tap.cause)
	}
}

func TestRedirects(t *testing.T) {
	back := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", r.Header.Get("X-To"))
		w.WriteHeader(http.StatusTemporaryRedirect)
	}))
	defer back.Close()
	for _, prefix := range []string{"", "/base"} {
		f := newFront(t, back.URL+prefix)
		for to, want := range map[string]string{
			back.URL + prefix + "/v1/a%2Fb?q#f": "http://public.example/v1/a%2Fb?q#f",
			prefix + "/v1/models":               "/v1/models",
			"models":                            "models",
			"http://127.0.0.1:1/elsewhere":      "http://127.0.0.1:1/elsewhere",
		} {
			got := f.raw(t, "GET / HTTP/1.1\r\nHost: public.example\r\nX-To: "+to+"\r\n\r\n")
			if got.status != 307 || got.header.Get("Location") != want {
				t.Errorf("%s became %d %s, want 307 %s", to, got.status, got.header.Get("Location"), want)
			}
		}
	}
}
