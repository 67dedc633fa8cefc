package config

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"

	"github.com/tpsproxy/tpsproxy/internal/common/slo"
)

// EnvPrefix starts the name of each setting's variable.
const EnvPrefix = "TPSPROXY_"

// A UsageError is a mistake in the arguments or the settings.
type UsageError struct{ error }

// Usagef returns a [UsageError].
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// A Setting describes one field of [Settings].
type Setting struct {
	Name, Default, Example, Help string

	field            string
	isBool, isSecret bool
}

// Flag returns the name of the setting's flag.
func (s Setting) Flag() string { return strings.ReplaceAll(strings.ToLower(s.Name), "_", "-") }

// meterDefaults are shown in the help. It is the meter that applies them.
var meterDefaults = Values{"TARGET_TPS": fmt.Sprint(slo.DefaultTPS), "TARGET_TTFT": slo.DefaultTTFT.String()}

// All describes the settings, in their order in the help.
func All() (all []Setting) {
	for f := range reflect.TypeFor[Settings]().Fields() {
		if name := f.Tag.Get("env"); name != "" {
			all = append(all, Setting{
				Name: name, Default: cmp.Or(f.Tag.Get("envDefault"), meterDefaults[name]), Example: f.Tag.Get("example"),
				Help: f.Tag.Get("help"), field: f.Name, isBool: f.Type.Kind() == reflect.Bool, isSecret: f.Tag.Get("secret") != "",
			})
		}
	}
	return all
}

// Values holds the text of settings, by their names without [EnvPrefix].
type Values map[string]string

// DefineFlags defines a flag for each setting, which replaces its value in v.
func (v Values) DefineFlags(flags *flag.FlagSet, settings ...Setting) {
	for _, s := range settings {
		define := flags.Func
		if s.isBool {
			define = flags.BoolFunc
		}
		define(s.Flag(), s.Help, func(value string) error {
			v[s.Name] = Trim(value)
			return nil
		})
	}
}

// Parse returns the settings, or a [UsageError] about one of them.
func (v Values) Parse() (*Settings, error) { return (&Given{Values: v}).Parse() }

// Parse returns the settings, or a [UsageError] about one of them.
func (g *Given) Parse() (*Settings, error) {
	s := &Settings{given: g}
	err := env.ParseWithOptions(s, env.Options{Environment: g.Values, FuncMap: map[reflect.Type]env.ParserFunc{
		reflect.TypeFor[bool]():          func(text string) (any, error) { return parseBool(text) },
		reflect.TypeFor[time.Duration](): func(text string) (any, error) { return parseDuration(text) },
	}})
	if bad, ok := errors.AsType[env.ParseError](err); ok {
		all := All()
		return nil, s.Invalid(all[slices.IndexFunc(all, func(s Setting) bool { return s.field == bad.Name })].Name, bad.Err)
	}
	return s, err
}

// Trim removes what env files leave around a value: blanks, a carriage return,
// and the quotes that Docker does not take off.
func Trim(value string) string {
	value = strings.TrimSpace(value)
	if n := len(value); n >= 2 && value[0] == value[n-1] && (value[0] == '"' || value[0] == '\'') {
		return strings.TrimSpace(value[1 : n-1])
	}
	return value
}

var secretsInURL = regexp.MustCompile(`(?s)^.*@|\?.*`)

// Invalid returns an error that names a setting, its value, what is wrong, and a value that works.
func (s *Settings) Invalid(name string, cause error) error { return s.given.invalid(name, cause) }

func (g *Given) invalid(name string, cause error) error {
	all := All()
	d := all[slices.IndexFunc(all, func(s Setting) bool { return s.Name == name })]
	value := cmp.Or(g.Values[name], d.Default)
	if name == "UPSTREAM" {
		value = secretsInURL.ReplaceAllString(value, "…")
	}
	where := "(-" + d.Flag() + ")"
	if g.sources[name] == FromFile {
		where = "in the file " + g.file()
	}
	return Usagef("%s%s %s is %q: %w. Example: %s", EnvPrefix, name, where, value, cause, d.Example)
}

// WriteHelp lists the settings, with a command's own defaults where it has any.
func WriteHelp(w io.Writer, defaults Values) {
	fmt.Fprint(w, "\nSettings (a flag wins over its variable):\n")
	for _, s := range All() {
		fmt.Fprintf(w, "  -%s, %s%s\n        %s", s.Flag(), EnvPrefix, s.Name, s.Help)
		if value := cmp.Or(defaults[s.Name], s.Default); value != "" {
			fmt.Fprintf(w, " (default %s)", value)
		}
		fmt.Fprintln(w)
	}
}
