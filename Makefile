PYTHON ?= python3
BIN := .venv/bin
PACKAGES := tuner database cost_model runners search_space

.PHONY: install demo test test-slow test-least lint gpu bench bench-models bench-service bench-simulator bench-search metaschedule

install: .venv/installed
	@$(BIN)/python -m compileall -q $(PACKAGES)

.venv/installed: pyproject.toml hatch_build.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/tuner tune benchmarks/suite/dense/bert_feed_forward.tune --seconds 5 --db demo.db

test: install
	$(BIN)/pytest

test-slow: install
	$(BIN)/pytest -m 'slow and not gpu'

# The quick tests, on the least version of everything that pyproject.toml allows.
test-least: build/least/installed
	build/least/bin/pytest

# Older pips build under the first variable, and newer ones under the second.
build/least/installed: pyproject.toml hatch_build.py .ci/least_versions.py
	$(PYTHON) -m venv --clear build/least
	$(PYTHON) .ci/least_versions.py > build/least/constraints.txt
	export PIP_CONSTRAINT=build/least/constraints.txt PIP_BUILD_CONSTRAINT=build/least/constraints.txt; \
		build/least/bin/pip install --quiet --no-compile --editable '.[dev]'
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It needs a GPU, compute-sanitizer, and in .venv, PyTorch for CUDA with its Triton.
gpu: install
	$(BIN)/pytest -m gpu; tested=$$?; $(BIN)/python -m benchmarks.gpu && exit $$tested

bench: install
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks.kernels
	$(BIN)/python -m benchmarks.answering
	$(BIN)/python -m benchmarks.matching
	$(BIN)/python -m benchmarks.busy

bench-models: install
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks.models
	$(BIN)/python -m benchmarks.reporting

bench-service: install
	$(BIN)/python -m benchmarks.service

bench-simulator: install build/scalesim
	$(BIN)/python -m benchmarks.simulator

bench-search: metaschedule
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks.search

# It takes about an hour, once. From then on, the benchmarks race its stored winners too.
metaschedule: install build/tvm
	build/tvm/bin/python -m benchmarks.peers.metaschedule

build/tvm:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post1 \
		cloudpickle msgspec psutil pytest scipy tornado xgboost-cpu

build/scalesim:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet scalesim==3.0.0 'numpy<2.4'
