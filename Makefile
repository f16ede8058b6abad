# Needs only Python 3.11 or newer. Everything is installed under .tools/ and .venv/.
PYTHON ?= python3
# More than a small machine has cores, since many tests wait for a process or a lease.
WORKERS ?= 4

# Tests start many processes, and none should compile what another has.
unexport PYTHONDONTWRITEBYTECODE

UV := .tools/bin/uv
BIN := .venv/bin
INSTALLED := .venv/.installed
LOWEST := .tools/lowest
CLUSTER := .tools/cluster
IMAGE_SOURCES := deploy/Dockerfile pyproject.toml uv.lock tests/cluster/images.py \
	$(shell find sweeper jobs -type f -not -name '*.pyc')

.PHONY: help install demo test lowest chaos cluster-test bench lint format generate

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

install: $(INSTALLED) ## Install the locked dependencies and the sweeper into .venv

demo: install ## Build a sample platform in ./sweeper-demo and sweep it
	$(BIN)/sweeper demo

test: install ## Run the quick tests; ARGS goes to pytest instead of --quick, and ARGS=--full runs all
	$(BIN)/pytest -n $(WORKERS) --dist loadgroup $(or $(ARGS),--quick)

lowest: $(LOWEST)/.installed ## Run the quick tests on the lowest versions that pyproject.toml allows
	$(LOWEST)/bin/pytest -n $(WORKERS) --dist loadgroup $(or $(ARGS),--quick)

bench: install ## Measure speed beside baselines; ARGS as in ARGS="retention --scale 0.1"
	$(UV) sync --locked --quiet --inexact --group bench --python $(PYTHON)
	$(BIN)/python -m tests.benchmarks $(ARGS)

chaos: install ## Run the long form of the fault suite; SEED=N repeats a run's choices
	@seed=$${SEED:-$$(date +%s)}; echo "seed $$seed"; CHAOS=long SEED=$$seed \
	$(BIN)/pytest -n $(WORKERS) --dist worksteal --full -raP tests/chaos $(ARGS)

cluster-test: install $(CLUSTER)/programs/.installed $(CLUSTER)/images/.built ## Run the chart under a real kubelet; needs Debian, micromamba and root
	tests/cluster/isolate.sh $(BIN)/python -m pytest --confcutdir=tests/cluster --timeout=600 \
		-p no:cacheprovider -p no:hypothesispytest tests/cluster $(ARGS)

lint: install ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install ## Fix what ruff can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

generate: install ## Rebuild the config's schema, the dashboards, the alerts and the plain manifests; needs helm
	$(BIN)/sweeper schema > examples/sweeper.schema.json
	$(BIN)/python -m grafana.build
	PATH="$$PATH:.tools/servers/bin" $(BIN)/python -m deploy.generate

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.13,<0.14'

$(INSTALLED): pyproject.toml uv.lock | $(UV)
	$(UV) sync --locked --quiet --python $(PYTHON) $(SYNC_FLAGS)
	@touch $@

# The pins override what the test tools ask for, some of which would raise them.
$(LOWEST)/.installed: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(LOWEST)
	$(UV) pip compile --quiet --python $(LOWEST) --resolution lowest-direct --no-deps \
		--no-strip-extras --all-extras pyproject.toml --output-file $(LOWEST)/pins.txt
	$(UV) pip install --quiet --python $(LOWEST) --no-compile-bytecode \
		--overrides $(LOWEST)/pins.txt --editable '.[parquet,kafka,nats]' --group dev
	@touch $@

$(CLUSTER)/programs/.installed: tests/cluster/install.sh
	$< $(@D)
	@touch $@

$(CLUSTER)/images/.built: $(IMAGE_SOURCES) | $(INSTALLED) $(CLUSTER)/programs/.installed
	rm -rf $(@D) && mkdir $(@D)
	$(BIN)/python -m tests.cluster.images $(@D)
	@touch $@
