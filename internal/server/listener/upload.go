package listener

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"
)

const (
	// smallBody fits in the buffers of the upstream's socket, so it is always read to its end.
	smallBody           = 32 << 10
	uploadCheckInterval = time.Second
)

// uploadMayBlock reports whether the client could leave unseen. net/http learns of that
// by reading, and it reads nothing on HTTP/1 while the handler leaves a body unread.
func uploadMayBlock(r *http.Request) bool {
	return r.ProtoMajor == 1 && (r.ContentLength > smallBody || r.ContentLength < 0)
}

// watchUpload returns a request whose context ends if the client leaves before its
// body has been read. Call stop when the request is over.
func watchUpload(r *http.Request, socket net.Conn) (watched *http.Request, stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	uploading, uploaded := context.WithCancel(ctx)
	timer := time.AfterFunc(uploadCheckInterval, func() {
		for ticks := time.Tick(uploadCheckInterval); uploading.Err() == nil; {
			if peerLeft(socket) {
				cancel()
			}
			select {
			case <-ticks:
			case <-uploading.Done():
			}
		}
	})
	watched = r.WithContext(ctx)
	watched.Body = &watchedBody{r.Body, uploaded}
	return watched, func() {
		timer.Stop()
		cancel()
	}
}

type watchedBody struct {
	io.ReadCloser
	onEnd func()
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.onEnd()
	}
	return n, err
}
