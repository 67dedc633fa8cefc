// Package overload names the failure that is the proxy's own, so that packages
// proxy and meter agree on it without knowing each other.
package overload

import "errors"

// Err is wrapped by the cause of a request that the proxy could not serve, for lack
// of connections, descriptors, ports or memory.
var Err = errors.New("the proxy is overloaded")
