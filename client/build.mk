# The client library carries its own copy of the few core files that it uses.
CLIENT_OBJECTS := $(call objects,$(wildcard client/lib/*.c) \
  $(addprefix lib/base/,address.c allocator.c arena.c bytes.c error.c options.c text.c units.c) \
  $(addprefix lib/tensor/,content.c dtype.c view.c))
CLIENT_LIBS := -lprotobuf-nanopb
CLIENT := $(BUILD)/lib/libtensord-client.a

all: $(CLIENT) $(BUILD)/lib/libtensord-client.so.$(VERSION) $(BUILD)/bin/tensorctl
$(CLIENT) $(BUILD)/lib/libtensord-client.so.$(VERSION): $(CLIENT_OBJECTS)
$(BUILD)/lib/libtensord-client.so.$(VERSION): LIBS := $(CLIENT_LIBS)

$(BUILD)/bin/tensorctl: $(call objects,$(wildcard client/cli/*.c)) $(CLIENT) $(CORE)
$(BUILD)/bin/tensorctl: LIBS := $(CLIENT_LIBS) $(CORE_LIBS)
