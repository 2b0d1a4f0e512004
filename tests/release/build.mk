# `make test-release-client`: the last release's clients, and its tests of them, with today's daemon.
LAST_RELEASE := bf33b48
RELEASE := build/release-$(LAST_RELEASE)
RELEASE_UNIT_TESTS := $(addprefix build/tests/unit/client/,client reconnect)
RELEASE_TESTS := tests/python $(patsubst %,tests/integration/test_%.py,cli files client_access \
  reconnect live functions)
# These expect behaviour of the daemon that has been changed on purpose.
OUTDATED_TESTS := \
  integration/test_functions.py::test_the_stored_sample_opens_and_damage_beside_it_is_only_reported \
  integration/test_live.py::test_a_take_is_not_carried_out_for_a_peer_that_left_while_it_was_queued \
  integration/test_reconnect.py::test_a_take_is_not_repeated \
  integration/test_live.py::test_a_busy_name_does_not_starve_the_rest_of_a_watch
# The first looks for a replaced file under its old name, which SHM changes. The second expects an
# import to be refused for an op outside the part that it asks for.
OUTDATED_TESTS += python/test_bundles.py::test_a_mapping_lasts_exactly_as_long_as_its_last_array \
  integration/test_functions.py::test_tensorctl_imports_with_a_map_and_calls
# In these the client calls cuMemcpyDtoD, which the stand-in for the GPU driver lacks.
OUTDATED_TESTS += \
  $(addprefix python/test_gpu.py::test_,a_gpu_bundle_comes_as_dlpack[auto] \
    gpu_tensors_can_be_asked_for_on_the_host a_copy_on_the_gpu_outlives_the_daemon \
    copies_on_the_gpu_are_given_back)
# The daemon and its stand-in for the GPU driver take the place of the release's own.
REPLACED := bin/tensord tests/doubles/libcuda.so.1

$(RELEASE)/Makefile: | packages
	$(call say,UNPACK) git archive $(LAST_RELEASE) | tar --extract --directory $(@D)

.PHONY: test-release-client
test-release-client: PYTEST_FLAGS ?= --numprocesses=4 --dist=loadfile
test-release-client: export TENSORD_BUILD := $(abspath $(RELEASE)/build)
test-release-client: $(RELEASE)/Makefile $(REPLACED:%=$(BUILD)/%) $(VENV)/requirements.installed
	@$(foreach file,$(REPLACED),install -D $(BUILD)/$(file) $(RELEASE)/build/$(file) &&) :
	@$(MAKE) --no-print-directory -C $(RELEASE) $(REPLACED:%=--old-file=build/%) python \
	  build/examples/weights $(RELEASE_UNIT_TESTS)
	@cd $(RELEASE) && $(foreach test,$(RELEASE_UNIT_TESTS),$(test) &&) :
	@cd $(RELEASE) && PYTHONPATH=$$TENSORD_BUILD/python $(abspath $(VENV))/bin/python -B -m pytest \
	  -o 'pythonpath=tests/integration tests/python' $(RELEASE_TESTS) \
	  $(OUTDATED_TESTS:%='--deselect=tests/%') $(PYTEST_FLAGS)
