# vLLM must be the first container, with its flags in args.

# Keeps serving until the pod has left the Service's endpoints.
- op: add
  path: /spec/template/spec/containers/0/lifecycle
  value:
    preStop:
      sleep: {seconds: 15}
# Without this vLLM aborts running requests on SIGTERM, whatever the proxy does.
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --shutdown-timeout=300
# Reports cached tokens, without which cache hits inflate prompt speed.
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --enable-prompt-tokens-details
