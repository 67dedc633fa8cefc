package config

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// splitList splits a list at its commas, and drops blanks.
func splitList(list []byte) (all []string) {
	for item := range strings.SplitSeq(string(list), ",") {
		if item = strings.TrimSpace(item); item != "" {
			all = append(all, item)
		}
	}
	return all
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "t", "1", "yes", "y", "on":
		return true, nil
	case "false", "f", "0", "no", "n", "off":
		return false, nil
	}
	return false, errors.New("it must be true or false")
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
	if err != nil || d < 0 {
		return 0, errors.New("it must be a time with a unit (ms, s, m or h), and not negative")
	}
	return d, nil
}

// A positiveDuration is a duration above zero.
type positiveDuration time.Duration

func (p *positiveDuration) UnmarshalText(text []byte) error {
	d, err := parseDuration(string(text))
	if err == nil && d == 0 {
		err = errors.New("it must be above zero")
	}
	*p = positiveDuration(d)
	return err
}

// A rate is a number of tokens a second.
type rate float64

func (r *rate) UnmarshalText(text []byte) error {
	n, err := strconv.ParseFloat(string(text), 64)
	if err != nil || !(n > 0) || math.IsInf(n, 0) {
		return errors.New("it must be a number above zero")
	}
	*r = rate(n)
	return nil
}

// A positiveInt is a whole number above zero.
type positiveInt int

func (q *positiveInt) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(string(text))
	if err != nil || n < 1 {
		return errors.New("it must be a whole number above zero")
	}
	*q = positiveInt(n)
	return nil
}

// perName is a value with overrides by name, as in "10,coder=50".
type perName[T rate | positiveDuration] struct {
	fallback T
	byName   map[string]T
}

func (k *perName[T]) UnmarshalText(text []byte) error {
	k.byName = map[string]T{}
	for _, item := range splitList(text) {
		cut := strings.LastIndexByte(item, '=')
		name := strings.TrimSpace(item[:max(cut, 0)])
		var value T
		if err := any(&value).(encoding.TextUnmarshaler).UnmarshalText([]byte(strings.TrimSpace(item[cut+1:]))); err != nil {
			return err
		}
		switch _, repeated := k.byName[name]; {
		case repeated:
			return fmt.Errorf("%q is given twice", name)
		case name != "":
			k.byName[name] = value
		case k.fallback != 0:
			return errors.New("only one value may be without a name, and the decimal mark is a point")
		default:
			k.fallback = value
		}
	}
	return nil
}

// get returns zero if there is no value for the name.
func (k *perName[T]) get(name string) T { return cmp.Or(k.byName[name], k.fallback) }

// An address is a host and port to listen on. A bare port is on loopback.
type address string

func (a *address) UnmarshalText(text []byte) error {
	hostPort := strings.TrimRight(strings.TrimPrefix(string(text), "http://"), "/")
	if !strings.Contains(hostPort, ":") {
		hostPort = "127.0.0.1:" + hostPort
	}
	_, port, err := net.SplitHostPort(hostPort)
	if _, notPort := strconv.ParseUint(port, 10, 16); err != nil || notPort != nil {
		return errors.New("it must be host:port, :port or a port")
	}
	*a = address(hostPort)
	return nil
}

type addresses []address

func (all *addresses) UnmarshalText(text []byte) error {
	for _, item := range splitList(text) {
		var a address
		if err := a.UnmarshalText([]byte(item)); err != nil {
			return err
		}
		*all = append(*all, a)
	}
	return nil
}

// labelHeaders are labels and the request headers that hold them.
type labelHeaders struct {
	Names   []string
	Headers map[string]string
}

var (
	headerName       = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
	credentialHeader = regexp.MustCompile(`(?i)authorization|cookie|api[-_]?key|token|secret|passw|credential|jwt|(^|[-_])(auth|key)$`)
)

func (l *labelHeaders) UnmarshalText(text []byte) error {
	l.Headers = map[string]string{}
	for _, item := range splitList(text) {
		name, header, _ := strings.Cut(item, "=")
		name, header = strings.TrimSpace(name), strings.TrimSpace(header)
		switch {
		case !headerName.MatchString(header):
			return errors.New("each must be label=Header-Name")
		case credentialHeader.MatchString(header):
			return fmt.Errorf("%s looks like a credential, which must not reach a label", header)
		}
		l.Names, l.Headers[name] = append(l.Names, name), http.CanonicalHeaderKey(header)
	}
	return nil
}
