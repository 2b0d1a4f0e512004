# `make bench-peers`: a load program for each server, and the script that runs them.
PEERS := $(BUILD)/tests/bench/peers
ARROW := build/arrow
peer_objects = $(call objects,$(1:%=tests/bench/peers/%.c))
PEER_LOAD := $(call peer_objects,load work system) $(CLIENT) $(CORE)

.PHONY: bench-peers

$(PEERS)/%: $(BUILD)/obj/tests/bench/peers/%.o $(PEER_LOAD)
	$(call say,LD) $(LINK) $(filter %.o,$^) $(CLIENT) $(CORE) -lnghttp2 $(CLIENT_LIBS) $(CORE_LIBS) -o $@

$(PEERS)/tensorflow: $(call peer_objects,grpc)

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

bench-peers: $(addprefix $(PEERS)/,socket tensord redis flight tensorflow delay) \
    $(BUILD)/bin/tensord $(TENSORFLOW)/installed
	@$(ISOLATED) python3 -B tests/bench/peers/compare.py $(BENCH)
