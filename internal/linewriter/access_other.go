//go:build !unix

package linewriter

// mayWrite finds nothing wrong, since only a write would tell.
func mayWrite(string) error { return nil }
