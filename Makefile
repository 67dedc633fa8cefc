export TPSPROXY_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tpsproxy-tools
LINT = $(TPSPROXY_TOOLS)/lint/bin/golangci-lint run
PYLINT = $(TPSPROXY_TOOLS)/pylint/bin
APIDIFF = $(TPSPROXY_TOOLS)/apidiff
MODULE = github.com/tpsproxy/tpsproxy
FUZZTIME ?= 2m

.PHONY: build cross test race lint api release e2e soak fuzz accuracy bench generate

# Collecting garbage less often halves the linter's time, and takes a tenth off the compiler's.
cross lint api: export GOGC = 400
cross lint api: export GOMEMLIMIT = 3GiB

build:
	CGO_ENABLED=0 go build -trimpath ./cmd/tpsproxy

# The systems that the tests do not run on. Nothing is kept, so nothing is optimized, which halves the time.
cross:
	for target in linux/arm64 darwin/arm64 windows/amd64; do \
		CGO_ENABLED=0 GOOS=$${target%/*} GOARCH=$${target#*/} go build -trimpath -gcflags='all=-N -l -dwarf=false' ./... || exit; done

test:
	go test ./...

# -short leaves out the long replays, which have nothing to race with. "make lint" vets.
race:
	go test -race -short -vet=off ./...

lint:
	.ci/tools lint
	go vet ./... && $(LINT)
	cd e2e && go vet ./... && $(LINT)
	$(PYLINT)/ruff check --no-cache e2e && $(PYLINT)/ruff format --no-cache --check e2e
	$(PYLINT)/mypy --strict --cache-dir=/dev/null --python-executable=$(TPSPROXY_TOOLS)/vllm/bin/python e2e

# apidiff exits 0 even when it finds a break, so any output is the failure.
api:
	go -C e2e build -o $(APIDIFF) golang.org/x/exp/cmd/apidiff
	breaks=$$($(APIDIFF) -m -incompatible .ci/released-api $(MODULE)) && echo "$$breaks" && test -z "$$breaks"

# Makes today's exported Go API and public names the ones that must stay.
release: api
	go test ./cmd/tpsproxy -run=TestReleasedNamesStay -release
	GOFLAGS=-trimpath $(APIDIFF) -m -w .ci/released-api $(MODULE)

# One package at a time, so that engines do not compete for the CPU.
e2e:
	.ci/tools e2e
	go -C e2e test -count=1 -p=1 -timeout=40m ./...

soak:
	go -C e2e test -count=1 -v -timeout=60m ./soak -requests=1000000 -clients=2000 -upgrades=20

fuzz:
	for package in $$(go list ./...); do for target in $$(go test -list=^Fuzz $$package | grep ^Fuzz); do \
		go test -run=^$$ -fuzz=^$$target$$ -fuzztime=$(FUZZTIME) -fuzzminimizetime=1s $$package || exit; done; done

accuracy:
	.ci/tools e2e
	go -C e2e test -run=^$$ -bench=. -benchtime=1x -timeout=90m ./accuracy
	go test -count=1 -v -run=ReplicaCountAtManyScales ./internal/loadtest/sweep -replica-seeds=5

bench: build
	.ci/tools bench
	PATH="$$PATH:/usr/sbin" go -C e2e run ./yardstick -tpsproxy "$(CURDIR)/tpsproxy" $(BENCHFLAGS)
	go test -run=^$$ -bench=. -count=5 ./meter/prom

# The Grafana dashboard and the PrometheusRule.
generate:
	go -C e2e run ./dashboard
