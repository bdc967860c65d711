# Each target works alone on a fresh machine: it makes the environment and builds the native code.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
PYTEST := $(BIN)/pytest -q --numprocesses 2 --dist loadfile
NATIVE := $(wildcard kernel/*.?pp kernel/*/*.?pp cpu/*.?pp cpu/*/*.?pp)
SANITIZE ?= address,undefined thread
DEVICE ?= cuda
GPU_PYTHON_VERSION ?= 3.12
WORKLOADS ?= bench/workloads.json

.PHONY: demo test test-all lint sanitize packages wheels gpu bench clean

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

# What `make gpu` needs on a machine with no network. Run it here, and take the folder along.
wheels:
	.ci/fetch-wheels $(PYTHON) wheels $(GPU_PYTHON_VERSION)

# On a real accelerator. It downloads no model. With the folder `wheels` it downloads nothing at all,
# and uses the machine's own torch.
GPU_VENV := $(if $(wildcard wheels/requirements.txt),build/offline,$(VENV))
gpu: $(GPU_VENV)/.built
	FORMCAST_TEST_DEVICE=$(DEVICE) $(GPU_VENV)/bin/python -m pytest -q tests/backends/test_devices.py
	HF_HUB_OFFLINE=1 $(GPU_VENV)/bin/python bench/generation.py --device $(DEVICE)

build/offline/.built: wheels/requirements.txt $(NATIVE) $(shell find src -name '*.py')
	.ci/install-offline $(PYTHON) wheels build/offline
	touch $@

# Two benchmarks run only if CORPUS and LLAMA_SERVER are given: see docs/performance.md.
bench: $(VENV)/.peers
	$(BIN)/python bench/generation.py $(WORKLOADS) --outlines-runs 3
	$(BIN)/python bench/engine.py
	$(BIN)/python bench/llamacpp.py $(WORKLOADS)
	$(BIN)/python bench/precision.py $(WORKLOADS)
	$(if $(LLAMA_SERVER),$(BIN)/python bench/llama_server.py $(LLAMA_SERVER) $(WORKLOADS))
	$(BIN)/python bench/launches.py
	$(BIN)/python bench/startup.py
	$(BIN)/python bench/server_soak.py
	$(BIN)/python bench/command.py
	$(BIN)/python bench/grammars.py
	$(BIN)/python bench/limits.py
	$(if $(CORPUS),$(BIN)/python bench/masks.py $(CORPUS))

clean:
	rm -rf $(VENV) build dist wheels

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
