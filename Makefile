PYTHON ?= python3
BIN := .venv/bin

.PHONY: venv check gpu test nightly lint format docs

venv: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[vllm,ray,dev]'
	$(BIN)/python -m compileall -q src/pagedcheck src/pagedcheck/*/
	touch $@

check: venv
	$(BIN)/pagedcheck check --vllm 0.36.0 --episodes 3600 --known shipped

# Few jobs, since each holds 2 GB of the GPU and they take turns on it.
gpu: venv
	$(BIN)/pagedcheck kernels --vllm 0.36.0 --device cuda --known shipped
	$(BIN)/pagedcheck check --vllm 0.36.0 --device cuda --jobs 4 --episodes 600 --known shipped \
		--features runner,prefix-cache,chunked-prefill,priority,async,spec,sliding-window,mamba,partial-hits,multimodal,lora,structured-output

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
