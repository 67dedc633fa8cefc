// Package badrequest lets the command's HTTP server tell the meter that it refused a
// request by itself. The status alone may not show that: 501 and 505 are among its answers.
package badrequest

import "errors"

// Err is the cause of a request that was too malformed to be forwarded.
var Err = errors.New("the request is malformed")
