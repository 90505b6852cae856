PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv-demo/ready
	.venv-demo/bin/python docs/demo.py demo-output

test: .venv/ready
	$(BIN)/pytest -q -n 2

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/pip install -q --group bench
	for name in engine loader; do $(BIN)/python benchmarks/$$name.py || exit; done

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "pip>=25.1"
	$(BIN)/pip install -q -e . --group test --group lint
	touch $@

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e ".[demo]"
	touch $@
