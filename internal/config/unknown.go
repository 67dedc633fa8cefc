package config

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// APIKey names the sweep's variable. It is not a setting, since a flag would show it to every user of the machine.
const APIKey = "API_KEY"

// An Unknown is a variable that is probably a mistake. Its value is not kept, as it may be a secret.
type Unknown struct {
	Variable string
	Source   Source
	// Nearest is the real variable that is spelt most like it.
	Nearest string
}

// injected matches the NAME=value that Kubernetes sets for a Service.
var injected = regexp.MustCompile(`^\w+_(PORT=(tcp|udp|sctp)://|(PORT_\d+_(TCP|UDP|SCTP)\w*|SERVICE_HOST|SERVICE_PORT\w*)=)`)

// isOurs ignores case, so that a name in the wrong case is reported.
func isOurs(variable string) bool { return strings.HasPrefix(strings.ToUpper(variable), EnvPrefix) }

func findUnknown(variables map[string]string, source Source) (unknown []Unknown) {
	var known []string
	for _, s := range append(All(), Setting{Name: APIKey}) {
		known = append(known, EnvPrefix+s.Name)
	}
	for _, variable := range slices.Sorted(maps.Keys(variables)) {
		if !isOurs(variable) || slices.Contains(known, variable) || injected.MatchString(variable+"="+variables[variable]) {
			continue
		}
		distance := func(name string) int { return levenshtein.ComputeDistance(name, strings.ToUpper(variable)) }
		nearest := slices.MinFunc(known, func(a, b string) int { return distance(a) - distance(b) })
		unknown = append(unknown, Unknown{variable, source, nearest})
	}
	return unknown
}
