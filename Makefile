PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
NEWEST_PYTHON ?= python3.14
BIN := .venv/bin
BIOME := .tools/biome/node_modules/.bin/biome
EXTRAS := arrays,audio,azure,browse,coco,events,gcs,http,images,lava,nifti,pandas,parquet,query,ray,s3,video,yolo
BUILD := pyproject.toml hatch_build.py $(wildcard encoders/chunkwell_encoders/kernels/c/*)
CHUNKWELL_TEST_DATA ?= ../shared/data
# The tests that need no framework, server or extra.
CORE_TESTS = $(shell grep -rL -E 'import torch|chunkwell\.torch|bucket|cloud|serving|tonic|scipy|zarr|h5py|pyarrow|imagecodecs|nibabel|pandas|yaml|faery|brows|_job\.py|lava|read_model' \
	--include 'test_*.py' tests/encoders tests/formats tests/store) tests/durability/test_every_byte.py
# It chooses the kernels itself, and needs every extra.
MODEL_TEST := tests/store/read/test_model.py
REFERENCE_TESTS := tests/encoders/codecs tests/formats tests/store/read tests/store/spikes tests/store/stream/test_cropper.py \
	tests/durability/test_every_byte.py
# Long random histories, which only `make test` runs.
NO_HISTORIES := $(addprefix --deselect tests/store/,test_dataset_changes.py::test_changes_match_a_plain_model \
	test_dataset_branches.py::test_branches_match_a_plain_model curation/test_draft.py::test_a_function_gives_every_row_its_value)
CORE_TOOLS := hypothesis pycocotools pytest pytest-timeout pytest-xdist tifffile
CLOUD_TESTS := tests/store/storage/test_conformance.py tests/store/storage/test_clouds.py \
	tests/store/storage/test_progress.py
# From Python 3.14, workers start by forkserver.
LOADER_TESTS := $(addprefix tests/store/torch/test_,loader.py parts.py stock_torch.py torchvision.py windows.py)
# Many tests wait on a server or a timeout, so three at once keep two cores busy.
PARALLEL := -q -n 3 --dist worksteal
LOWEST = $(shell sed -n -E '/^dependencies/,/^]/p; /^(s3|gcs|azure|browse|query|video|audio) =/p' pyproject.toml \
	| grep -o -E '[a-z0-9-]+>=[0-9.]+' | sed 's/>=/==/' | sort -u)

# Modules are compiled when they are first used, once. Most of torch's and Ray's never are.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs quick test test-reference test-oldest test-newest soak mutants lint bench bench-peers minio azurite

demo: .venv-demo/ready
	.venv-demo/bin/python docs/demo.py demo-output $(CHUNKWELL_TEST_DATA)

docs: .venv/ready
	$(BIN)/python docs/reference.py
	PYTHONPATH=docs $(BIN)/python tests/test_public_surface.py

test: .venv/ready minio azurite
	$(BIN)/pytest $(PARALLEL)

quick: .venv/ready
	@$(BIN)/pytest $(PARALLEL) $(NO_HISTORIES) $(CORE_TESTS) "$(MODEL_TEST)::test_every_way_to_read_agrees_with_the_model[compiled-0]"

test-reference: .venv/ready
	@CHUNKWELL_KERNELS=0 $(BIN)/pytest $(PARALLEL) $(REFERENCE_TESTS) --ignore $(MODEL_TEST)

test-oldest: .venv-oldest/ready minio azurite
	@.venv-oldest/bin/pytest $(PARALLEL) $(NO_HISTORIES) $(CORE_TESTS) $(CLOUD_TESTS) tests/store/lava/test_process.py \
		tests/store/curation/test_query.py tests/store/browser/test_routes.py tests/store/browser/test_jobs.py

test-newest: .venv-newest/ready
	@.venv-newest/bin/pytest $(PARALLEL) $(NO_HISTORIES) $(CORE_TESTS) $(LOADER_TESTS)

soak: .venv/ready minio
	CHUNKWELL_SOAK=1 $(BIN)/pytest -q -n 2 --dist worksteal tests/durability $(MODEL_TEST)

mutants: .venv/ready minio
	$(BIN)/pip install -q --group mutants
	PYTHONMALLOC=debug $(BIN)/python tests/mutants.py $(ONLY)

lint: .venv/ready $(BIOME)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) ci --error-on-warnings

bench: .venv/ready minio
	$(BIN)/pip install -q --group bench
	for name in engine limits loader crops batches spikes windows sequences remote importing tables upkeep growing curation analysis media browse calls shortcuts; do \
		$(BIN)/python benchmarks/$$name.py || exit; done

# Some peers report usage by default, so they run where there is no network but loopback.
bench-peers: .venv/ready .venv-peers/ready .venv-torchvision/ready minio
	$(BIN)/pip install -q --group bench
	cd benchmarks && unshare --map-root-user --net ../$(BIN)/python -m peers $(ONLY)
	$(if $(ONLY),,unshare --map-root-user --net $(BIN)/python benchmarks/crops.py torchvision)
	$(if $(ONLY),,unshare --map-root-user --net $(BIN)/python benchmarks/batches.py torchvision)
	$(if $(ONLY),,unshare --map-root-user --net $(BIN)/python benchmarks/sequences.py litdata)

# Without MinIO or a way to install it, the tests use moto's server and say so.
minio:
	@command -v minio >/dev/null || [ -x .tools/minio/bin/minio ] || ! command -v micromamba >/dev/null \
		|| micromamba create -q -y -p .tools/minio -c conda-forge minio-server

# Without npm, the tests of Azure skip and say so.
azurite:
	@[ -x .tools/azurite/node_modules/.bin/azurite-blob ] || ! command -v npm >/dev/null \
		|| npm install --silent --no-audit --no-fund --ignore-scripts --prefix .tools/azurite azurite@3

$(BIOME):
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix .tools/biome @biomejs/biome@2.6.12

.venv/ready: $(BUILD)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q "pip>=25.1"
	$(BIN)/pip install -q --no-compile -e ".[$(EXTRAS)]" --group test --group lint
	$(BIN)/pip install -q --no-deps --ignore-requires-python lava-nc==0.10.0
	touch $@

.venv-peers/ready: $(BUILD)
	$(PYTHON) -m venv .venv-peers
	$(PYTHON) -m venv .venv-deeplake
	.venv-peers/bin/pip install -q "pip>=25.1"
	.venv-peers/bin/pip install -q -e ".[coco,s3]" --group peers
	.venv-peers/bin/pip install -q --no-deps litdata
	.venv-peers/bin/pip --python .venv-deeplake/bin/python install -q --group peer-deeplake
	touch $@

.venv-torchvision/ready: | .venv/ready
	$(PYTHON) -m venv .venv-torchvision
	$(BIN)/pip --python .venv-torchvision/bin/python install -q --group peer-torchvision
	touch $@

.venv-demo/ready: $(BUILD)
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e ".[demo]"
	touch $@

.venv-oldest/ready: $(BUILD)
	$(OLDEST_PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -q --no-compile -e ".[lava,http]" $(LOWEST) $(CORE_TOOLS) gcp-storage-emulator
	touch $@

# It shares any torch that its Python has, since PyPI's takes several GB.
.venv-newest/ready: $(BUILD)
	$(NEWEST_PYTHON) -m venv --system-site-packages .venv-newest
	.venv-newest/bin/pip install -q --no-compile --upgrade -e ".[audio,query,torch,video]" numpy psutil $(CORE_TOOLS)
	touch $@
