// Package socket reads and writes Linux's stream sockets at less cost than package net,
// and tells when the kernel received what was read. Elsewhere it does nothing.
//
// Go treats each system call as one that may block, and wakes its monitor thread to watch
// it. A proxy of token streams is asleep between events, so it would pay for that on nearly
// every one. Go's sockets never block, so the calls here are made directly.
package socket
