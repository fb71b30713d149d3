# Every target does its own set-up in .venv. It needs Python 3.11+, make and a C++17 compiler.
PYTHON ?= python3
COLAB_PYTHON ?= python3.13
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
BUILD := $(VENV)/build
PIP := $(BIN)/python -m pip install --quiet
NATIVE := $(shell find native examples -type f)
CXX_FILES := $(shell find native tests examples -name '*.h' -o -name '*.cc' -o -name '*.c')
# Jupyter has to be told when it runs as root, as it does in a container.
AS_ROOT := $(if $(filter 0,$(shell id -u)),--allow-root)
CONDA ?= $(firstword $(shell which micromamba mamba conda) micromamba)
ORT_HEADERS := $(VENV)/onnxruntime/include/onnxruntime/core/session
PARALLEL ?= -n auto --maxprocesses 4 --dist loadgroup
export PATH := $(BIN):$(PATH)
# Compile only the modules that are used, and once, not in each of the tests' many processes.
export PIP_COMPILE := 0
unexport PYTHONDONTWRITEBYTECODE

.PHONY: lab test test-all test-gpu test-native test-sanitized test-oldest test-colab test-tritons sweep accuracy soak lint format notebooks screenshot bench clean

lab: $(VENV)/.installed $(VENV)/.lab
	$(BIN)/jupyter lab notebooks/tour.ipynb $(AS_ROOT) $(LAB_FLAGS)

test: $(VENV)/.installed $(VENV)/.group-test test-native
	$(BIN)/pytest --nbval $(PARALLEL) -m "not heavy"

test-all: test test-sanitized $(VENV)/.group-frameworks $(VENV)/onnxruntime
	$(CXX) -std=c++17 -fsyntax-only -I native -isystem $(ORT_HEADERS) tests/hosts/ort_layout.cc
	$(BIN)/pytest --nbval $(PARALLEL) -m "heavy and not gpu"
	$(MAKE) test-triton-3.6 TRITON_TESTS="tests/triton_ops -k 'not (test_checks or test_liger)'"

# On each older Triton that is supported. The main environment has the newest.
TRITON_TESTS ?= tests/triton_ops
test-tritons: test-triton-3.6 test-triton-3.7 test-triton-3.8
test-triton-%: $(VENV)/triton-% $(VENV)/.installed $(VENV)/.group-test $(VENV)/.group-frameworks
	PYTHONPATH=$(abspath $<)/site-packages $(BIN)/pytest $(PARALLEL) $(TRITON_TESTS)
.PRECIOUS: $(VENV)/triton-%

test-gpu: $(VENV)/.installed $(VENV)/.group-test $(VENV)/.group-frameworks
	$(BIN)/pytest tests/gpu -rs

core_tests = $(BIN)/cmake --build $(1) --target core_tests && $(1)/core_tests
test-native: $(VENV)/.installed
	$(call core_tests,$(BUILD)/module)

# In an environment of its own, on the least versions that pyproject.toml admits.
test-oldest:
	$(MAKE) VENV=$(BUILD)/oldest $(addprefix $(BUILD)/oldest/,.installed .group-test .group-oldest) test

# Colab's versions go in first, and installing us must leave them as they are.
COLAB := $(BUILD)/colab
test-colab:
	$(MAKE) VENV=$(COLAB) PYTHON=$(COLAB_PYTHON) $(addprefix $(COLAB)/,.group-colab .installed .group-test)
	$(COLAB)/bin/python -m pip install --quiet --no-index --group colab
	PATH=$(abspath $(COLAB))/bin:$$PATH pytest --nbval $(PARALLEL) -m "not heavy" notebooks/tour.ipynb \
		tests/views tests/frontends/test_cells.py tests/live/test_bridge.py tests/live/test_calls.py

