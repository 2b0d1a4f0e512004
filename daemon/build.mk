all: $(BUILD)/bin/tensord
$(BUILD)/bin/tensord: $(call objects,$(wildcard daemon/*.c)) $(SERVICE_OBJECTS) $(CORE)
$(BUILD)/bin/tensord: LIBS := -luv $(SERVICE_LIBS) $(CORE_LIBS)
