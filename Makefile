PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow lint docs lock

install: .venv/.installed

.venv/.installed: requirements.lock pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	touch $@

demo: install
	$(BIN)/travel-dagster demo demo

# Three workers on two cores, because the tests of servers mostly wait. In path order, they start first.
test: install
	$(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder -m "not slow"

test-slow: install
	$(BIN)/pytest -q -n 2 --dist loadfile -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/generate.py

lock:
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.lock
