PYTHON ?= python
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed

# Your clones of the public problem sets; see docs/development.md.
SUITE ?= ../shared/data/petab_test_suite
COLLECTION ?= ../shared/data/collection

.PHONY: install demo test lint docs conformance bench timings studies

install: $(READY)

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	@echo "Installing. The first time, AMICI is built from source, which takes about five minutes."
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/semiquant fit m1 --starts 20 --out demo_run

test: $(READY)
	$(BIN)/python -m pytest $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	rm -rf build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/site
	@echo "Open build/site/index.html"

$(VENV)/.docs: $(READY)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[docs]"
	touch $@

conformance: $(READY)
	$(BIN)/python -m benchmark_problems.conformance --suite "$(SUITE)" --collection "$(COLLECTION)" $(ARGS)

bench: $(READY)
	$(BIN)/python -m benchmark_problems.bench --out bench_run --collection "$(COLLECTION)" $(ARGS)

timings: $(READY)
	$(BIN)/python -m benchmark_problems.timings --out bench_run/timings --collection "$(COLLECTION)" $(ARGS)

# The tests and the type checker cover the studies too.
test lint: $(VENV)/.studies

$(VENV)/.studies: $(READY)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev,studies]"
	touch $@

SIZE ?= smoke

studies: $(VENV)/.studies
	$(BIN)/python -m benchmark_problems.studies --size "$(SIZE)" --collection "$(COLLECTION)" $(ARGS)
