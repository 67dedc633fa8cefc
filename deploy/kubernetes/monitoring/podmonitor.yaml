apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tpsproxy
spec:
  namespaceSelector:
    any: true
  selector:
    matchLabels:
      tpsproxy/sidecar: "true"
  podMetricsEndpoints:
    - port: tpsproxy-admin
      interval: 15s
      relabelings:
        # Alerts name the pod, as the records do.
        - sourceLabels: [__meta_kubernetes_pod_name]
          targetLabel: instance
        # Each namespace is a fleet of its own.
        - sourceLabels: [__meta_kubernetes_namespace]
          targetLabel: job
          replacement: $1/tpsproxy
