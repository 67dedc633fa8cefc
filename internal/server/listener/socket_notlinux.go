//go:build unix && !linux

package listener

// pollPeerClosed has no equal here, so only a reset is seen.
const pollPeerClosed = 0
