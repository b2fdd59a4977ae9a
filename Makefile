# A thin front for noxfile.py. Everything is installed into .venv and the user's cache directory.
PYTHON ?= python3
NOX = .venv/bin/nox

.DEFAULT_GOAL := help
.PHONY: help demo test generate lock

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' Makefile

demo: .venv/ready ## Take a Triton cache the whole way; KEEP=1 leaves the cluster up
	@$(NOX) -s demo -- $(if $(KEEP),--keep)

test: .venv/ready ## Run ruff, mypy, the import contracts and the tests; ARGS go to pytest
	@$(NOX) -s lint tests -- $(ARGS)

generate: .venv/ready ## Rewrite the files that are derived from the source
	@$(NOX) -s generate

lock: .venv/ready ## Pin the Python dependencies; ARGS=--upgrade moves them
	@$(NOX) -s lock -- $(ARGS)

.venv/ready: requirements/dev.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "TKM needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -qq --no-deps -r requirements/dev.txt
	.venv/bin/pip install -qq --no-deps --no-build-isolation --editable .
	@touch $@
