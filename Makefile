# One make process. Each folder's build.mk adds its own rules, and all output goes under build/.
#
#   make            the programs and the libraries; names any package that is missing
#   make client     the client library alone; install-client installs it; OPENSSL=0 leaves TLS out,
#                   and ZSTD=0 deltas and compression
#   make demo       start a daemon, send, list, fetch, compare, stop
#   make demo-cluster     train a Keras model with two daemons as its parameter servers
#   make test       the unit and integration tests; SANITIZE=address,undefined or SANITIZE=thread
#   make test-gpu   the GPU tests on a real GPU; test-large: round trips of several GiB
#   make test-tensorflow  real TensorFlow as the client, and its server as the reference
#   make fuzz       each parser under libFuzzer for five minutes; FUZZ='graph --seconds=60'
#   make test-faults      fail each allocation and system call in turn, and cut the power
#   make test-instructions    the daemon's instructions for a small request, against a budget
#   make test-release-client  the last release's clients with today's daemon
#   make soak       mixed clients, followers and queues, under kills and cut links
#   make coverage   the share of lines that the tests run
#   make bench      speed beside a bare socket; bench-grpc: beside TensorFlow's server
#   make bench-kernels    MatMul and AddV2 beside TensorFlow's; bench-checkpoints: saving and restoring
#   make bench-tensorflow as a remote device and a parameter server, beside TensorFlow's server
#   make bench-peers      beside Redis, Ray, gloo and three more; it rewrites docs/performance.md
#   make bench-growth     the cost of ten times the size, the count and the connections
#   make bench-publish    real training steps to 8 hosts, beside gloo, an XOR script and ZipNN;
#                         BENCH='first next many far' is the rows for followers
#   make lint       formatting, static analysis and layering; `make format` mends the first
#   make python     the Python package, in build/python; wheel: a wheel that needs no libraries
#   make test-wheel       installing that; test-git-install: from git; bench-python: beside C
#   make test-frameworks  the package with PyTorch and JAX; test-stable-abi: built for a newer Python
#   make bench-torch      sharded checkpoints, beside PyTorch's own files
#   make install    under DESTDIR and PREFIX
#   make deb        Debian packages, in build/deb; test-deb checks them, and test-systemd runs them

VERSION := 0.1.0
ABI := 0

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
DOCDIR ?= $(DATADIR)/doc/tensord
UNITDIR ?= $(PREFIX)/lib/systemd/system
SYSCONFDIR ?= $(if $(filter /usr /usr/local,$(PREFIX)),,$(PREFIX))/etc

comma := ,
BUILD := build$(if $(SANITIZE),/$(subst $(comma),-,$(SANITIZE)))$(if $(filter 0,$(OPENSSL)),/no-openssl)
BUILD := $(BUILD)$(if $(filter 0,$(ZSTD)),/no-zstd)$(if $(COVERAGE),/coverage)
GEN := build/gen

# With -Og, gcc cannot inline what xxHash insists on, nor see that a result is set on success.
CFLAGS ?= $(if $(SANITIZE),-Og -g1 -DXXH_NO_INLINE_HINTS -Wno-uninitialized,-O2 -g)
SANITIZER_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
WARNINGS := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes \
  -Wmissing-prototypes -Wvla $(if $(WERROR),-Werror)
TD_CPPFLAGS := -std=c11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DTD_VERSION='"$(VERSION)"' \
  -I. -Ilib -Ilib/include -Iclient/lib/include -isystem $(GEN)
TD_CPPFLAGS += $(if $(SANITIZE)$(COVERAGE),-DTD_CHECK_ASSERTIONS)
TD_CFLAGS := -fPIC -fvisibility=hidden -fno-semantic-interposition -fstack-protector-strong \
  -ffunction-sections -pthread $(SANITIZER_FLAGS)

COMPILE = $(CC) $(TD_CPPFLAGS) $(CPPFLAGS) $(TD_CFLAGS) $(WARNINGS) $(CFLAGS) -MD -MP
LINK = $(CC) -pthread -Wl,--as-needed,--gc-sections $(SANITIZER_FLAGS) $(CFLAGS) $(LDFLAGS)

# For `make coverage`. Optimising would merge lines.
ifdef COVERAGE
CFLAGS += -O0
TD_CFLAGS += --coverage
LDFLAGS += --coverage
LTO :=
endif

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

# Optimising the daemon as a whole speeds small sends by a fifth. It has objects of its own for that,
# since the installed libraries must not depend on one compiler's version. `make LTO=` turns it off.
# For x86, gcc clears and copies structs with `rep`, which is slower to start than a call of memset.
NO_REP := $(shell $(CC) -mstringop-strategy=libcall -E -xc /dev/null >/dev/null 2>&1 && \
  echo -mstringop-strategy=libcall)
LTO ?= $(if $(SANITIZE),,-O3 -flto=auto -fno-plt $(NO_REP))
lto_objects = $(if $(LTO),$(1:.o=.lto.o),$(1))

# Prints a short line in place of a command, unless V=1.
say = $(if $(V),,@printf '  %-6s %s\n' '$(1)' '$@';) mkdir -p $(@D) &&

MAKEFLAGS += --no-builtin-rules $(if $(filter clean,$(MAKECMDGOALS)),,-j$(shell nproc))
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean install packages
all:

