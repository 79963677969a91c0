PYTHON ?= python3
BIN := .venv/bin
SCRIPTS := $(basename $(notdir $(shell grep -l '^if __name__ == "__main__"' benchmarks/*.py)))
BENCHMARKS ?= $(SCRIPTS) decorrelation

# The tests of buckets run only where loopback is the only network, and skip where that cannot be arranged.
OFFLINE = $(shell tests/offline.sh true 2>/dev/null && echo tests/offline.sh)
# Each worker has one core, and BLAS's idle threads would spin on the other's.
PYTEST = OPENBLAS_NUM_THREADS=1 $(OFFLINE) $(BIN)/pytest --numprocesses=2
SITE := import sysconfig; print(sysconfig.get_path('purelib'))

.PHONY: demo test examples test-tensorflow lint docs bench accelerator-check weights enhancer-weights speckle-weights tracker-weights lettering-weights

demo: .venv/installed-core
	$(BIN)/usjax demo $(if $(NETWORK),--network $(NETWORK))

test: .venv/installed-test
	$(PYTEST) --dist=loadfile --no-loadscope-reorder $(PYTEST_OPTIONS)

examples: .venv/installed-test
	$(PYTEST) tests/test_docs.py -m slow

# TensorFlow slows every import of TFDS and wants an older h5py, so it gets an environment on top of .venv.
test-tensorflow: .venv/installed-test
	$(BIN)/python -m venv .venv/tensorflow
	$(BIN)/python -c "$(SITE)" > "$$(.venv/tensorflow/bin/python -c "$(SITE)")/below.pth"
	.venv/tensorflow/bin/pip install --quiet --no-compile tensorflow apache-beam mlcroissant
	$(OFFLINE) .venv/tensorflow/bin/python -m pytest tests/builders/test_tensorflow.py

lint: .venv/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict

bench: .venv/installed-bench
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; done

# It installs nothing, so it needs no network and leaves a cluster's own JAX alone.
accelerator-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.accelerator

weights: enhancer-weights speckle-weights tracker-weights lettering-weights

enhancer-weights: .venv/installed-core
	$(BIN)/usjax train --preset enhancer --workdir runs/enhancer
	cp runs/enhancer/model.h5 usjax/weights/enhancer.h5

speckle-weights: .venv/installed-core
	$(BIN)/usjax train --preset speckle --workdir runs/speckle
	cp runs/speckle/model.h5 usjax/weights/speckle.h5

tracker-weights: .venv/installed-core
	$(BIN)/python -m usjax.training.tracker runs/tracker
	cp runs/tracker/tracker.npz usjax/weights/tracker.npz

lettering-weights: .venv/installed-core
	$(BIN)/python -m usjax.training.lettering runs/lettering
	cp runs/lettering/lettering.npz usjax/weights/lettering.npz

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".$(if $(filter-out core,$*),[$*])"
	touch $@
