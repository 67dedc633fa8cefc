# A plain vLLM. The two tpsproxy/sidecar labels are all that it needs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
  labels:
    tpsproxy/sidecar: "true"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: vllm
  template:
    metadata:
      labels:
        app.kubernetes.io/name: vllm
    spec:
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.29.0
          args: [Qwen/Qwen2.5-0.5B-Instruct, --port=8000]
          ports:
            - {name: vllm, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: 8000}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 8Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
  labels:
    tpsproxy/sidecar: "true"
spec:
  selector:
    app.kubernetes.io/name: vllm
  ports:
    - {name: http, port: 8000, targetPort: 8000}
