# Most targets call noxfile.py. Everything is installed into .venv and the user's cache directory.
PYTHON ?= python3
NOX = .venv/bin/nox

# The cluster targets need only kubectl, and the image targets need only a container tool.
CONTAINER_TOOL ?= docker
KUBECTL ?= kubectl
IMAGE = $(or $(IMG),tkm:0.2.0)
export IMG OVERLAY KUBECTL FORCE BASE_IMAGE BUILD_FLAGS

.DEFAULT_GOAL := help
.PHONY: help demo test-unit test test-slow test-pythons e2e bench chaos fuzz gpu-check serving-check generate lock build release docker-build docker-push install uninstall deploy undeploy build-installer

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' Makefile

demo: .venv/ready ## See one pod compile, and a pod on another node hit; KEEP=1 leaves the cluster running
	@$(NOX) -s demo -- $(if $(KEEP),--keep)

test-unit: .venv/ready ## Run the tests that need no server and no PyTorch, in about a minute
	@$(NOX) -s test-unit -- $(ARGS)

test: .venv/ready ## Run ruff, mypy, the import contracts and the tests; ARGS go to pytest
	@$(NOX) -s lint tests -- $(ARGS)

test-slow: .venv/ready ## Run the slowest tests, which make test leaves out
	@$(NOX) -s test-slow -- $(ARGS)

test-pythons: .venv/ready ## Run the library's tests on each other version of Python that it supports
	@$(NOX) -s test-pythons -- $(ARGS)

e2e: .venv/ready $(if $(ARGS),,test-slow) ## Run test-slow, then install on two real nodes and test there; needs root
	@$(NOX) -s e2e -- $(ARGS)

bench: .venv/ready ## Compare speed and memory with the alternatives; ARGS=--help lists the suites
	@$(NOX) -s bench -- $(ARGS)

chaos: .venv/ready ## Inject a thousand seeded faults; as root, also test full disks and overlay mounts
	@$(NOX) -s chaos -- $(ARGS)

fuzz: .venv/ready ## Give each parser 10,000 damaged inputs; ARGS=--hypothesis-seed=2 gives others
	@$(NOX) -s fuzz -- $(ARGS)

gpu-check: .venv/ready ## On a host with a GPU: run Triton and torch.compile from a delivered cache
	@$(NOX) -s gpu-check -- $(ARGS)

serving-check: .venv/ready ## Start an installed vLLM cold, warm, and on TKM's cache; ARGS=--help lists the options
	@$(NOX) -s serving-check -- $(ARGS)

generate: .venv/ready ## Rewrite the files that are derived from the source
	@$(NOX) -s generate

lock: .venv/ready ## Pin the Python dependencies; ARGS=--upgrade upgrades them
	@$(NOX) -s lock -- $(ARGS)

build: .venv/ready ## Build the wheel and the source archive into dist/
	@$(NOX) -s build

release: .venv/ready ## Build the wheel, the image IMG, the chart, the OLM bundle and install.yaml of VERSION
	@CONTAINER_TOOL='$(CONTAINER_TOOL)' $(NOX) -s release -- '$(VERSION)'

docker-build: ## Build the image IMG with CONTAINER_TOOL, on BASE_IMAGE if given
	$(CONTAINER_TOOL) build --tag $(IMAGE) --build-arg REVISION=$$(git rev-parse HEAD 2>/dev/null || echo unknown) \
		$(if $(BASE_IMAGE),--build-arg BASE_IMAGE=$(BASE_IMAGE)) $(BUILD_FLAGS) .

docker-push: ## Push the image IMG
	$(CONTAINER_TOOL) push $(IMAGE)

install: ## Install the CRDs into kubectl's cluster
	$(KUBECTL) apply -k manifests/crd

uninstall: ## Remove the CRDs, and with them every cache
	$(KUBECTL) delete --ignore-not-found -k manifests/crd

deploy: ## Install or upgrade all of TKM, with the image IMG and the kustomization OVERLAY
	@hack/deploy

undeploy: ## Remove all of TKM, unless pods still use its volumes
	@hack/undeploy

build-installer: ## Write dist/install.yaml, with the image IMG
	@mkdir -p dist && manifests=$$(hack/render) && printf '%s\n' "$$manifests" >dist/install.yaml

.venv/ready: requirements/dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "TKM needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -qq --no-deps -r requirements/dev.txt
	.venv/bin/pip install -qq --no-deps --no-build-isolation --editable .
	@touch $@
