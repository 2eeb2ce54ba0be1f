PYTHON ?= python3
BIN := .venv/bin
# Each worker gets a run of neighbouring tests, so few modules set up their fixtures twice, and an idle one takes over work.
PARALLEL := --numprocesses logical --maxprocesses 4 --dist worksteal

.PHONY: install demo test quick gpu lint

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/medanno demo

test: install
	$(BIN)/pytest $(PARALLEL)

quick: install
	$(BIN)/pytest $(PARALLEL) -q -m "not slow and not network and not gpu"

gpu: install
	$(BIN)/python -m benchmarks.gpu_report

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
