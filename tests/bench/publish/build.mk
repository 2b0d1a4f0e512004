# `make bench-publish`: publishing real training steps to hosts in network namespaces.
PUBLISH := build/publish
.PHONY: bench-publish

$(PUBLISH)/env/installed: tests/bench/publish/requirements.txt | packages
	$(call say,PIP) rm -rf $(@D) && $(call create_torch_environment,$(@D)) && \
	  $(@D)/bin/pip install --quiet --no-compile --root-user-action=ignore --requirement $< && \
	  $(call compile_imports,$(@D),torch$(comma) zipnn) && touch $@

# The steps take 6 GB, and some minutes.
$(PUBLISH)/trained: tests/bench/publish/series.py | $(PUBLISH)/env/installed
	$(call say,TRAIN) $(PUBLISH)/env/bin/python -B tests/bench/publish/train.py $(@D)/versions && \
	  touch $@

$(PUBLISH)/versions/%/DONE: | $(PUBLISH)/env/installed
	$(call say,TRAIN) $(PUBLISH)/env/bin/python -B tests/bench/publish/train.py $(PUBLISH)/versions $*

# Of the followers' rows, one needs one series of steps, and the others none.
PUBLISH_STEPS := $(if $(filter-out first next many far,$(or $(BENCH),all)),$(PUBLISH)/trained, \
  $(if $(filter next,$(BENCH)),$(PUBLISH)/versions/distilgpt2-1e-6/DONE))

$(BUILD)/tests/bench/publish/coder: $(BUILD)/obj/tests/bench/publish/coder.o $(CORE)
	$(call say,LD) $(LINK) $^ $(CORE_LIBS) -o $@

bench-publish: python $(BUILD)/bin/tensord $(BUILD)/tests/bench/publish/coder $(PEERS)/delay \
    $(PUBLISH)/env/installed $(PUBLISH_STEPS)
	@PYTHONPATH=$(BUILD)/python:tests/bench/peers $(ISOLATED) $(PUBLISH)/env/bin/python -B \
	  tests/bench/publish/publish.py $(PUBLISH)/versions $(BENCH)
