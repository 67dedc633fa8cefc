package main

import "net/http"

// page returns the handler for / on the admin listener. It is called once the
// lanes are bound, and before they serve.
func (*server) page() http.Handler { return http.NotFoundHandler() }
