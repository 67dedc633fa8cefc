package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"
)

const envPrefix = "TPSPROXY_"

// A setting is the description of one field of settings.
type setting struct {
	field, name, fallback, example, help string
	isBool                               bool
}

func (s setting) flag() string { return strings.ReplaceAll(strings.ToLower(s.name), "_", "-") }

func allSettings() (all []setting) {
	for f := range reflect.TypeFor[settings]().Fields() {
		if name := f.Tag.Get("env"); name != "" {
			all = append(all, setting{
				f.Name, name, f.Tag.Get("envDefault"), f.Tag.Get("example"), f.Tag.Get("help"), f.Type.Kind() == reflect.Bool,
			})
		}
	}
	return all
}

// loadSettings reads the flags, then the environment, then a command's own
// defaults, and takes the first that has a value for each setting.
func loadSettings(name string, p *process, args []string, defaults map[string]string, help func(io.Writer)) (*settings, error) {
	given := map[string]string{}
	maps.Copy(given, defaults)
	for variable, value := range env.ToMap(p.environ) {
		if setting, ok := strings.CutPrefix(variable, envPrefix); ok && tidy(value) != "" {
			given[setting] = tidy(value)
		}
	}

	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	for _, s := range allSettings() {
		define := flags.Func
		if s.isBool {
			define = flags.BoolFunc
		}
		define(s.flag(), s.help, func(value string) error {
			given[s.name] = tidy(value)
			return nil
		})
	}
	if err := parseFlags(flags, args, p, help); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, usagef("%q is not a flag: a command comes first, and a switch is written -ask-usage=true", flags.Arg(0))
	}
	return parseSettings(given)
}

func parseSettings(given map[string]string) (*settings, error) {
	s := &settings{given: given}
	err := env.ParseWithOptions(s, env.Options{Environment: given, FuncMap: map[reflect.Type]env.ParserFunc{
		reflect.TypeFor[bool]():          func(text string) (any, error) { return parseBool(text) },
		reflect.TypeFor[time.Duration](): func(text string) (any, error) { return parseDuration(text) },
	}})
	if bad, ok := errors.AsType[env.ParseError](err); ok {
		all := allSettings()
		return nil, s.invalid(all[slices.IndexFunc(all, func(s setting) bool { return s.field == bad.Name })].name, bad.Err)
	}
	return s, err
}

// tidy removes what env files leave around a value: blanks, a carriage return,
// and the quotes that Docker does not take off.
func tidy(value string) string {
	value = strings.TrimSpace(value)
	if n := len(value); n >= 2 && value[0] == value[n-1] && (value[0] == '"' || value[0] == '\'') {
		return strings.TrimSpace(value[1 : n-1])
	}
	return value
}

var secretsInURL = regexp.MustCompile(`(?s)^.*@|\?.*`)

// invalid names a setting, its value, what is wrong, and a value that works.
func (s *settings) invalid(name string, cause error) error {
	all := allSettings()
	d := all[slices.IndexFunc(all, func(s setting) bool { return s.name == name })]
	value, ok := s.given[name]
	if !ok {
		value = d.fallback
	}
	if name == "UPSTREAM" {
		value = secretsInURL.ReplaceAllString(value, "…")
	}
	return usagef("%s%s (-%s) is %q: %w. Example: %s", envPrefix, name, d.flag(), value, cause, d.example)
}

func printHelp(w io.Writer) {
	fmt.Fprint(w, "tpsproxy forwards requests to an inference engine and measures their token speed.\n\n",
		"Usage:\n  tpsproxy -upstream URL [flags]\n  tpsproxy COMMAND [-h]\n\nCommands:\n")
	for _, c := range commands() {
		fmt.Fprintf(w, "  %-12s %s\n", c.name, c.summary)
	}
	printSettings(w, nil)
}

func printSettings(w io.Writer, defaults map[string]string) {
	fmt.Fprint(w, "\nSettings (a flag wins over its variable):\n")
	for _, s := range allSettings() {
		fmt.Fprintf(w, "  -%s, %s%s\n        %s", s.flag(), envPrefix, s.name, s.help)
		if fallback, ok := defaults[s.name]; ok {
			s.fallback = fallback
		}
		if s.fallback != "" {
			fmt.Fprintf(w, " (default %s)", s.fallback)
		}
		fmt.Fprintln(w)
	}
}
