# The programs again, but with calls that a test can have fail.
INJECTOR := $(call objects,tests/doubles/libfaults.c tests/faults/allocations.c)
WRAPPED := malloc aligned_alloc realloc free mmap64 pthread_create td_allocate td_allocate_zeroed \
  td_deallocate
FALLIBLE := $(BUILD)/tests/faults/tensord $(BUILD)/tests/faults/tensorctl
CLIENT_SWEEP := $(BUILD)/tests/unit/client/faults

$(BUILD)/tests/faults/tensord: $(DAEMON_OBJECTS)
$(BUILD)/tests/faults/tensorctl: $(call objects,$(call sources_in,client/cli)) $(CLIENT) $(CORE)
$(CLIENT_SWEEP): $(call objects,tests/unit/client/faults.c) $(SUPPORT) $(CLIENT) $(CORE)
$(FALLIBLE) $(CLIENT_SWEEP): $(INJECTOR)
	$(call say,LD) $(LINK) $(filter %.o,$^) $(filter %.a,$^) $(WRAPPED:%=-Wl,--wrap=%) -lcmocka \
	  $(DAEMON_LIBS) $(CLI_LIBS) $(CLIENT_LIBS) -o $@

.PHONY: test-faults soak
test test-integration test-faults test-tensorflow: $(FALLIBLE)
test-faults soak: all $(DOUBLES) $(VENV)/requirements.installed

test-faults: PYTEST_FLAGS ?= --numprocesses=auto
test-faults: $(CLIENT_SWEEP)
	@$(CLIENT_SWEEP)
	@EXHAUSTIVE=1 $(RUN_INTEGRATION_TESTS) -m faults

soak: python
	@PYTHONPATH=$(BUILD)/python $(RUN_INTEGRATION_TESTS) -s $(or $(SOAK),tests/soak)
