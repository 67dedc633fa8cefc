package slo

import (
	"math"
	"slices"
)

// The upper bounds of the classes. One more class holds all that is above the
// last. They are values of metric labels, so they must not change.
var (
	InputBounds       = []int{512, 2048, 8192, 32768}
	ConcurrencyBounds = []int{1, 4, 16, 64}
)

// InputClass returns the index of a prompt's class.
func InputClass(tokens int) int { return class(InputBounds, tokens) }

// ConcurrencyLevel rounds a request's average concurrency. A client that sends its
// next request just before the last has closed averages 1.03, and is at level 1.
func ConcurrencyLevel(average float64) int { return max(int(math.Round(average)), 1) }

// ConcurrencyClass returns the index of the class of a request's level.
func ConcurrencyClass(average float64) int {
	return class(ConcurrencyBounds, ConcurrencyLevel(average))
}

func class(bounds []int, n int) int {
	i, _ := slices.BinarySearch(bounds, n)
	return i
}
