PYTHON ?= python3
BIN := .venv/bin
STUBS ?= .

.PHONY: setup demo test test-slow test-all lint stubs lock

setup: .venv/.installed

.venv/.installed: requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: setup
	$(BIN)/expunge demo

# `test` is the quick tier, `test-slow` the rest, and `test-all` both. tests/conftest.py says which are slow.
# The tests start hundreds of processes, and often wait for them: hence the bytecode, and the third worker.
test: TIER := not slow
test-slow: TIER := slow
test-all: TIER :=
test test-slow test-all: setup
	$(BIN)/python -m compileall -q expunge auditor cli controller gateway operator processor sim
	$(BIN)/pytest --numprocesses 3 --dist loadfile --max-worker-restart 0 -m "$(TIER)"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint protos

stubs: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc --proto_path=protos \
		--python_out=$(STUBS) --grpc_python_out=$(STUBS) \
		--mypy_out=quiet:$(STUBS) --mypy_grpc_out=quiet,only_sync:$(STUBS) protos/expunge/v1/*.proto

# Run after a change to the dependencies in pyproject.toml. Versions already installed are kept.
lock:
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock
