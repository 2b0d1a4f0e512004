.PHONY: test-python test-frameworks bench-python

# Python itself has no sanitizer, so that is loaded ahead of it. Python frees little at its end, and
# the tests fork with threads running.
SANITIZER_RUNTIME = $(if $(findstring address,$(SANITIZE)),libasan.so,$(if $(findstring thread,$(SANITIZE)),libtsan.so))
PYTHON_SANITIZER = $(if $(SANITIZER_RUNTIME),LD_PRELOAD=$$($(CC) -print-file-name=$(SANITIZER_RUNTIME)) \
  ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=die_after_fork=0)
RUN_PYTHON_TESTS = PYTHONPATH=$(TENSORD_BUILD)/python $(PYTHON_SANITIZER) SANITIZE=$(SANITIZE) \
  $(VENV)/bin/python -B -m pytest -o pythonpath=tests/integration tests/python

test test-python test-gpu: python $(DOUBLES) $(VENV)/requirements.installed
test-python:
	@$(RUN_PYTHON_TESTS) $(PYTEST_FLAGS)

# conda-forge has a PyTorch of 200 MB. PyPI's comes with several GB of CUDA.
FRAMEWORKS := build/frameworks
TORCH = $(shell sed -n 's/^torch==//p' tests/frameworks-requirements.txt)
CREATE_FRAMEWORKS = $(if $(shell command -v micromamba), \
  micromamba create --quiet --yes --prefix '$(abspath $(FRAMEWORKS))' --override-channels \
    --channel conda-forge python=3.13 pip 'pytorch=$(TORCH)=cpu_generic*', \
  $(PYTHON) -m venv $(FRAMEWORKS))

$(FRAMEWORKS)/installed: tests/frameworks-requirements.txt | packages
	$(call say,PIP) rm -rf $(@D) && $(CREATE_FRAMEWORKS) && \
	  $(@D)/bin/pip install --quiet --no-compile --root-user-action=ignore --requirement $< && touch $@

# These tests use the package as the wheel has it.
$(WHEEL)/site: $(WHEEL)/built
	$(call say,UNPACK) $(PYTHON) -m zipfile --extract $(WHEEL)/*.whl $@ && chmod +x $@/tensord/bin/*

test-frameworks: $(WHEEL)/site $(FRAMEWORKS)/installed $(TENSORFLOW)/installed
	@PYTHONPATH=$(abspath $<) $(FRAMEWORKS)/bin/python -m pytest -o pythonpath=tests/integration \
	  tests/frameworks $(PYTEST_FLAGS)

bench-python: python $(VENV)/requirements.installed \
    $(VENV)/large-requirements.installed
	@PYTHONPATH=$(TENSORD_BUILD)/python $(VENV)/bin/python -B tests/bench/beside_c.py $(BENCH)
