// Command dashboard writes the generated files under deploy: the Grafana
// dashboard, and the PrometheusRule that wraps the rules file.
package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

// outputs are the generated files, by their path from the top of the repository.
var outputs = map[string]func() ([]byte, error){
	"deploy/grafana/dashboards/tpsproxy.json":          dashboardJSON,
	"deploy/kubernetes/monitoring/prometheusrule.yaml": prometheusRule,
}

func main() {
	for path, generate := range outputs {
		text, err := generate()
		if err == nil {
			err = os.WriteFile(filepath.Join(rig.Root(), path), text, 0o644)
		}
		if err != nil {
			fmt.Fprintf(os.Stderr, "generating %s: %v\n", path, err)
			os.Exit(1)
		}
	}
}
