apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - vllm.yaml
components:
  - ../sidecar
  - ../monitoring
images:
  # Where you pushed the image.
  - name: tpsproxy
    newName: registry.example/tpsproxy
    newTag: "1"
