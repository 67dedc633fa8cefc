package config

import (
	"cmp"
	"maps"
	"strings"

	"github.com/caarlos0/env/v11"
)

// A Source is where a value came from.
type Source string

// The sources, from the weakest to the strongest.
const (
	FromDefault     Source = "default"
	FromEnvironment Source = "environment"
	FromFile        Source = "file"
	FromFlag        Source = "flag"
)

// Given is the text of the settings that were set, and where each came from.
type Given struct {
	Values  Values
	sources map[string]Source // without the defaults
	unknown []Unknown
}

// Gather takes each setting from its flag, or else the file that ENV_FILE names, or
// else the environment, or else a command's own defaults.
func Gather(flags Values, environ []string, defaults Values) (*Given, error) {
	g := &Given{Values: Values{}, sources: map[string]Source{}}
	maps.Copy(g.Values, defaults)
	g.addVariables(env.ToMap(environ), FromEnvironment, defaults)
	g.addFlags(flags)
	if path := g.Values["ENV_FILE"]; path != "" {
		variables, err := readEnvFile(path)
		if err != nil {
			return nil, g.invalid("ENV_FILE", err)
		}
		// The file may name itself, for systemd to read too. It cannot lead to another.
		delete(variables, EnvPrefix+"ENV_FILE")
		g.addVariables(variables, FromFile, defaults)
		g.addFlags(flags)
	}
	return g, nil
}

// addVariables lets an empty value put the default back.
func (g *Given) addVariables(variables map[string]string, source Source, defaults Values) {
	g.unknown = append(g.unknown, findUnknown(variables, source)...)
	for variable, value := range variables {
		switch name, ok := strings.CutPrefix(variable, EnvPrefix); {
		case !ok:
		case Trim(value) == "":
			g.Values[name] = defaults[name]
			delete(g.sources, name)
		default:
			g.Values[name], g.sources[name] = Trim(value), source
		}
	}
}

func (g *Given) addFlags(flags Values) {
	for name, value := range flags {
		g.Values[name], g.sources[name] = value, FromFlag
	}
}

// file returns the path of the file of settings.
func (g *Given) file() string { return strings.TrimPrefix(g.Values["ENV_FILE"], "-") }

// A Shown is a setting as it may be printed or logged.
type Shown struct {
	Name, Value string
	Source      Source
}

// InForce returns every setting, with its secret hidden if it has one.
func (s *Settings) InForce() (all []Shown) {
	for _, d := range All() {
		value := cmp.Or(s.given.Values[d.Name], d.Default)
		switch {
		case d.isSecret && value != "":
			value = "(hidden)"
		case d.Name == "UPSTREAM":
			value = s.Upstream.String()
		}
		all = append(all, Shown{d.Name, value, cmp.Or(s.given.sources[d.Name], FromDefault)})
	}
	return all
}

// Unknown returns the variables that have the prefix and mean nothing.
func (s *Settings) Unknown() []Unknown { return s.given.unknown }
