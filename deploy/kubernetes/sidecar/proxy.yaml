apiVersion: apps/v1
kind: Deployment
metadata:
  name: chosen-by-label
spec:
  template:
    metadata:
      labels:
        tpsproxy/sidecar: "true"
    spec:
      # A Service named vllm would inject a VLLM_PORT that vLLM cannot parse.
      enableServiceLinks: false
      # More than the engine's 15 + 300 s and then the proxy's 15 + 30 s.
      terminationGracePeriodSeconds: 375
      initContainers:
        - name: tpsproxy
          image: tpsproxy
          # A native sidecar: it starts before the engine and is signalled only
          # after the engine has exited, so it outlasts every stream.
          restartPolicy: Always
          env:
            - {name: TPSPROXY_UPSTREAM, value: "vllm=http://127.0.0.1:8000"}
            - {name: TPSPROXY_ASK_USAGE, value: "true"}
            # Time for one more scrape, and for clients to read what is left.
            - {name: TPSPROXY_SHUTDOWN_DELAY, value: 15s}
            - {name: TPSPROXY_DRAIN_TIMEOUT, value: 30s}
            - {name: GOMEMLIMIT, value: 400MiB}
          ports:
            - {name: tpsproxy, containerPort: 8090}
            - {name: tpsproxy-admin, containerPort: 8091}
          # None of these asks the engine, which waits for the first to pass.
          startupProbe:
            httpGet: {path: /healthz, port: 8091}
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: 8091}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: 8091}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # No CPU limit: throttling would delay tokens and skew their times.
          resources:
            requests: {cpu: 250m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
