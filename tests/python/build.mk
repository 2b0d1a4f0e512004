.PHONY: test-python test-wheel test-git-install test-frameworks test-stable-abi bench-python bench-torch

# $(call test_package,INTERPRETER,FOLDER OF THE PACKAGE,TESTS)
test_package = PYTHONPATH='$(abspath $(2))' $(1) -m pytest \
  -o 'pythonpath=tests/integration/support tests/python tests/soak' $(3)

# Python has no sanitizer of its own, so that is loaded ahead of it. It frees little at its end.
PYTHON_SANITIZER = $(if $(findstring address,$(SANITIZE)), \
  LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0)
PYTHON_COUNTER = $(if $(COVERAGE),-m coverage run --data-file=$(BUILD)/python.coverage --source=tensord)
RUN_PYTHON_TESTS = $(PYTHON_SANITIZER) \
  $(call test_package,$(VENV)/bin/python $(PYTHON_COUNTER),$(BUILD)/python,tests/python)

# With ThreadSanitizer loaded so, /bin/sh crashes, and tensord.serve() needs that.
ifeq ($(findstring thread,$(SANITIZE)),)
test test-python test-gpu: python $(DOUBLES) $(VENV)/requirements.installed
else
RUN_PYTHON_TESTS = echo 'The Python tests do not run under ThreadSanitizer.'
endif

test-python:
	@$(RUN_PYTHON_TESTS) $(PYTEST_FLAGS)

$(WHEEL)/site: $(WHEEL)/built
	$(call say,UNPACK) $(PYTHON) -m zipfile --extract $(WHEEL)/*.whl $@ && chmod +x $@/tensord/bin/*

test-wheel: $(WHEEL)/site $(VENV)/requirements.installed $(TENSORFLOW)/installed
	@$(call test_package,$(VENV)/bin/python,$<,tests/wheel) $(PYTEST_FLAGS)

test-git-install: python $(VENV)/requirements.installed
	@$(call test_package,$(VENV)/bin/python,$(BUILD)/python,tests/wheel) -m large $(PYTEST_FLAGS)

# conda-forge has a PyTorch of 200 MB. PyPI's comes with several GB of CUDA.
FRAMEWORKS := build/frameworks
TORCH = $(shell sed -n 's/^torch==//p' tests/frameworks-requirements.txt)
create_torch_environment = $(if $(shell command -v micromamba), \
  micromamba create --quiet --yes --prefix '$(abspath $(1))' --override-channels \
    --channel conda-forge python=3.13 pip 'pytorch=$(TORCH)=cpu_generic*', \
  $(PYTHON) -m venv $(1))

$(FRAMEWORKS)/installed: tests/frameworks-requirements.txt | packages
	$(call say,PIP) rm -rf $(@D) && $(call create_torch_environment,$(@D)) && \
	  $(@D)/bin/pip install --quiet --no-compile --root-user-action=ignore --requirement $< && \
	  $(call compile_imports,$(@D),torch$(comma) jax) && touch $@

# A wheel must run on a Python that is older than its builder's. So the extension module is built
# anew with the headers of NEWER_PYTHON, and tested with the system's Python.
NEWER_PYTHON ?= $(FRAMEWORKS)/bin/python
NEWER_PACKAGE := $(BUILD)/newer-headers/tensord

test-stable-abi: python $(DOUBLES) $(VENV)/requirements.installed $(FRAMEWORKS)/installed
	@rm -rf $(NEWER_PACKAGE) && mkdir -p $(NEWER_PACKAGE) && \
	  cp -rs $(abspath $(PYTHON_PACKAGE))/. $(NEWER_PACKAGE) && rm $(NEWER_PACKAGE)/_native.abi3.so
	@$(call link_extension,$(TD_CPPFLAGS) $(TD_CFLAGS) -isystem $(call python_include,$(NEWER_PYTHON)) \
	  $(EXTENSION_SOURCES) $(CLIENT)) -o $(NEWER_PACKAGE)/_native.abi3.so
	@$(call test_package,$(VENV)/bin/python,$(dir $(NEWER_PACKAGE)), \
	  tests/python/test_store.py tests/python/test_gpu.py)

test-frameworks: python $(FRAMEWORKS)/installed test-stable-abi
	@$(call test_package,$(FRAMEWORKS)/bin/python,$(BUILD)/python,tests/frameworks) $(PYTEST_FLAGS)

$(BUILD)/tests/bench/c_client: $(call objects,tests/bench/python/c_client.c client/cli/workload.c) \
    $(CLIENT) $(CORE)
	$(call say,LD) $(LINK) $^ $(CLIENT_LIBS) $(CORE_LIBS) -o $@

bench-python: $(BUILD)/tests/bench/c_client python $(VENV)/requirements.installed \
    $(VENV)/large-requirements.installed
	@PYTHONPATH=$(BUILD)/python $(VENV)/bin/python -B tests/bench/python/beside_c.py $< $(BENCH)

bench-torch: python $(FRAMEWORKS)/installed
	@PYTHONPATH=$(BUILD)/python $(FRAMEWORKS)/bin/python -B tests/bench/python/checkpoint.py $(BENCH)
