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

// Exact writes a setting, such as a target, with all of its digits.
func Exact(v float64) string {
	if s := Plain(v); parse(s) == v {
		return s
	}
	return strconv.FormatFloat(v, 'f', -1, 32)
}

// Against is [Number] with as many more digits as it takes to show on which side of
// its target v lies. Against 10, a speed of 9.996 must not read as 10.0.
func Against(v, target float64) string {
	s := Number(v)
	for decimals := 1; decimals <= 9 && (v < target) != (parse(s) < target); decimals++ {
		s = strconv.FormatFloat(v, 'f', decimals, 64)
	}
	return s
}

// SecondsAgainst is [Seconds] with as many more digits as it takes to show that v is
// over its limit.
func SecondsAgainst(v, limit float64) string {
	if v <= limit || Seconds(v) != Seconds(limit) {
		return Seconds(v)
	}
	s := Number(v)
	for decimals := 1; decimals <= 9 && parse(s) <= limit; decimals++ {
		s = strconv.FormatFloat(v, 'f', decimals, 64)
	}
	return s + " s"
}

// parse reads a number that this package wrote.
func parse(s string) float64 {
	v, _ := strconv.ParseFloat(strings.ReplaceAll(s, ",", ""), 64)
	return v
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
