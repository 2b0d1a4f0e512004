# `make bench-peers`: a load program for each server, and the script that runs them.
PEERS := $(BUILD)/tests/bench/peers
ARROW := build/arrow
PYTHON_PEERS := build/python-peers
peer_objects = $(call objects,$(1:%=tests/bench/peers/%.c))
PEER_LOAD := $(call peer_objects,load work system) $(CLIENT) $(CORE)

.PHONY: bench-peers

$(PEERS)/%: $(BUILD)/obj/tests/bench/peers/%.o $(PEER_LOAD)
	$(call say,LD) $(LINK) $(filter %.o,$^) $(CLIENT) $(CORE) -lnghttp2 $(CLIENT_LIBS) $(CORE_LIBS) -o $@

$(PEERS)/tensorflow: $(call peer_objects,grpc)

$(PEERS)/redis $(PEERS)/queues/redis: $(call peer_objects,resp)

$(addprefix $(PEERS)/queues/,tensord redis): $(PEERS)/%: $(BUILD)/obj/tests/bench/peers/%.o \
    $(call peer_objects,queues/load system) $(CLIENT) $(CORE)
	$(call say,LD) $(LINK) $(filter %.o,$^) $(CLIENT) $(CORE) $(CLIENT_LIBS) $(CORE_LIBS) -o $@

$(PEERS)/delay: $(call peer_objects,delay)
	$(call say,LD) $(LINK) $^ -o $@

# Arrow's C++ libraries and headers come in its Python wheel.
$(ARROW)/installed: tests/bench/peers/requirements.txt | $(VENV)/bin/pip
	$(call say,PIP) $(VENV)/bin/pip install --quiet --no-compile --upgrade --target $(@D) \
	  --requirement $< && touch $@

$(BUILD)/obj/tests/bench/peers/flight.o: tests/bench/peers/flight.cc tests/bench/peers/peer.h \
    $(ARROW)/installed
	$(call say,CXX) $(CXX) -std=c++20 -I. -isystem $(ARROW)/pyarrow/include -Wall -O2 -c $< -o $@

$(PEERS)/flight: $(BUILD)/obj/tests/bench/peers/flight.o $(PEER_LOAD)
	$(call say,LD) $(CXX) -pthread $(SANITIZER_FLAGS) $^ $(ARROW)/pyarrow/libarrow_flight.so.* \
	  $(ARROW)/pyarrow/libarrow.so.* -Wl,-rpath,$(abspath $(ARROW))/pyarrow -o $@

$(PYTHON_PEERS)/installed: tests/bench/peers/python/requirements.txt | packages
	$(call say,PIP) rm -rf $(@D) && $(call create_torch_environment,$(@D)) && \
	  $(@D)/bin/pip install --quiet --no-compile --root-user-action=ignore --requirement $< && \
	  $(call compile_imports,$(@D),torch$(comma) ray.cluster_utils) && touch $@

# With no BENCH all three parts run, one after another. BENCH='queues OPTIONS' chooses the second,
# BENCH='python OPTIONS' the third, and options alone the first.
ifeq ($(filter python queues,$(firstword $(BENCH))),)
bench-peers:: $(addprefix $(PEERS)/,socket tensord redis flight tensorflow delay) \
    $(BUILD)/bin/tensord $(TENSORFLOW)/installed
	@$(ISOLATED) python3 -B tests/bench/peers/compare.py $(BENCH)
endif

ifeq ($(firstword $(BENCH) queues),queues)
bench-peers:: $(addprefix $(PEERS)/queues/,tensord redis) $(BUILD)/bin/tensord
	@PYTHONPATH=$(abspath tests/bench/peers) $(ISOLATED) \
	  python3 -B tests/bench/peers/queues/beside_streams.py $(BENCH:queues=)
endif

ifeq ($(firstword $(BENCH) python),python)
bench-peers:: python $(PYTHON_PEERS)/installed
	@PYTHONPATH=$(abspath $(BUILD)/python):$(abspath tests/bench/peers) $(ISOLATED) \
	  $(PYTHON_PEERS)/bin/python -B tests/bench/peers/python/from_python.py $(BENCH:python=)
endif
