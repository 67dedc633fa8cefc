package proxy

import (
	"net"
	"time"
)

// An upstream whose machine or network is gone sends no reset. It is noticed
// because it acknowledges nothing, which a live one does however busy its engine is.
//
// keepAlive notices that within 22 s, but runs only while all that was written has
// been acknowledged. An ackWatch covers the rest of the time.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 2 * time.Second, Count: 6}

// maxSilence is how long the upstream may leave data unacknowledged.
const maxSilence = 20 * time.Second
