PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
BIN := .venv/bin
WITHOUT_TORCH = $(shell grep -rL -E 'torch|lightning|bucket|tonic|pycocotools|tifffile|scipy|pyarrow|ray_job' --include 'test_*.py' \
	tests/encoders tests/store)

.PHONY: demo test test-oldest lint bench minio

demo: .venv-demo/ready
	.venv-demo/bin/python docs/demo.py demo-output

test: .venv/ready minio
	$(BIN)/pytest -q -n 2

# Python 3.10 and NumPy 1.26, where Lava installs as it is. These tests need no torch.
test-oldest: .venv-oldest/ready
	.venv-oldest/bin/pytest -q -n 2 $(WITHOUT_TORCH)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready minio
	$(BIN)/pip install -q --group bench
	for name in engine loader spikes remote importing upkeep; do $(BIN)/python benchmarks/$$name.py || exit; done

# Without MinIO or a way to install it, the tests use moto's server and say so.
minio:
	@command -v minio >/dev/null || [ -x .tools/minio/bin/minio ] || ! command -v micromamba >/dev/null \
		|| micromamba create -q -y -p .tools/minio -c conda-forge minio-server

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "pip>=25.1"
	$(BIN)/pip install -q -e ".[arrays,coco,events,http,lava,parquet,ray,s3]" --group test --group lint
	$(BIN)/pip install -q --no-deps --ignore-requires-python lava-nc==0.10.0
	touch $@

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e ".[demo]"
	touch $@

.venv-oldest/ready: pyproject.toml
	$(OLDEST_PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -q -e ".[lava]" hypothesis pytest pytest-timeout pytest-xdist
	touch $@
