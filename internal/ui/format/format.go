// Package format writes numbers and names for people to read.
package format

import (
	"math"
	"strconv"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// Number writes three significant digits, or all of a longer whole part.
func Number(v float64) string {
	switch size := math.Abs(v); {
	case size == 0:
		return "0"
	case size >= 99.95:
		return Count(int(math.Round(v)))
	case size >= 9.995:
		return strconv.FormatFloat(v, 'f', 1, 64)
	case size >= 0.9995:
		return strconv.FormatFloat(v, 'f', 2, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

// Plain is [Number] without trailing zeros, for amounts that are often whole.
func Plain(v float64) string {
	s := Number(v)
	if strings.Contains(s, ".") && !strings.Contains(s, "e") {
		s = strings.TrimSuffix(strings.TrimRight(s, "0"), ".")
	}
	return s
}

// Count writes a whole number with its thousands set apart.
func Count(n int) string { return english.Sprint(n) }

var english = message.NewPrinter(language.English)

// Counted writes a number of things whose plural ends in s.
func Counted(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return Count(n) + " " + thing + "s"
}

// Seconds writes a time in the unit that suits it.
func Seconds(v float64) string {
	switch {
	case v > 0 && v < 0.9995:
		return Plain(v*1000) + " ms"
	case v < 120:
		return Plain(v) + " s"
	case v < 2*3600:
		return Plain(v/60) + " min"
	}
	return Plain(v/3600) + " h"
}

// Percent writes a share. Only none and all read as 0% and 100%.
func Percent(share float64) string {
	switch {
	case share > 0 && share < 0.0005:
		return "<0.1%"
	case share < 1 && share >= 0.9995:
		return ">99.9%"
	}
	return Plain(math.Round(share*1000)/10) + "%"
}

// Printable spells out whatever a terminal would obey or a reader could not
// see, such as escapes and changes of direction, as a Go string would.
func Printable(s string) string {
	quoted := strconv.QuoteToGraphic(strings.ToValidUTF8(s, "\uFFFD"))
	return unescapeQuoting.Replace(quoted[1 : len(quoted)-1])
}

var unescapeQuoting = strings.NewReplacer(`\"`, `"`, `\\`, `\`)
