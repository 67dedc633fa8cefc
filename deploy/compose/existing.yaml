# An engine that is already running:
#   TPSPROXY_UPSTREAM=http://host.docker.internal:8000 docker compose -f compose.yaml -f existing.yaml up --build
services:
  tpsproxy:
    command: !reset null
    environment:
      TPSPROXY_UPSTREAM: ${TPSPROXY_UPSTREAM:?set it to the URL of the engine}
      TPSPROXY_ASK_USAGE: ${TPSPROXY_ASK_USAGE:-}
      TPSPROXY_TARGET_TPS: ${TPSPROXY_TARGET_TPS:-}
      TPSPROXY_TARGET_TTFT: ${TPSPROXY_TARGET_TTFT:-}
      TPSPROXY_CAPACITY_TPS: ${TPSPROXY_CAPACITY_TPS:-}
    extra_hosts: ["host.docker.internal:host-gateway"]
