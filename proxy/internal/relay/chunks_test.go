package relay

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// A decoded is what a reader makes of a chunked body.
type decoded struct {
	data           string
	whole, surplus bool
	trailer        http.Header
}

func decodeWithNetHTTP(t *testing.T, body []byte) decoded {
	from := bufio.NewReader(io.MultiReader(strings.NewReader("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"), bytes.NewReader(body)))
	reply, err := http.ReadResponse(from, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	data, err := io.ReadAll(reply.Body)
	if err != nil {
		return decoded{data: string(data)}
	}
	_, err = from.ReadByte()
	return decoded{string(data), true, err == nil, reply.Trailer}
}

// decodeInPieces also returns the bytes that would be passed on.
func decodeInPieces(t *testing.T, body []byte, random *rand.Rand) (got decoded, passed []byte) {
	var (
		c                chunkReader
		data, unfinished []byte
	)
	for maxPiece := 1 << random.IntN(14); len(body) > 0; {
		size := min(1+random.IntN(maxPiece), len(body))
		sound, rest, err := c.read(slices.Concat(unfinished, body[:size]), &data)
		passed, unfinished, body = append(passed, sound...), rest, body[size:]
		switch {
		case errors.Is(err, io.EOF):
			return decoded{string(data), true, c.surplus || len(body) > 0, c.trailer}, passed
		case err != nil:
			return decoded{data: string(data)}, passed
		case len(unfinished) > 2*maxLine:
			t.Fatalf("%d bytes are held", len(unfinished))
		}
	}
	return decoded{data: string(data)}, passed
}

func FuzzChunksAreReadAsNetHTTPReadsThem(f *testing.F) {
	const end = "0\r\n\r\n"
	long := func(n int) string { return strings.Repeat("x", n) }
	for i, body := range []string{
		end, "2\r\nok\r\n" + end, "A\r\n0123456789\r\n1;a=b\r\n\n\r\n" + end + "HTTP/1.1", "002 \t\r\nok\r\n000;last\r\nX-Sum: 1\r\nx-sum: 2\r\n\r\n",
		"2\r\nok", "2\r\nok\r\n", "2\r\nok\r\n0\r\n", "2\r\nokay\r\n" + end, "2\nok\r\n" + end, "2\r\nok\n" + end, "2\r\r\nok\r\n" + end,
		"\r\n", " 2\r\nok\r\n" + end, "2 ;a\r\nok\r\n" + end, "+2\r\nok\r\n" + end, "-2\r\n", "0x2\r\nok\r\n" + end, "1_0\r\n" + long(16) + "\r\n" + end,
		"0000000000000002\r\nok\r\n" + end, "00000000000000002\r\nok\r\n" + end, "ffffffffffffffff\r\nok", "8000000000000000\r\nok", "4000000000000001\r\nok",
		"0\r\nno colon\r\n\r\n", "0\r\n X: 1\r\n\r\n", "0\r\nX: 1\n\nY: 2\r\n\r\n", "0\r\n\n\r\n\r\n", "0\r\nX: 1\r\n 2\r\n\r\n",
		"1;" + long(maxLine-4) + "\r\n!\r\n" + end, "1;" + long(maxLine-3) + "\r\n!\r\n" + end,
		"0\r\nX: " + long(maxLine-7) + "\r\n\r\n", "0\r\nX: " + long(maxLine-6) + "\r\n\r\n",
		strings.Repeat("1;"+long(4000)+"\r\n!\r\n", 4) + end, strings.Repeat("1;"+long(4000)+"\r\n!\r\n", 5) + end,
	} {
		for seed := range 8 {
			f.Add([]byte(body), uint64(8*i+seed))
		}
	}
	f.Fuzz(func(t *testing.T, body []byte, seed uint64) {
		want := decodeWithNetHTTP(t, body)
		got, passed := decodeInPieces(t, body, rand.New(rand.NewPCG(seed, 0)))
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+.80v, want %+.80v", got, want)
		}
		// A client gets all of the data, and an end only if the proxy adds it.
		if client := decodeWithNetHTTP(t, passed); client.whole || client.data != want.data {
			t.Errorf("the client reads %+.80v, want an unfinished %.80q", client, want.data)
		}
		if !strings.ContainsAny(want.data, "; \t") && bytes.ContainsAny(passed, "; \t") {
			t.Errorf("%.80q has more than digits in a size line", passed)
		}
		if want.whole && !decodeWithNetHTTP(t, append(passed, end...)).whole {
			t.Errorf("%.80q cannot be ended", passed)
		}
	})
}
