// Package quickconn makes small reads and writes on TCP connections cheaper.
//
// Go treats each system call as one that may block, and wakes its monitor
// thread to watch it. A proxy of token streams is asleep between events, so it
// pays for that wake-up on nearly every one. A socket of Go's never blocks, so
// on Linux these connections make the calls directly. Elsewhere they are plain.
package quickconn

import "net"

// JoinNextWrite lets the kernel hold c's next write for the one after it, so
// that the two leave together. If none comes, it leaves after 200 ms.
func JoinNextWrite(c net.Conn) {
	if quick, ok := c.(interface{ joinNextWrite() }); ok {
		quick.joinNextWrite()
	}
}
