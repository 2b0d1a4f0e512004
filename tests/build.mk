export TENSORD_BUILD := $(abspath $(BUILD))
export TSAN_OPTIONS += suppressions=$(abspath tests/support/tsan.supp)

VENV := build/venv
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*/*.c))
DOUBLES := $(patsubst %.c,$(BUILD)/%.so.1,$(wildcard tests/doubles/*.c))
PLUGINS := $(patsubst %.c,$(BUILD)/%.so,$(wildcard tests/plugins/*.c examples/plugins/*.c))
SUPPORT := $(BUILD)/lib/libsupport.a

.PHONY: test test-unit test-integration test-large test-gpu test-tensorflow bench bench-grpc \
  bench-kernels bench-tensorflow demo-cluster

$(SUPPORT): $(call objects,$(wildcard tests/support/*.c))

$(BUILD)/tests/unit/%: $(BUILD)/obj/tests/unit/%.o $(SUPPORT) $(SERVICE_OBJECTS) $(CLIENT) $(CORE)
	$(call say,LD) $(LINK) $^ -lcmocka $(SERVICE_LIBS) $(CLIENT_LIBS) $(CORE_LIBS) -o $@

# These stand in for system libraries, so they have no sanitizer.
$(BUILD)/tests/doubles/%.so.1: tests/doubles/%.c | packages
	$(call say,CC) $(CC) $(TD_CPPFLAGS) $(WARNINGS) $(CFLAGS) -fPIC -shared -pthread $< -o $@

$(PLUGINS): $(BUILD)/%.so: %.c | packages
	$(call say,CC) $(CC) -std=c11 -Ilib/include $(WARNINGS) $(CFLAGS) -fPIC -shared $< -o $@

$(VENV)/%.installed: tests/%.txt | $(VENV)/bin/pip
	$(call say,PIP) flock $(VENV) $(VENV)/bin/pip install --quiet --requirement $< && touch $@

$(VENV)/bin/pip: | packages
	$(call say,VENV) python3 -m venv $(VENV)

RUN_UNIT_TESTS = status=0; for test in $(UNIT_TESTS); do $$test || status=1; done; exit $$status
RUN_INTEGRATION_TESTS = SANITIZE=$(SANITIZE) $(VENV)/bin/python -B -m pytest $(PYTEST_FLAGS) \
  $(if $(ONE_CASE),--one-case)
# Most of these tests wait more than they work.
test test-integration: PYTEST_FLAGS ?= --numprocesses=4 --dist=loadfile

test test-unit: $(UNIT_TESTS) $(DOUBLES) $(BUILD)/bin/tensord
test test-integration test-large test-gpu: all examples $(DOUBLES) $(PLUGINS) $(VENV)/requirements.installed
test-large: $(VENV)/large-requirements.installed

# Python's coverage counts only one process.
test:
	@$(RUN_UNIT_TESTS)
	@$(RUN_INTEGRATION_TESTS)
	@$(RUN_PYTHON_TESTS) $(if $(COVERAGE)$(findstring thread,$(SANITIZE)),,--numprocesses=2)
test-unit:
	@$(RUN_UNIT_TESTS)
test-integration:
	@$(RUN_INTEGRATION_TESTS)
test-large:
	@$(RUN_INTEGRATION_TESTS) -m large
test-gpu:
	@REAL_GPU=1 $(RUN_INTEGRATION_TESTS) -m gpu
	@REAL_GPU=1 $(RUN_PYTHON_TESTS) -m gpu

.PHONY: test-instructions
test-instructions: $(BUILD)/bin/tensord $(VENV)/requirements.installed
	@$(RUN_INTEGRATION_TESTS) -s tests/instructions

$(BUILD)/tests/bench/bench: $(call objects,$(wildcard tests/bench/*.c) client/cli/workload.c \
    tests/support/daemon.c) $(CLIENT) $(CORE)
	$(call say,LD) $(LINK) $^ $(CLIENT_LIBS) $(CORE_LIBS) -o $@

$(BUILD)/tests/bench/loopback.pem: | packages
	$(call say,CERT) openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 \
	  -subj /CN=loopback -addext subjectAltName=IP:127.0.0.1 -keyout $@ -out $@ 2>/dev/null

bench: $(BUILD)/tests/bench/bench $(BUILD)/tests/bench/loopback.pem $(BUILD)/bin/tensord \
    $(BUILD)/bin/tensorctl
	@$< $(BENCH)

# TensorFlow has an environment of its own, and runs only as a child of the tests.
TENSORFLOW := build/tensorflow
ISOLATED := tests/tensorflow/isolated.sh

# $(call compile_imports,ENVIRONMENT,MODULES). pip would compile ten times as much, and the tests
# write no bytecode.
compile_imports = env -u PYTHONDONTWRITEBYTECODE $(1)/bin/python -c 'import $(2)' 2>/dev/null

# tf-keras would bring the full tensorflow package, on top of tensorflow-cpu.
$(TENSORFLOW)/installed: tests/tensorflow-requirements.txt tests/keras-requirements.txt | packages
	$(call say,PIP) python3 -m venv $(@D) && \
	  $(@D)/bin/pip install --quiet --no-compile --requirement $< && \
	  $(@D)/bin/pip install --quiet --no-compile --no-deps --requirement $(word 2,$^) && \
	  $(call compile_imports,$(@D),tensorflow$(comma) tf_keras) && touch $@

bench-grpc: $(BUILD)/bin/tensord $(TENSORFLOW)/installed
	@$(ISOLATED) python3 tests/bench/beside_tensorflow.py $< $(TENSORFLOW)/bin/python $(BENCH)

demo-cluster: $(BUILD)/bin/tensord $(TENSORFLOW)/installed
	@TF_CPP_MIN_LOG_LEVEL=3 $(ISOLATED) $(TENSORFLOW)/bin/python examples/cluster.py $<

bench-tensorflow: $(BUILD)/bin/tensord $(TENSORFLOW)/installed
	@$(ISOLATED) $(TENSORFLOW)/bin/python -B tests/bench/remote_device.py $< $(BENCH)
	@$(ISOLATED) $(TENSORFLOW)/bin/python -B tests/bench/parameter_server.py $< $(BENCH)

bench-kernels: $(BUILD)/lib/libtensord.so.$(VERSION) $(TENSORFLOW)/installed
	@PYTHONPATH=tests/tensorflow:tests/integration/support $(TENSORFLOW)/bin/python -B tests/bench/kernels.py $(BENCH)

.PHONY: bench-growth bench-checkpoints
bench-growth: $(BUILD)/bin/tensord $(VENV)/requirements.installed
	@PYTHONPATH=tests/integration/support $(VENV)/bin/python -B tests/growth/measure.py $(BENCH)

bench-checkpoints: $(BUILD)/bin/tensord $(TENSORFLOW)/installed
	@$(ISOLATED) $(TENSORFLOW)/bin/python -B tests/bench/checkpoints.py $< $(BENCH)

$(BUILD)/tests/tensorflow/list_ops: $(BUILD)/obj/tests/tensorflow/list_ops.o $(CORE)
	$(call say,LD) $(LINK) $^ $(CORE_LIBS) -o $@

test-tensorflow: $(BUILD)/tests/tensorflow/list_ops $(PLUGINS)
test-tensorflow: PYTEST_FLAGS ?= --numprocesses=2 --dist=loadfile
test-tensorflow: all $(VENV)/requirements.installed $(TENSORFLOW)/installed
	@$(ISOLATED) env $(RUN_INTEGRATION_TESTS) tests/tensorflow
