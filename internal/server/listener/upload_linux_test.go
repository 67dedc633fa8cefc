package listener

import (
	"fmt"
	"strings"
	"testing"
)

func TestAClientThatLeavesDuringAnUnreadUpload(t *testing.T) {
	overBoth(t, Config{}, func(t *testing.T, f *fixture) {
		resets, closes, stays := f.dial(), f.dial(), f.dial()
		for _, c := range []*client{resets, closes, stays} {
			fmt.Fprint(c, "POST /hold HTTP/1.1\r\nHost: a\r\nContent-Length: 60000000\r\n\r\n"+strings.Repeat("a", 20_000))
			receive(t, f.held)
		}
		_, _, _ = resets.socket.SetLinger(0), resets.socket.Close(), closes.socket.CloseWrite()
		receive(t, f.left)
		receive(t, f.left)
		close(f.release)
		stays.expect("", 200, true)
		equal(t, "others that were taken to have left", len(f.left), 0)
	})
}
