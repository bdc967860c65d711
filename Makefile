# Each target works alone on a fresh machine: it makes the environment and builds the native code.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
PYTEST := $(BIN)/pytest -q --numprocesses 2 --dist loadfile
NATIVE := $(wildcard kernel/*.?pp kernel/*/*.?pp cpu/*.?pp cpu/*/*.?pp)
SANITIZE ?= address,undefined thread
DEVICE ?= cuda
WORKLOADS ?= bench/workloads.json

.PHONY: demo test test-all lint sanitize packages gpu bench clean

demo: $(VENV)/.built
	$(BIN)/python examples/invoice.py

test: lint
	$(PYTEST)

test-all: $(VENV)/.extras
	$(PYTEST) -m "$(or $(MARKS),extras or not extras)"
	PYTHONPATH=$(VENV)/mistral $(BIN)/pytest -q tests/backends/test_mistral_tokenizer.py

lint: $(VENV)/.built
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

sanitize:
	.ci/sanitize $(PYTHON) $(SANITIZE)

packages: $(VENV)/.built
	.ci/check-packages $(BIN)/python

# On a real accelerator. It downloads no model.
gpu: $(VENV)/.built
	FORMCAST_TEST_DEVICE=$(DEVICE) $(BIN)/pytest -q tests/backends/test_devices.py
	$(BIN)/python bench/generation.py --device $(DEVICE)

# The mask benchmark runs if CORPUS names its data: see docs/performance.md.
bench: $(VENV)/.peers
	$(BIN)/python bench/generation.py $(WORKLOADS) --outlines-runs 3
	$(BIN)/python bench/engine.py
	$(BIN)/python bench/llamacpp.py $(WORKLOADS)
	$(BIN)/python bench/launches.py
	$(BIN)/python bench/startup.py
	$(BIN)/python bench/server_soak.py
	$(BIN)/python bench/command.py
	$(BIN)/python bench/grammars.py
	$(BIN)/python bench/limits.py
	$(if $(CORPUS),$(BIN)/python bench/masks.py $(CORPUS))

clean:
	rm -rf $(VENV) build dist

$(VENV)/.tools: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) install "pip>=25.1"
	$(PIP) install --group dev
	touch $@

$(VENV)/.built: $(VENV)/.tools CMakeLists.txt $(NATIVE)
	$(PIP) install --editable .
	touch $@

$(VENV)/.extras: $(VENV)/.built .ci/install-extras
	.ci/install-extras $(BIN)/python
	touch $@

$(VENV)/.peers: $(VENV)/.extras
	$(PIP) install --no-warn-conflicts --group dev --group bench
	$(PIP) install --no-deps llama-models
	touch $@
