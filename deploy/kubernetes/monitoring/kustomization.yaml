# Needs the Prometheus Operator. Include it once for each Prometheus: the
# PodMonitor finds sidecars in every namespace.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - podmonitor.yaml
  - prometheusrule.yaml
