# Each target does its own set-up. Those that run pods need root on Debian.
SHELL := /bin/bash
.SHELLFLAGS := -o pipefail -c
PYTHON ?= python3
TOOLS := build/tools/bin
AGENT := $(CURDIR)/build/agent/bin/kubelet-rs
VERSION = $(shell sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' Cargo.toml)
PACKAGED = $(CURDIR)/build/packages/kubelet-rs-$(VERSION)-linux-$(shell dpkg --print-architecture)/bin/kubelet-rs
SOURCES := pyproject.toml Cargo.toml Cargo.lock $(shell find python rust -type f -not -name '*.so' -not -name '*.pyc')

need = @command -v $(1) >/dev/null || { echo "make: $(2) is required, and $(1) is not on the PATH" >&2; exit 1; }
as-root = @[ "$$(id -u)" = 0 ] || { echo "make: this runs containers, so it needs root" >&2; exit 1; }
side-by-side = $(MAKE) --no-print-directory --jobs 2 --output-sync
# Cargo would otherwise look for make's job server.
unexport MAKEFLAGS MFLAGS
# With uv's hard links, an edit to an installed file would reach its cache, and from there every later install.
export UV_LINK_MODE := copy
export COVERAGE_DIRECTORY := $(CURDIR)/build/coverage
COVERED := COVERAGE_PROCESS_START=$(CURDIR)/pyproject.toml

.PHONY: demo test lint unit acceptance test-vm chaos test-extended conformance cluster bench generate wheel clean
.PHONY: conformance-wide packages test-packages short-swap lock test-nodes short-nodes
.PHONY: differential short-differential
.PHONY: cluster-tools lab-tools coverage older-containerd older-kubernetes takeover short-vm short-chaos

demo: $(AGENT)
	$(as-root)
	demo/run $(AGENT)

# Only the acceptance suite fills two cores, so the other steps go two at a time.
test: cluster-tools $(TOOLS)/maturin
	$(side-by-side) wheel lab-tools
	$(side-by-side) lint unit
	$(COVERED) tests/lab/suite $(CURDIR)/$(TOOLS)/kubelet-rs
	$(side-by-side) short-differential short-vm short-chaos short-swap short-nodes older-containerd older-kubernetes
	$(MAKE) --no-print-directory coverage

lint: $(AGENT)
	$(TOOLS)/ruff check
	$(TOOLS)/ruff format --check
	cargo fmt --check
	PYO3_PYTHON=$(CURDIR)/$(TOOLS)/python cargo clippy --quiet --all-targets -- -D warnings
	$(TOOLS)/mypy
	$(TOOLS)/python -m mypy.stubtest --mypy-config-file pyproject.toml kubelet_rs._native
	$(TOOLS)/lint-imports --no-logo

unit: $(AGENT)
	$(as-root)
	@which dbus-daemon ip >/dev/null || { apt-get -qq update && apt-get -qq install -y dbus-daemon iproute2 >/dev/null; }
	PYO3_PYTHON=$(CURDIR)/$(TOOLS)/python cargo test --quiet
	rm -rf $(COVERAGE_DIRECTORY)
	$(TOOLS)/coverage run -m pytest
	$(TOOLS)/coverage combine --quiet
	$(TOOLS)/coverage report --include '*/pods/*' --fail-under 90 --format total | sed 's|.*|pods/ without a lab: &%|'
	$(TOOLS)/pytest bench/test_hot_paths.py --benchmark-disable -k '100 and not 1000'

# Of the unit tests and, after `make test`, of the agent under the acceptance tests, with branches.
coverage:
	$(TOOLS)/coverage combine --quiet --append || true
	$(TOOLS)/coverage report --skip-covered --sort cover

acceptance: cluster-tools $(AGENT)
	tests/lab/suite $(AGENT)
	$(MAKE) --no-print-directory older-containerd

older-containerd: cluster-tools $(AGENT)
	for version in 1.6 1.7; do \
		LAB_CONTAINERD=$$version tests/lab/lab accept tests/acceptance/test_pods.py --kubelet $(AGENT) \
			-k 'running_pod_reports or policy_always_restarts or deletion_sends' || exit; done

older-kubernetes: cluster-tools $(AGENT)
	LAB_NAME=older-kubernetes LAB_KUBERNETES=1.34 tests/lab/lab accept tests/acceptance/test_{releases,takeover,pods}.py \
		--kubelet $(AGENT) -k 'new_node or swap_keeps or disturb_nothing or running_pod_reports or deletion_sends'

takeover: cluster-tools $(AGENT)
	for release in 1.34 1.35 1.36 1.37; do \
		LAB_KUBERNETES=$$release tests/lab/suite $(AGENT) tests/acceptance/test_takeover.py || exit; done

test-vm: cluster-tools $(AGENT)
	tests/vm/run $(AGENT)

short-vm: cluster-tools $(AGENT)
	tests/vm/run $(AGENT) -m short

chaos: cluster-tools $(AGENT)
	tests/chaos/run $(AGENT)

short-chaos: cluster-tools $(AGENT)
	tests/chaos/run $(AGENT) --seconds 60

test-nodes: cluster-tools $(AGENT)
	$(call need,go,Go)
	tests/nodes/run $(AGENT)

short-nodes: cluster-tools $(AGENT)
	tests/nodes/run $(AGENT) short

# SEEDS chooses other stories, and LAB_KUBERNETES another release.
SEEDS ?= 0-520
differential: cluster-tools $(AGENT)
	tests/differential/run $(AGENT) --seeds $(SEEDS)

short-differential: cluster-tools $(AGENT)
	tests/differential/run $(AGENT) --seeds 120-123,124-128,129-133,134,147 --shrink 0

test-extended: cluster-tools $(AGENT)
	$(call need,go,Go)
	for install in tests/tools/install tests/tools/*/install; do $$install || exit; done
	tests/lab/suite $(AGENT) tests/extended/test_*.py

conformance: cluster-tools $(AGENT)
	tests/conformance/compare $(AGENT)

conformance-wide: cluster-tools $(AGENT)
	status=0; for suite in $$($(PYTHON) -B tests/conformance/suites.py); do \
		CONFORMANCE_SUITE=$$suite LAB_NAME=$$suite tests/conformance/compare $(AGENT) || status=1; done; exit $$status

cluster: cluster-tools $(AGENT)
	tests/cluster/run $(AGENT)

# Those that time the event loop from inside need the wheel, since a package ignores PYTHONPATH.
bench: cluster-tools $(AGENT) packages
	$(TOOLS)/uv pip install --quiet --python $(TOOLS)/python --group plot
	mkdir -p build/bench
	$(TOOLS)/pytest bench/test_hot_paths.py
	-bench/compare $(PACKAGED)
	-bench/compare $(PACKAGED) --pods 750 --rounds 9
	-bench/compare $(PACKAGED) mixed
	bench/run loads --kubelet $(PACKAGED) --kubelet kubelet >build/bench/loads.jsonl
	bench/run loads --kubelet $(PACKAGED) --scale 0.1 >>build/bench/loads.jsonl
	bench/run loads --kubelet $(AGENT) --neighbour >>build/bench/loads.jsonl
	-bench/loads/verdict.py build/bench/loads.jsonl
	bench/run turns --kubelet $(PACKAGED) --kubelet kubelet
	bench/run crowds --kubelet $(PACKAGED)
	bench/run crowds --kubelet kubelet
	bench/run bursts --kubelet $(AGENT)
	-bench/run churn --kubelet $(PACKAGED)
	-bench/run soak --kubelet $(PACKAGED)
	bench/run grow --kubelet $(PACKAGED) | tee build/bench/kubelet-rs.jsonl
	bench/run grow --kubelet kubelet | tee build/bench/go.jsonl
	$(TOOLS)/python bench/scale/plot.py build/bench/go.jsonl build/bench/kubelet-rs.jsonl build/bench/scale.svg

.PHONY: fuzz
FUZZ_SECONDS ?= 600
fuzz: $(TOOLS)/maturin
	tests/fuzz/run $(FUZZ_SECONDS) $(FUZZ_TARGETS)

generate: $(TOOLS)/maturin
	$(call need,go,Go)
	PYTHONPATH=python $(TOOLS)/python -m tools.generate

wheel: $(AGENT)

packages: $(TOOLS)/maturin
	$(call need,micromamba,micromamba)
	@which rpmbuild >/dev/null || { apt-get -qq update && apt-get -qq install -y --no-install-recommends rpm >/dev/null; }
	$(TOOLS)/uv pip install --quiet --python $(TOOLS)/python --group packages
	$(TOOLS)/python -m tools.package

test-packages: cluster-tools packages
	tests/packages/run

short-swap: lab-tools $(AGENT)
	LAB_NAME=swap tests/lab/lab accept -c tests/packages/pytest.ini tests/packages/test_swap.py --kubelet $(AGENT) -m short -k kubeadm

lock: $(TOOLS)/maturin
	$(TOOLS)/uv pip compile --quiet --upgrade pyproject.toml --python-version 3.13 --python-platform x86_64-manylinux_2_28 \
		--only-binary :all: --generate-hashes --no-header --no-annotate --output-file packaging/locks/requirements.txt

cluster-tools:
	$(call need,micromamba,micromamba)
	$(as-root)

lab-tools: cluster-tools
	$(call need,go,Go)
	tests/lab/lab setup
	tests/lab/vm --setup

$(TOOLS)/maturin: pyproject.toml
	$(call need,$(PYTHON),Python 3.11 or later)
	$(call need,cargo,Rust)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "make: Python 3.11 or later is required")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { apt-get -qq update && apt-get -qq install -y python3-venv; }
	$(PYTHON) -m venv build/tools
	$(TOOLS)/pip install --quiet --disable-pip-version-check uv
	$(TOOLS)/uv pip install --quiet --python $(TOOLS)/python --compile-bytecode -r pyproject.toml --group dev
	@touch $@

# The wheel, installed once beside the tools and once alone, as an operator would have it.
$(AGENT): $(TOOLS)/maturin $(SOURCES)
	rm -f dist/*.whl
	$(TOOLS)/maturin build --quiet --release --interpreter $(TOOLS)/python --out dist
	$(TOOLS)/uv pip install --quiet --python $(TOOLS)/python --reinstall-package kubelet-rs --compile-bytecode dist/*.whl
	$(TOOLS)/uv venv --quiet --clear --python $(TOOLS)/python build/agent
	$(TOOLS)/uv pip install --quiet --python build/agent --compile-bytecode dist/*.whl

clean:
	rm -rf build dist target
