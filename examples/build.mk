EXAMPLES := $(patsubst %.c,$(BUILD)/%,$(wildcard examples/*.c))

.PHONY: demo examples
examples: $(EXAMPLES)

$(BUILD)/examples/%: $(BUILD)/obj/examples/%.o $(CLIENT) $(CORE)
	$(call say,LD) $(LINK) $^ $(CLIENT_LIBS) $(CORE_LIBS) -o $@

demo: $(BUILD)/bin/tensord $(BUILD)/bin/tensorctl
	@examples/demo.sh $(BUILD)