# Only the goals that promise to work on a fresh machine install anything.
SELF_SUFFICIENT_GOALS := demo demo-cluster test bench bench-grpc bench-kernels bench-tensorflow \
  bench-checkpoints bench-peers bench-publish bench-growth coverage soak lint format deb fuzz \
  bench-python wheel
PACKAGE_GROUPS := build $(if $(filter test% bench% coverage soak wheel demo-cluster,$(MAKECMDGOALS)),test) \
  $(if $(filter fuzz,$(MAKECMDGOALS)),fuzz) \
  $(if $(filter python,$(MAKECMDGOALS)),python) \
  $(if $(filter test-instructions,$(MAKECMDGOALS)),profile) \
  $(if $(filter bench-grpc,$(MAKECMDGOALS)),load) \
  $(if $(filter bench-peers,$(MAKECMDGOALS)),peers) \
  $(if $(filter lint format,$(MAKECMDGOALS)),test lint) \
  $(if $(filter deb test-deb test-systemd,$(MAKECMDGOALS)),deb) \
  $(if $(filter test-systemd,$(MAKECMDGOALS)),guest)
packages:
	@CC='$(CC)' scripts/packages.sh \
	  $(if $(filter $(SELF_SUFFICIENT_GOALS) test-%,$(MAKECMDGOALS)),install,check) $(PACKAGE_GROUPS)

include proto/build.mk lib/build.mk daemon/build.mk client/build.mk examples/build.mk tests/build.mk \
  client/python/build.mk tests/python/build.mk tests/bench/peers/build.mk scripts/build.mk \
  tests/bench/publish/build.mk \
  tests/faults/build.mk tests/fuzz/build.mk tests/release/build.mk systemd/build.mk packaging/build.mk

$(BUILD)/obj/%.o: %.c | $(GENERATED_HEADERS) packages
	$(call say,CC) $(COMPILE) -c $< -o $@

$(BUILD)/obj/%.lto.o: %.c | $(GENERATED_HEADERS) packages
	$(call say,CC) $(COMPILE) $(LTO) -c $< -o $@

$(BUILD)/lib/%.a:
	$(call say,AR) rm -f $@ && $(AR) rcs $@ $^

# A library that lacks a symbol fails here, not in a user's program. Clang's sanitizers leave theirs
# to the program.
$(BUILD)/lib/%.so.$(VERSION):
	$(call say,LD) $(LINK) -shared -Wl,-soname,$*.so.$(ABI),--exclude-libs,ALL \
	  $(if $(SANITIZE),,-z defs) $^ $(LIBS) -o $@ && \
	  ln -sf $(@F) $(@D)/$*.so.$(ABI) && ln -sf $(@F) $(@D)/$*.so

$(BUILD)/bin/%:
	$(call say,LD) $(LINK) $^ $(LIBS) -o $@

# $(call install_output,COMMAND,PATH)
install_output = install -D -m 644 /dev/null '$(DESTDIR)$(2)' && $(1) > '$(DESTDIR)$(2)'

RELOCATE = sed -e 's|/usr/bin/tensord|$(BINDIR)/tensord|; s|/etc/tensord|$(SYSCONFDIR)/tensord|' \
  -e 's|@DOCDIR@|$(DOCDIR)|; s|@VERSION@|$(VERSION)|'
INSTALLED_CONFIG = $(SYSCONFDIR)/tensord/tensord.conf

# $(call install_library,NAME,HEADER FOLDER,PKG-CONFIG TEMPLATE)
define install_library
	install -d '$(DESTDIR)$(LIBDIR)/pkgconfig' '$(DESTDIR)$(INCLUDEDIR)/tensord'
	install -m 644 $(2)/tensord/*.h '$(DESTDIR)$(INCLUDEDIR)/tensord'
	install -m 644 $(BUILD)/lib/$(1).a $(BUILD)/lib/$(1).so.$(VERSION) '$(DESTDIR)$(LIBDIR)'
	ln -sf $(1).so.$(VERSION) '$(DESTDIR)$(LIBDIR)/$(1).so.$(ABI)'
	ln -sf $(1).so.$(ABI) '$(DESTDIR)$(LIBDIR)/$(1).so'
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|' \
	  -e 's|@VERSION@|$(VERSION)|; s|@CLIENT_LIBS@|$(CLIENT_LIBS)|' \
	  $(3) > '$(DESTDIR)$(LIBDIR)/pkgconfig/$(notdir $(basename $(3)))'
endef

install: all
	install -D -t '$(DESTDIR)$(BINDIR)' $(BUILD)/bin/tensord $(BUILD)/bin/tensorctl
	test -e '$(DESTDIR)$(INSTALLED_CONFIG)' || \
	  { $(call install_output,$(RELOCATE) daemon/tensord.conf,$(INSTALLED_CONFIG)); }
	$(call install_library,libtensord,lib/include,lib/tensord.pc.in)
	$(call install_library,libtensord-client,client/lib/include,client/lib/tensord-client.pc.in)
	$(foreach proto,$(PROTOS),install -D -m 644 $(proto) '$(DESTDIR)$(DATADIR)/tensord/$(proto)' &&) :

clean:
	rm -rf build

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
