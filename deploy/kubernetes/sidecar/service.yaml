# A number, because some versions do not find a named port in a native sidecar.
- op: add
  path: /spec/ports/0/targetPort
  value: 8090
