# It reads and writes none of users' tensor files, and so does without libzip.
USERS_FORMATS := $(addprefix $(BUILD)/obj/lib/format/,npy/% reader.o writer.o pb.o strings.o \
  safetensors/read.o safetensors/write.o)
# A follower connects as a client does.
CONNECTING := $(addprefix client/lib/,coding.c default_address.c dial.c settings.c socket.c tls.c)
DAEMON_OBJECTS := $(call objects,$(call sources_in,daemon) $(CONNECTING)) $(NET_OBJECTS) $(SERVICE_OBJECTS) \
  $(filter-out $(USERS_FORMATS),$(CORE_OBJECTS))
DAEMON_LIBS := -rdynamic -luv -lssl -lcrypto -lsystemd $(SERVICE_LIBS) $(CORE_LIBS)

all: $(BUILD)/bin/tensord
$(BUILD)/bin/tensord: $(call lto_objects,$(DAEMON_OBJECTS))
$(BUILD)/bin/tensord: LIBS := $(LTO) $(DAEMON_LIBS)
