# The builds go in VLLM_WORKBOOK_CACHE, by default the user's cache folder.
PYTHON ?= $(firstword $(foreach name,python3 python3.12 python3.11 python3.13,\
	$(shell $(name) -c 'import sys; sys.version_info >= (3, 11) and print(sys.executable)' 2>/dev/null)))
NOTEBOOKS ?= $(wildcard notebooks/*.ipynb)
APPENDICES ?= $(wildcard notebooks/appendix/*.ipynb)
OUT ?= out
ARGS ?=

# vLLM's Docker image sets these for its own packages.
unexport UV_OVERRIDE UV_CONSTRAINT UV_TORCH_BACKEND UV_EXCLUDE_NEWER
ifdef PIP_INDEX_URL
export UV_DEFAULT_INDEX ?= $(or $(UV_INDEX_URL),$(PIP_INDEX_URL))
endif

BIN := .venv/bin
READY := .venv/.ready

.PHONY: architectures setup repro-all soak matrix lab test test-fast test-full test-notebooks test-browser bench bench-loops lint notebooks locks release

setup: $(READY)

$(READY): pyproject.toml data/locks/host.txt
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later is needed. Name one: make PYTHON=..." >&2; exit 2; }
	test -x $(BIN)/pip || "$(PYTHON)" -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint data/locks/host.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraints data/locks/host.txt --editable '.[dev]'
	touch $@

repro-all: $(READY)
	$(BIN)/vllm-workbook run --all --out "$(OUT)" $(ARGS)

soak: $(READY)
	$(BIN)/vllm-workbook run lora-reload-server -p stress_seconds 600 --out "$(OUT)/soak" $(ARGS)

# Measures the cells that the map lacks. ARGS="DEFECT..." or ARGS=all measures those afresh.
matrix: $(READY)
	$(BIN)/python scripts/publish_map.py "$(OUT)/matrix" $(ARGS)
	$(BIN)/python scripts/store_outputs.py notebooks/00_index.ipynb

# Some architectures fail, so the verdict of the sweep as a whole says nothing.
architectures: $(READY)
	mkdir -p "$(OUT)" && rm -f "$(OUT)/architectures.csv"
	-$(BIN)/vllm-workbook check scripts/architectures.py --miniature --vllm latest --device cpu --timeout 3600 \
		--out "$(OUT)/architectures" -- "$(OUT)/architectures.csv"
	cp "$(OUT)/architectures.csv" data/
	$(BIN)/python scripts/publish_architectures.py

lab: $(READY)
	$(BIN)/jupyter lab --ip 127.0.0.1 $(ARGS) notebooks/00_index.ipynb

# A file stays with one worker, because its tests share warm parents, and a notebook's cells a kernel.
WORKERS ?= --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
NBVAL := -c pyproject.toml -p tests.preinstall --nbval --nbval-current-env --nbval-sanitize-with tests/nbval.cfg

QUICK_NOTEBOOKS := $(wildcard notebooks/0[0-4]_*.ipynb)
MARKS ?= not full and not browser

test: $(READY)
	$(BIN)/python -m pytest $(NBVAL) $(WORKERS) -m "$(MARKS)" $(QUICK_NOTEBOOKS) tests $(ARGS)

test-fast: $(READY)
	$(BIN)/python -m pytest $(WORKERS) -m "not build" $(ARGS)

test-full: $(READY)
	$(BIN)/python -m pytest $(NBVAL) $(WORKERS) -m full $(NOTEBOOKS) tests $(ARGS)

test-notebooks: $(READY)
	$(BIN)/python -m pytest $(NBVAL) $(WORKERS) $(NOTEBOOKS) $(ARGS)

test-browser: $(READY)
	$(BIN)/python -m pytest -m browser $(ARGS)

bench: $(READY)
	$(BIN)/python benchmarks/speed.py $(ARGS)

bench-loops: $(READY)
	$(BIN)/python benchmarks/loops.py $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Stores a real run's outputs in the notebooks, for nbval to compare against.
notebooks: $(READY)
	$(BIN)/python scripts/store_outputs.py $(NOTEBOOKS) $(APPENDICES)

# RELEASES="0.30.0 ..." locks those releases too.
locks: $(READY)
	$(BIN)/python scripts/lock.py $(RELEASES)

release: $(READY)
	@test -n "$(VERSION)" || { echo "Name the release: make release VERSION=0.37.0" >&2; exit 2; }
	$(BIN)/python scripts/add_release.py "$(VERSION)"
