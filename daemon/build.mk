# Of the formats it needs only its own and checkpoints, and so does without libzip.
DAEMON_FORMATS := stored_* json safetensors_header checkpoint_* assemble region table buffered input
DAEMON_OBJECTS := $(call objects,$(wildcard daemon/*.c daemon/*/*.c \
  $(DAEMON_FORMATS:%=lib/format/%.c))) \
  $(NET_OBJECTS) $(SERVICE_OBJECTS) $(filter-out $(BUILD)/obj/lib/format/%,$(CORE_OBJECTS))
DAEMON_LIBS := -rdynamic -luv -lssl -lcrypto -lsystemd $(SERVICE_LIBS) $(CORE_LIBS)

all: $(BUILD)/bin/tensord
$(BUILD)/bin/tensord: $(call lto_objects,$(DAEMON_OBJECTS))
$(BUILD)/bin/tensord: LIBS := $(LTO) $(DAEMON_LIBS)
