PYTHON ?= python3
PYTHON_3_13 ?= python3.13
BIN := .venv/bin
INSTALLED := .venv/installed
QUICK := --numprocesses 2 --dist loadfile -m "not slow"

.PHONY: demo test test-slow test-encoders test-lowest test-3.13 lint bench accuracy

demo: $(INSTALLED)
	$(BIN)/pathdist demo

test: $(INSTALLED)
	$(BIN)/pytest $(QUICK)

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

test-encoders: .venv-encoders/installed
	.venv-encoders/bin/python -m pytest tests/jobs/biopsy/test_encoders.py

test-lowest test-3.13: test-%: .venv-%/installed
	.venv-$*/bin/python -m pytest $(QUICK)

# DATA is the folder that docs/benchmarks/README.md describes.
bench: SUITE := speed
accuracy: SUITE := accuracy
bench accuracy: $(INSTALLED)
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks --suite $(SUITE) $(if $(DATA),--data "$(DATA)")

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

EXTRAS := dev
.venv-encoders/installed: EXTRAS := dev,encoders
.venv-3.13/installed: override PYTHON := $(PYTHON_3_13)
$(INSTALLED) .venv-encoders/installed: constraints.txt
.venv-lowest/installed: constraints-lowest.txt
.venv-3.13/installed: constraints-3.13.txt
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --constraint $(filter %.txt,$^) --editable ".[$(EXTRAS)]"
	touch $@
