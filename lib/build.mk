# $(call sources_in,FOLDERS) gives the C files there, at any depth.
sources_in = $(sort $(shell find $(1) -name '*.c'))

# These are the daemon's alone, so only the daemon and the tests link them.
SERVICE_OBJECTS := $(call objects,$(call sources_in,lib/wire lib/service lib/runtime/service)) \
  $(PROTOBUF_C_OBJECTS)
SERVICE_LIBS := -lprotobuf-c -lnghttp2 -lz
# The core library has no sockets either. net/ is for the daemon and the client library.
NET_OBJECTS := $(call objects,$(call sources_in,lib/net))
CORE_OBJECTS := $(filter-out $(SERVICE_OBJECTS) $(NET_OBJECTS),$(call objects,$(call sources_in,lib)))
CORE_LIBS := -ljansson -lzip -lz -lzstd -lsnappy -lm
CORE := $(BUILD)/lib/libtensord.a

all: $(CORE) $(BUILD)/lib/libtensord.so.$(VERSION)
$(CORE): $(CORE_OBJECTS)
# See tensord/plugin.h.
$(BUILD)/lib/libtensord.so.$(VERSION): $(filter-out $(BUILD)/obj/lib/runtime/plugin/%,$(CORE_OBJECTS))
$(BUILD)/lib/libtensord.so.$(VERSION): LIBS := $(CORE_LIBS)

# The kernels mark the loops to vectorise. None of them reads errno or the floating-point flags, and
# neither option changes a result. Clang would warn of each marked loop that has to call libm.
$(BUILD)/obj/lib/runtime/kernels/%.o: TD_CFLAGS += -fopenmp-simd -fno-math-errno -fno-trapping-math \
  $(if $(findstring clang,$(CC)),-Wno-pass-failed)

# The coder marks its loops in the same way.
$(BUILD)/obj/lib/delta/%.o: TD_CFLAGS += -fopenmp-simd $(if $(findstring clang,$(CC)),-Wno-pass-failed)
