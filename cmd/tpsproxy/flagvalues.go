package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tpsproxy/tpsproxy/internal/analysis"
	"github.com/tpsproxy/tpsproxy/internal/records"
)

func positiveNumber(into *float64) func(string) error {
	return func(s string) (err error) {
		if *into, err = strconv.ParseFloat(s, 64); err != nil || !(*into >= 1e-6 && *into <= 1e12) {
			return errors.New("it must be a number above zero, such as 20")
		}
		return nil
	}
}

func durationAtLeast(into *time.Duration, least time.Duration) func(string) error {
	return func(s string) (err error) {
		if *into, err = time.ParseDuration(s); err != nil || *into < least {
			return errors.New("it must be a length of time, such as 500ms or 30s")
		}
		return nil
	}
}

func timeOrAgo(into *time.Time, now time.Time) func(string) error {
	return func(s string) (err error) {
		if ago, err := parseAgo(s); err == nil {
			*into = now.Add(-ago.Abs())
			return nil
		}
		if *into, err = records.ParseTime(s); err != nil {
			return errors.New("it must be a time such as 2026-01-02T15:04:05Z, or how long ago, such as 1h or 7d")
		}
		return nil
	}
}

var daysFirst = regexp.MustCompile(`^-?([\d.]+)([dw])(\d.*)?$`)

// parseAgo is [time.ParseDuration] with days of 24 hours and weeks, as Prometheus has them.
func parseAgo(s string) (time.Duration, error) {
	parts := daysFirst.FindStringSubmatch(s)
	if parts == nil {
		return time.ParseDuration(s)
	}
	days, err := strconv.ParseFloat(parts[1], 64)
	if err != nil {
		return 0, err
	}
	if parts[2] == "w" {
		days *= 7
	}
	return time.ParseDuration(fmt.Sprintf("%fh%s", 24*days, parts[3]))
}

func labelNames(into *[]string) func(string) error {
	return func(list string) error {
		for name := range strings.SplitSeq(list, ",") {
			switch name = strings.TrimSpace(name); {
			case name == "":
				return errors.New("it must name a label of TPSPROXY_LABEL_HEADERS, such as tenant")
			case name == "model", name == "upstream", slices.Contains(*into, name): // there are groups for those already
			case len(*into) == analysis.MaxBy:
				return fmt.Errorf("a record has at most %d labels", analysis.MaxBy)
			default:
				*into = append(*into, name)
			}
		}
		return nil
	}
}

// parsePrices takes a kind of token that has no price to be free, but for cached ones, which are input.
func parsePrices(list string) (*analysis.Prices, error) {
	given := map[string]float64{}
	for item := range strings.SplitSeq(list, ",") {
		kind, number, _ := strings.Cut(item, "=")
		kind = strings.TrimSpace(kind)
		price, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		_, repeated := given[kind]
		switch {
		case kind != "in" && kind != "cached" && kind != "out":
			return nil, fmt.Errorf("%q is not in, cached or out; write them as in=0.2,cached=0.02,out=0.6", kind)
		case err != nil || !(price >= 0 && price <= 1e12):
			return nil, fmt.Errorf("the price of %s must be a number from 0 up, with no currency, such as 0.2", kind)
		case repeated:
			return nil, fmt.Errorf("%s has two prices", kind)
		}
		given[kind] = price
	}
	if _, ok := given["cached"]; !ok {
		given["cached"] = given["in"]
	}
	return &analysis.Prices{Input: given["in"], Cached: given["cached"], Output: given["out"]}, nil
}

// parsePercentage returns a share.
func parsePercentage(s string) (*float64, error) {
	number, marked := strings.CutSuffix(s, "%")
	percent, err := strconv.ParseFloat(number, 64)
	switch {
	case err != nil || !(percent >= 0 && percent <= 1e6):
		return nil, errors.New("it must be a percentage, such as 5%")
	case !marked && percent > 0 && percent < 1:
		return nil, fmt.Errorf("it could be a share or a percentage: write %.4g%% or %g%%", 100*percent, percent)
	}
	return new(percent / 100), nil
}
