# vLLM on NVIDIA GPUs: docker compose -f compose.yaml -f vllm.yaml up --build
services:
  tpsproxy:
    command: !reset null
    environment:
      TPSPROXY_UPSTREAM: vllm=http://engine:8000
      # vLLM counts a stream's tokens only when asked.
      TPSPROXY_ASK_USAGE: "true"
      TPSPROXY_TARGET_TPS: ${TPSPROXY_TARGET_TPS:-}
      TPSPROXY_TARGET_TTFT: ${TPSPROXY_TARGET_TTFT:-}
      TPSPROXY_CAPACITY_TPS: ${TPSPROXY_CAPACITY_TPS:-}
    # So that the proxy drains before the engine is stopped.
    depends_on: [engine]

  engine:
    image: vllm/vllm-openai:v0.29.0
    command:
      - ${MODEL:-Qwen/Qwen2.5-0.5B-Instruct}
      - --port=8000
      # Reports cached tokens, without which cache hits inflate prompt speed.
      - --enable-prompt-tokens-details
    environment:
      - HF_TOKEN
    shm_size: 8gb
    volumes:
      - vllm-models:/root/.cache/huggingface
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
    restart: unless-stopped

  prometheus:
    volumes:
      - ./targets/engine.yml:/etc/prometheus/engine.yml:ro

volumes:
  vllm-models:
