PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: run test test-all lint bench

run: $(READY)
	$(BIN)/lm_eval --model ihtox-descaled --tasks repetition_512 --apply_chat_template --limit 8

# Most models here are tiny, so two processes with one thread each beat one with two.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal -m "not thorough"

test-all: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# BENCH takes the options of `python -m benchmarks --help`.
bench: $(READY) .venv-lens/ready
	$(BIN)/python -m benchmarks $(BENCH)

$(READY): pyproject.toml setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[code,vocab,dev]"
	touch $@

# TransformerLens has pins of its own.
.venv-lens/ready: benchmarks/lens-requirements.txt
	$(PYTHON) -m venv .venv-lens
	.venv-lens/bin/pip install --quiet -r $<
	touch $@
