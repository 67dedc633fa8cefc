package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"github.com/tpsproxy/tpsproxy/e2e/internal/rig"
)

const ruleHead = `# Generated from deploy/prometheus/rules.yml by "go run ./dashboard" in e2e. DO NOT EDIT.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tpsproxy
spec:
  groups:
`

// prometheusRule indents the rules file as text, which keeps its comments.
func prometheusRule() ([]byte, error) {
	rules, err := os.ReadFile(filepath.Join(rig.Root(), "deploy/prometheus/rules.yml"))
	if err != nil {
		return nil, err
	}
	_, groups, found := bytes.Cut(rules, []byte("\ngroups:\n"))
	if !found {
		return nil, errors.New(`the rules file has no line "groups:"`)
	}
	object := []byte(ruleHead)
	for line := range bytes.Lines(groups) {
		if len(line) > 1 {
			object = append(object, "  "...)
		}
		object = append(object, line...)
	}
	return object, nil
}
