FUZZ_TARGETS := $(basename $(notdir $(wildcard tests/fuzz/targets/*.c)))
REPLAYS := $(FUZZ_TARGETS:%=$(BUILD)/tests/replay/%)
FUZZERS := $(FUZZ_TARGETS:%=$(BUILD)/tests/fuzzers/%)

$(BUILD)/lib/libfuzzing.a: $(call objects,$(filter-out %/replay.c %/mutator.c,$(wildcard tests/fuzz/*.c)) \
  $(filter-out %/main.c,$(call sources_in,client/cli)) \
  $(wildcard daemon/config/*.c) \
  $(addprefix daemon/,log.c access/network.c access/secret.c access/token_line.c access/tokens.c \
    listen/socket.c)) \
  $(NET_OBJECTS) $(SERVICE_OBJECTS)

# All but the target is in archives, so that a target can stand in for a whole object file.
FUZZ_PARTS := $(BUILD)/obj/tests/fuzz/targets/%.o $(BUILD)/lib/libfuzzing.a $(SUPPORT) $(CLIENT) \
  $(CORE)
FUZZ_LIBS := -lcmocka -lcrypto -lsystemd $(SERVICE_LIBS) $(CLI_LIBS) $(CLIENT_LIBS) $(CORE_LIBS)

$(REPLAYS): $(BUILD)/tests/replay/%: $(BUILD)/obj/tests/fuzz/replay.o $(FUZZ_PARTS)
	$(call say,LD) $(LINK) $^ $(FUZZ_LIBS) -o $@

$(FUZZERS): $(BUILD)/tests/fuzzers/%: $(BUILD)/obj/tests/fuzz/mutator.o $(FUZZ_PARTS)
	$(call say,LD) $(LINK) -fsanitize=fuzzer $^ $(FUZZ_LIBS) -o $@

$(filter %/follower,$(REPLAYS) $(FUZZERS)): FUZZ_LIBS += -Wl,--wrap=td_following_pause

UNIT_TESTS += $(REPLAYS)
test test-unit: $(REPLAYS)

.PHONY: fuzz fuzz-with-clang
fuzz: | packages
	@$(MAKE) --no-print-directory CC=clang SANITIZE=fuzzer-no-link,address,undefined fuzz-with-clang

fuzz-with-clang: $(FUZZERS)
	@python3 tests/fuzz/run.py $(BUILD)/tests/fuzzers $(FUZZ)
