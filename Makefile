# Every target makes its own virtual environment. All that is needed is Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Packages are installed without bytecode, so that only the modules in use are compiled. Those must be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint broker chaos bench

demo: $(VENV)/.run  ## A simulated fleet, its incidents and the status page
	$(BIN)/mahalo demo $(ARGS)

test: $(VENV)/.dev  ## All tests; those whose server is not installed are skipped
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

broker: $(VENV)/.dev  ## Apache Kafka on 127.0.0.1:9092; needs Java 17 and Maven
	$(BIN)/python -m tests.servers.kafka

chaos: $(VENV)/.dev  ## At least 100 faults on one broker, then killed and frozen brokers among three
	MAHALO_CHAOS_FAULTS=100 $(BIN)/python -m pytest tests/integration/test_chaos.py tests/integration/test_long.py \
		tests/service/test_journal.py -s --timeout=0 $(ARGS)

bench: $(VENV)/.bench  ## Mahalo and its peers, side by side
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Mahalo needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.dev: EXTRAS = [dev]
$(VENV)/.bench: EXTRAS = [dev,bench]
$(VENV)/.run $(VENV)/.dev $(VENV)/.bench: pyproject.toml | $(BIN)/pip
	@echo "Installing into $(VENV); the first time takes a minute or two."
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.$(EXTRAS)'
	@touch $@
