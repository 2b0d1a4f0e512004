DAEMON_OBJECTS := $(call objects,$(wildcard daemon/*.c)) $(SERVICE_OBJECTS) $(CORE_OBJECTS)

all: $(BUILD)/bin/tensord
$(BUILD)/bin/tensord: $(call lto_objects,$(DAEMON_OBJECTS))
$(BUILD)/bin/tensord: LIBS := $(LTO) -luv $(SERVICE_LIBS) $(CORE_LIBS)
