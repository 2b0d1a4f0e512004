OPENSSL ?= 1
ZSTD ?= 1
HAS_TLS := $(filter-out 0,$(OPENSSL))
HAS_CODER := $(filter-out 0,$(ZSTD))

# The client library carries its own copy of the few core files that it uses.
CLIENT_OBJECTS := $(call objects, \
  $(filter-out client/lib/$(if $(HAS_TLS),tls_absent,tls).c \
    client/lib/$(if $(HAS_CODER),coding_absent,coding).c,$(wildcard client/lib/*.c)) \
  $(addprefix lib/base/,address.c bytes.c error.c file.c mapping.c options.c task_queue.c text.c units.c \
    user.c memory/allocator.c memory/arena.c) \
  $(addprefix lib/tensor/,content.c dtype.c lengths.c view.c) \
  $(if $(HAS_CODER),$(call sources_in,lib/delta),lib/delta/pace.c)) $(NET_OBJECTS)
CLIENT_LIBS := -lprotobuf-nanopb $(if $(HAS_TLS),-lssl -lcrypto) $(if $(HAS_CODER),-lzstd)
CLIENT := $(BUILD)/lib/libtensord-client.a

# Built alone, it needs none of the daemon's packages.
ifeq ($(filter-out client install-client,$(or $(MAKECMDGOALS),all)),)
PACKAGE_GROUPS := client $(if $(HAS_TLS),tls) $(if $(HAS_CODER),zstd)
GENERATED_HEADERS := $(filter %.pb.h,$(GENERATED_HEADERS))
endif

.PHONY: client install-client
all: client $(BUILD)/bin/tensorctl
client: $(CLIENT) $(BUILD)/lib/libtensord-client.so.$(VERSION)
$(CLIENT) $(BUILD)/lib/libtensord-client.so.$(VERSION): $(CLIENT_OBJECTS)
$(BUILD)/lib/libtensord-client.so.$(VERSION): LIBS := $(CLIENT_LIBS)

$(BUILD)/bin/tensorctl: $(call objects,$(call sources_in,client/cli)) $(CLIENT) $(CORE)
# libresolv is the part of glibc that has base64.
CLI_LIBS := -lresolv
$(BUILD)/bin/tensorctl: LIBS := $(CLI_LIBS) $(CLIENT_LIBS) $(CORE_LIBS)

install-client: client
	$(call install_library,libtensord-client,client/lib/include,client/lib/tensord-client.pc.in)
	install -m 644 $(addprefix lib/include/tensord/,status.h view.h) '$(DESTDIR)$(INCLUDEDIR)/tensord'
