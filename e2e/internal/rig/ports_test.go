package rig

import "testing"

// Asking the system for so many ports gives the same one twice, nearly every time.
func TestNoAddressIsGivenTwice(t *testing.T) {
	given := map[string]bool{}
	for range 1000 {
		addr := FreeAddr(t)
		if given[addr] {
			t.Fatalf("%s was given twice", addr)
		}
		given[addr] = true
	}
}
