# Of the formats it needs only its own, and so does without libzip.
DAEMON_OBJECTS := $(call objects,$(wildcard daemon/*.c lib/format/stored_*.c) lib/format/safetensors_header.c) \
  $(SERVICE_OBJECTS) $(filter-out $(BUILD)/obj/lib/format/%,$(CORE_OBJECTS))

all: $(BUILD)/bin/tensord
$(BUILD)/bin/tensord: $(call lto_objects,$(DAEMON_OBJECTS))
$(BUILD)/bin/tensord: LIBS := $(LTO) -rdynamic -luv -lssl -lcrypto -lsystemd $(SERVICE_LIBS) $(CORE_LIBS)
