PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS ?= $(filter-out harness,$(basename $(notdir $(wildcard benchmarks/*.py))))

.PHONY: demo test lint bench weights

demo: .venv/installed-core
	$(BIN)/usjax demo

test: .venv/installed-test
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

lint: .venv/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: .venv/installed-bench
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; done

weights: .venv/installed-core
	$(BIN)/usjax train --preset speckle --workdir runs/speckle
	cp runs/speckle/model.h5 usjax/weights/speckle.h5

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".$(if $(filter-out core,$*),[$*])"
	touch $@
