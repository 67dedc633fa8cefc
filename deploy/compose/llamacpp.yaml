# llama.cpp on the CPU:
#   MODEL_FILE=/path/to/model.gguf docker compose -f compose.yaml -f llamacpp.yaml up --build
services:
  tpsproxy:
    command: !reset null
    environment:
      TPSPROXY_UPSTREAM: llamacpp=http://engine:8000
      TPSPROXY_TARGET_TPS: ${TPSPROXY_TARGET_TPS:-}
      TPSPROXY_TARGET_TTFT: ${TPSPROXY_TARGET_TTFT:-}
      TPSPROXY_CAPACITY_TPS: ${TPSPROXY_CAPACITY_TPS:-}
    # So that the proxy drains before the engine is stopped.
    depends_on: [engine]

  engine:
    image: ghcr.io/ggml-org/llama.cpp:server
    command: [--model, /model.gguf, --alias, "${MODEL:-local}", --host, 0.0.0.0, --port, "8000", --metrics]
    # The image's own check asks port 8080.
    healthcheck:
      test: [CMD, curl, -f, "http://127.0.0.1:8000/health"]
    volumes:
      - type: bind
        source: ${MODEL_FILE:?set it to the path of a GGUF file}
        target: /model.gguf
        read_only: true
    restart: unless-stopped

  prometheus:
    volumes:
      - ./targets/engine.yml:/etc/prometheus/engine.yml:ro
