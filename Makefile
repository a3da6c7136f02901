PYTHON ?= python3
BIN := .venv/bin
PACKAGES := tuner database cost_model runners search_space

.PHONY: install demo test test-slow lint bench

install: .venv/installed
	@$(BIN)/python -m compileall -q $(PACKAGES)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/tuner tune benchmarks/suite/dense/bert_feed_forward.tune --seconds 5 --db demo.db

test: install
	$(BIN)/pytest

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.first_layer
	$(BIN)/python -m benchmarks.matching