# A second environment sees the first one's packages, with its own build of ours in front.
SANITIZED := $(abspath $(BUILD))/sanitized
PACKAGES = $$($(1)/python -c 'import site; print(site.getsitepackages()[0])')
test-sanitized: $(VENV)/.installed $(VENV)/.group-test
	$(BIN)/cmake -S . -B $(BUILD)/thread -G Ninja --log-level=WARNING -DWB_SANITIZE=thread
	$(call core_tests,$(BUILD)/thread)
	$(BIN)/python -m venv --without-pip $(SANITIZED)
	echo $(call PACKAGES,$(BIN)) > $(call PACKAGES,$(SANITIZED)/bin)/base.pth
	$(PIP) --no-build-isolation --no-deps --upgrade --target $(call PACKAGES,$(SANITIZED)/bin) . \
		-C build-dir=$(SANITIZED)/build -C cmake.define.WB_SANITIZE=address,undefined \
		-C install.strip=false -C cmake.build-type=None
	$(call core_tests,$(SANITIZED)/build)
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc \
		$(SANITIZED)/bin/python -P -m pytest $(PARALLEL) -m "not heavy" \
		tests/live --ignore tests/live/test_saving.py tests/schema tests/graphs tests/stress/test_fuzz.py

soak: $(VENV)/.installed $(VENV)/.group-test $(VENV)/.group-frameworks
	WORKBENCH_SOAK=1 $(BIN)/pytest tests/stress --capture=no --verbose

# All the ops of which test-all checks a sample, and the zoo under five seeds.
sweep: $(VENV)/.installed $(VENV)/.group-test $(VENV)/.group-frameworks
	WORKBENCH_SWEEP=1 $(BIN)/pytest $(PARALLEL) tests/hosted/test_no_false_alarms.py tests/checks/test_zoo.py \
		tests/hosted/test_torch_zoo.py tests/triton_ops/test_checks.py tests/triton_ops/test_liger.py

# The checker on other people's code.
accuracy: $(VENV)/.installed $(VENV)/.group-test $(VENV)/.group-frameworks $(VENV)/helion
	for each in $(or $(ONLY),pytorch liger mutants releases suite helion); do $(BIN)/python -m accuracy.$$each || exit; done

lint: $(VENV)/.installed $(VENV)/.group-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.group-lint
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format --quiet
	$(BIN)/clang-format -i $(CXX_FILES)

# Runs the notebooks again and stores their outputs.
notebooks: $(VENV)/.installed $(VENV)/.group-frameworks
	$(BIN)/python tools/store_notebooks.py notebooks/$(or $(ONLY),*).ipynb

# The README's picture, from the browser test.
screenshot: $(VENV)/.installed $(VENV)/.group-test $(VENV)/.group-frameworks
	WORKBENCH_SCREENSHOTS=$(BUILD)/screenshots $(BIN)/pytest tests/browser/test_jupyterlab.py
	cp $(BUILD)/screenshots/playground-light.png docs/dashboard.png
	cp $(BUILD)/screenshots/debugger-light.png docs/debugger.png

bench: $(VENV)/.installed $(VENV)/.group-bench $(VENV)/ttsem
	$(BIN)/python -m benchmarks $(ONLY)

clean:
	rm -rf $(VENV) dist

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"Python 3.11 or later is needed. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=25.1"
	touch $@

$(VENV)/.group-%: pyproject.toml $(VENV)/.created
	$(PIP) --group $*
	@# JupyterLab brings it, and it adds over a second to each process that imports nbformat.
	$(if $(filter frameworks,$*),$(BIN)/python -m pip uninstall --quiet --yes rfc3987-syntax)
	touch $@

$(VENV)/.installed: $(VENV)/.group-build CMakeLists.txt $(NATIVE) workbench/frontends/pytest_plugin.py
	$(PIP) --no-build-isolation --config-settings=build-dir=$(BUILD)/module --editable .
	touch $@

# Each is a folder to put in front of the path. Outside a site-packages, code counts as the user's.
$(VENV)/triton-%: | $(VENV)/.created
	$(PIP) --no-deps --target $@/site-packages "triton==$*.*"

$(VENV)/ttsem: | $(VENV)/.created
	$(PIP) --no-deps --ignore-requires-python --target $@ ttsem==0.1.0 triton==3.8.0

$(VENV)/helion: | $(VENV)/.created
	$(PIP) --target $@ helion==1.4.0

# Only for its C header, which the wheel lacks.
$(VENV)/onnxruntime: | $(VENV)/.created
	$(CONDA) create --quiet --yes --prefix $(abspath $@) --override-channels --channel conda-forge \
		--no-deps "onnxruntime-cpp=*=*cpu"

$(VENV)/.lab: $(VENV)/.created
	$(PIP) "jupyterlab>=4"
	touch $@
