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
MODELS ?= HuggingFaceTB/SmolLM2-135M-Instruct ibm-granite/granite-4.0-350m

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

# $(call bench_with,VARIABLES,COMMAND) runs a benchmark if all those variables are set. If not, it
# prints the benchmark's name and what it needs.
unset = $(strip $(foreach name,$(1),$(if $($(name)),,$(name))))
bench_with = $(if $(call unset,$(1)),\
	@echo "Not run: bench/$(firstword $(2)) needs $(call unset,$(1))",$(BIN)/python bench/$(strip $(2)))

# docs/performance.md says what each variable names.
bench: $(VENV)/.peers
	$(BIN)/python bench/generation.py $(WORKLOADS) --outlines-runs 3
	$(BIN)/python bench/engine.py
	$(BIN)/python bench/llamacpp.py $(WORKLOADS)
	$(BIN)/python bench/precision.py $(WORKLOADS)
	$(BIN)/python bench/default_model.py $(WORKLOADS) $(MODELS)
	$(BIN)/python bench/launches.py
	$(BIN)/python bench/startup.py
	$(BIN)/python bench/server_soak.py
	$(BIN)/python bench/command.py
	$(BIN)/python bench/grammars.py
	$(BIN)/python bench/limits.py
	$(call bench_with,LLAMA_SERVER,llama_server.py $(LLAMA_SERVER) $(WORKLOADS))
	$(call bench_with,SERVER_PORTS,server.py $(SERVER_PORTS) --workloads $(WORKLOADS))
	$(call bench_with,CORPUS,masks.py $(CORPUS))
	$(call bench_with,TEMPLATES,templates.py $(TEMPLATES))
	$(call bench_with,ANSWERS,answers.py $(ANSWERS))
	$(call bench_with,DOCUMENTS,documents.py $(DOCUMENTS))
	$(call bench_with,DOCUMENTS TASK,precision.py --corpus $(DOCUMENTS) --tasks $(TASK))
	$(call bench_with,DOCUMENTS TASK,ablations.py extraction $(DOCUMENTS) $(TASK) --examples 100)
	$(call bench_with,DOCUMENTS TASK,learning_curve.py $(DOCUMENTS) $(TASK))
	$(call bench_with,BASE_URL,remote.py $(BASE_URL))
	$(call bench_with,ANSWERS BASE_URL SERVER_PID,\
		remote_teacher.py $(ANSWERS) $(BASE_URL) --server-pid $(SERVER_PID))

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
