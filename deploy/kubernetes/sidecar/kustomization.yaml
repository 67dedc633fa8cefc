# Puts tpsproxy in front of vLLM in each Deployment and Service that has the
# label tpsproxy/sidecar=true. Needs Kubernetes 1.30 or later.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: proxy.yaml
    target: {kind: Deployment, labelSelector: tpsproxy/sidecar=true}
  - path: engine.yaml
    target: {kind: Deployment, labelSelector: tpsproxy/sidecar=true}
  - path: service.yaml
    target: {kind: Service, labelSelector: tpsproxy/sidecar=true}
