ARG GO_IMAGE=golang:1.26

# Go cross-compiles, so no platform needs emulation.
FROM --platform=$BUILDPLATFORM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN ["/usr/local/go/bin/go", "mod", "download"]
COPY . .
ARG TARGETARCH
ARG VERSION=devel
ARG GOFLAGS=
# The version goes through GOFLAGS so that the builder needs no shell.
ENV CGO_ENABLED=0 GOOS=linux GOARCH=${TARGETARCH} GOFLAGS="${GOFLAGS} '-ldflags=-s -w -X main.version=${VERSION}'"
RUN ["/usr/local/go/bin/go", "build", "-trimpath", "-o", "/tpsproxy", "./cmd/tpsproxy"]

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /tpsproxy /tpsproxy
USER 65532:65532
ENV TPSPROXY_LISTEN=:8090 TPSPROXY_ADMIN_LISTEN=:8091
EXPOSE 8090 8091
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s CMD ["/tpsproxy", "healthcheck"]
ENTRYPOINT ["/tpsproxy"]
