//go:build amd64 || arm64

package socket

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"
)

func pair(t *testing.T) (near, far net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if near, err = net.Dial("tcp", l.Addr().String()); err == nil {
		far, err = l.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return Wrap(near), Wrap(far)
}

// More is sent than the socket's buffers hold, so writes are cut and must wait.
func TestEveryByteArrives(t *testing.T) {
	near, far := pair(t)
	sent := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		defer near.Close()
		random := rand.New(rand.NewPCG(1, 0))
		for rest := sent; len(rest) > 0; {
			if random.IntN(9) == 0 {
				JoinNextWrite(near)
			}
			size := min(random.IntN(2500), len(rest))
			if n, err := near.Write(rest[:size]); n != size || err != nil {
				t.Errorf("wrote %d of %d: %v", n, size, err)
				return
			}
			rest = rest[size:]
		}
	}()
	var got []byte
	for random, buf := rand.New(rand.NewPCG(2, 0)), make([]byte, 2200); ; {
		n, err := far.Read(buf[:random.IntN(len(buf))])
		if got = append(got, buf[:n]...); err != nil {
			if !errors.Is(err, io.EOF) {
				t.Errorf("reading ended with %v, want EOF", err)
			}
			if !bytes.Equal(got, sent) {
				t.Errorf("the %d bytes that arrived differ from the %d sent", len(got), len(sent))
			}
			return
		}
	}
}

func TestAJoinedWriteLeavesAloneIfItMust(t *testing.T) {
	near, far := pair(t)
	JoinNextWrite(near)
	_, _ = near.Write([]byte("x"))
	_ = far.SetReadDeadline(time.Now().Add(time.Minute))
	if _, err := far.Read(make([]byte, 1)); err != nil {
		t.Error(err)
	}
}

func TestErrorsAreThoseOfPackageNet(t *testing.T) {
	near, far := pair(t)
	check := func(op string, cause error, call func([]byte) (int, error)) {
		t.Helper()
		n, err := call(make([]byte, 1))
		if n != 0 {
			t.Errorf("%s gave %d bytes, want 0", op, n)
		}
		if failure, ok := errors.AsType[*net.OpError](err); !ok || failure.Op != op {
			t.Errorf("%s gave the %T %v, want a *net.OpError of that operation", op, err, err)
		}
		if cause != nil && !errors.Is(err, cause) {
			t.Errorf("%s gave %v, want %v", op, err, cause)
		}
	}
	_ = near.SetReadDeadline(time.Unix(1, 0))
	check("read", os.ErrDeadlineExceeded, near.Read)
	_ = near.SetReadDeadline(time.Time{})

	_, _ = far.(*Conn).NetConn().(*net.TCPConn).SetLinger(0), far.Close()
	check("read", nil, near.Read)
	check("write", nil, near.Write)
	check("read", net.ErrClosed, far.Read)
	check("write", net.ErrClosed, far.Write)
}
