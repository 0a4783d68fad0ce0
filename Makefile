PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
SOURCE := agent cli controller informers metrics queue sandbox
# mypy and import-linter need the folders under a real `shunter/`; a tree of links gives them one.
TREE := $(VENV)/tree

export PATH := $(CURDIR)/$(BIN):$(PATH)
# Many container images set this. The tests start hundreds of processes, and each would then compile our source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help install demo test lint format e2e conformance chaos upgrade browser interop bench generate clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

install: $(VENV)/installed ## Make .venv, with the shunter command in .venv/bin

demo: install ## Train on a local control plane, kill a rank, and see the job recover
	@$(BIN)/python examples/demo.py

test: $(VENV)/torch-installed ## Run the tests that need no root
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: install ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd $(TREE) && mypy --config-file $(CURDIR)/pyproject.toml --package shunter
	$(BIN)/lint-imports

format: install ## Format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

e2e: $(VENV)/torch-installed ## Test the image and the chart on real nodes (root, or name a cluster)
	$(BIN)/pytest tests/e2e $(ARGS)

conformance: $(VENV)/torch-installed ## Run the real frameworks and SDKs on real nodes (root)
	$(BIN)/pytest tests/conformance $(ARGS)

chaos: install ## Inject faults between the operator and a real API server
	$(BIN)/pytest tests/chaos $(ARGS)

upgrade: install ## Upgrade from each release and roll back (needs the git history)
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/upgrade $(ARGS)

browser: $(VENV)/browser-installed ## Test the pages of shunter ui in Chromium
	$(BIN)/pytest tests/browser $(ARGS)

interop: $(VENV)/torch-installed ## Run beside the real Kueue (give its folder, or name a cluster)
	$(BIN)/pytest tests/interop $(ARGS)

bench: $(VENV)/torch-installed ## Measure start-up, scale and recovery (the last needs root)
	$(BIN)/python -m benchmarks $(ARGS)

generate: install ## Rewrite the chart's CRDs and the table of flags
	$(BIN)/python scripts/generate_chart_crds.py
	$(BIN)/python scripts/generate_flag_table.py

clean: ## Remove .venv
	rm -rf $(VENV)

$(VENV)/installed: pyproject.toml requirements/dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --requirement requirements/dev.txt
	$(BIN)/python scripts/link_source.py $(TREE) $(SOURCE)
	@touch $@

$(VENV)/torch-installed: requirements/torch.txt | $(VENV)/installed
	$(BIN)/pip install --requirement requirements/torch.txt
	@touch $@

$(VENV)/browser-installed: requirements/browser.txt | $(VENV)/installed
	$(BIN)/pip install --quiet --requirement requirements/browser.txt
	@touch $@
