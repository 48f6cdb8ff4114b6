PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test test-slow test-encoders lint bench accuracy

demo: $(INSTALLED)
	$(BIN)/pathdist demo

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

test-encoders: .venv-encoders/installed
	.venv-encoders/bin/python -m pytest tests/jobs/biopsy/test_encoders.py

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

$(INSTALLED): EXTRAS := dev
.venv-encoders/installed: EXTRAS := dev,encoders
%/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[$(EXTRAS)]"
	touch $@
