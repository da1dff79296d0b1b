PYTHON ?= python3
BIN := .venv/bin

.PHONY: venv check test nightly lint format docs

venv: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[vllm,ray,dev]'
	$(BIN)/python -m compileall -q src/pagedcheck src/pagedcheck/*/
	touch $@

check: venv
	$(BIN)/pagedcheck check --vllm 0.36.0 --known counterexamples

test: venv
	$(BIN)/pytest -n auto

nightly: venv
	$(BIN)/pytest -n auto --hypothesis-profile=nightly

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: venv
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: venv
	$(BIN)/python docs/tables.py
