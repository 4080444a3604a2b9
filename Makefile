# Each target installs what it needs into .venv. Only Python 3.11+ and make must be there already.
PYTHON ?= python3
PORT ?= 3000

BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt
PYTEST := $(BIN)/pytest $(ARGS)
NEEDS_PROGRAMS := browser or services or model or cluster
QUICK := -n 2 -m "not (slow or $(NEEDS_PROGRAMS))"

export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$(PATH)
export DAGSTER_DISABLE_TELEMETRY := 1
export DO_NOT_TRACK := 1

.PHONY: help demo dev check test lowest-test lint slow-test browser-test services-test model-test \
	cluster-test bench constraints clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' Makefile

demo dev check: export DAGSTER_HOME := $(CURDIR)/.demo/dagster
demo dev check: export LAZY_DAGSTER_HOME := $(CURDIR)/.demo/registry

demo: .venv/.demo .demo/dagster/dagster.yaml ## Backfill a month of exchange rates through Dagster
	$(BIN)/python -m definitions.demo

dev: .venv/.demo .demo/dagster/dagster.yaml ## Serve the Dagster UI on the demo's data (PORT=3000)
	@test -d .demo/registry || $(BIN)/python -m definitions.demo
	$(BIN)/dg dev --workspace workspace.yaml --host 127.0.0.1 --port $(PORT)

check: .venv/.demo ## Check the data that `make demo` left, as a project's CI would
	$(BIN)/lazy-dagster check fx risk --dbt --from 2015-01-01 --to 2015-01-31 \
	  --junit .demo/checks.xml --markdown .demo/checks.md
	$(BIN)/lazy-dagster check settlement --from 2015-01-14 --to 2015-01-16 --allow-warnings

test: .venv/.dev ## Run the quick tests (ARGS goes to pytest)
	$(PYTEST) $(QUICK)

# The hashes in tests/upgrade were recorded under the pinned pandas, whose types have other names.
lowest-test: export PATH := $(CURDIR)/.venv-lowest/bin:$(PATH)
lowest-test: .venv-lowest/.installed ## Run the quick tests on the lowest versions that we allow
	.venv-lowest/bin/pytest $(ARGS) $(QUICK) --ignore tests/upgrade

lint: .venv/.dev ## Check style, types and the order of the layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

slow-test: .venv/.dev ## Run crash sweeps, large data, installs and the examples in docs/
	$(PYTEST) -n 2 -m "slow and not ($(NEEDS_PROGRAMS))"

browser-test: .venv/.dev ## Drive the real UI (needs chromium)
	$(PYTEST) -m browser

services-test: .venv/.dev ## Use a real mail server (needs dovecot)
	$(PYTEST) -m services

model-test: .venv/.local ## Use a small local model (needs llama-server; downloads the model)
	$(PYTEST) -m model

cluster-test: .venv/.dev ## Use several workers (needs PostgreSQL, redis-server and weed)
	$(PYTEST) -n 2 -m cluster

bench: .venv/.dev ## Run the benchmarks (ARGS=--quick for a short run)
	$(BIN)/python -m benchmarks $(ARGS)

constraints: | $(BIN)/uv ## Pin the versions that .venv holds in constraints.txt
	$(BIN)/uv pip freeze --quiet --python $(BIN)/python --exclude-editable > .venv/frozen.txt
	{ echo '# The versions that development and CI use. `make constraints` writes this file.'; \
	  sed -nE 's/^([A-Za-z0-9_.-]+==[^+]+).*/\1/p' .venv/frozen.txt; } > constraints.txt

clean: ## Remove the environments, .tools, the demo's data and caches
	rm -rf .venv .venv-lowest .tools .demo .hypothesis .*_cache build dist dbt_project/target dbt_project/logs
	find . -name __pycache__ -prune -exec rm -rf {} +

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt uv

# A stamp for each extra that is installed.
.venv/.demo .venv/.dev: .venv/.%: pyproject.toml constraints.txt | $(BIN)/uv
	@echo "Installing lazy-dagster[$*] into .venv"
	@$(INSTALL) -e ".[$*]"
	@touch $@

# pip honours a machine's own choice of torch build, such as one without CUDA; uv does not.
.venv/.local: .venv/.dev
	$(BIN)/python -m pip install --quiet -c constraints.txt torch==2.13.0
	$(INSTALL) -e ".[local]" gguf
	@touch $@

# Our own dependencies are as old as pyproject.toml allows. What only the tests need stays pinned.
.venv-lowest/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt uv
	$(@D)/bin/uv pip install --quiet --python $(@D)/bin/python --compile-bytecode \
	  --resolution lowest-direct -e ".[agents,dbt,encryption,mcp,otel,polars,postgres,s3]" \
	  $$(grep -E '^(currencyconverter|griffelib|hypothesis|import-linter|pandera|playwright|pytest)' constraints.txt)
	@touch $@

.demo/dagster/dagster.yaml: definitions/dagster.yaml
	@mkdir -p $(@D)
	@cp $< $@
