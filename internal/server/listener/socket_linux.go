package listener

import "golang.org/x/sys/unix"

// pollPeerClosed sees an orderly close behind data that has not been read.
const pollPeerClosed = unix.POLLRDHUP
