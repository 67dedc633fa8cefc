// Package pressure runs the built binary short of memory, descriptors, ports and CPU,
// and with an upstream that vanishes.
package pressure
