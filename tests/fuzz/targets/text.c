// What people write: the configuration, the tokens, device names, and the head of an HTTP/1
// request.
#include <errno.h>
#include <grp.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/machine.h"
#include "daemon/config.h"
#include "daemon/tokens.h"
#include "device/name.h"
#include "tensord/store.h"
#include "tests/fuzz/fuzz.h"
#include "wire/http.h"

// These three stand in for the real ones, so that a setting looks at nothing outside.

int access(const char *name, int type) {
  (void)type;
  errno = ENOENT;
  return strchr(name, '.') ? 0 : -1;
}

struct group *getgrnam(const char *name) {
  (void)name;
  return NULL;
}

uint64_t td_machine_memory(void) {
  return TD_GIB;
}

static void read_config(td_span text) {
  td_path path = fuzz_file("tensord.conf", text);
  char *arguments[] = {"tensord", "--config", path.text, NULL};
  td_config config;
  if (succeeded(td_config_init(&config, 3, arguments, &last_error))) {
    assert_in_range(config.threads, 1, TD_MAX_THREADS);
    assert_true(config.memory_limit >= TD_MIB && config.stall_timeout > 0);
  }
  td_config_fini(&config);
}

static void read_tokens(td_span text) {
  td_logger logger;
  td_logger_init(&logger);
  logger.level = TD_LOG_ERROR;
  td_tokens tokens = {0};
  succeeded(td_tokens_load(&tokens, fuzz_file("tokens", text).text, &logger, &last_error));
  td_tokens_fini(&tokens);
}

// A name finds a device only if it is a name, and means that device.
static void find_device(td_span text) {
  td_store_options options = {.struct_size = sizeof options, .pool = fuzz_pool(), .cpu_devices = 2};
  td_store *store;
  assert_ok(td_store_create(&options, &store, &last_error));
  char *name = strndup((const char *)text.data, text.size);
  td_device *device;
  if (succeeded(td_store_find_device(store, name, &device, &last_error))) {
    td_device_spec spec;
    td_device_spec full;
    assert_true(td_device_spec_parse(name, &spec));
    assert_true(td_device_spec_parse(td_device_name(device), &full));
    assert_true(td_device_spec_matches(&spec, &full));
  }
  free(name);
  td_store_destroy(store);
}

static void assert_inside(td_span part, td_span whole) {
  assert_true(part.size == 0 || memmem(whole.data, whole.size, part.data, part.size));
}

static void parse_head(td_span text) {
  td_http_request request;
  bool is_whole;
  if (!succeeded(td_http_parse(text, &request, &is_whole, &last_error)) || !is_whole) return;
  assert_inside(request.method, text);
  assert_inside(request.path, text);
  assert_inside(request.token, text);
}

// The first byte says which it is.
void fuzz(td_span input) {
  static void (*const parsers[])(td_span) = {read_config, read_tokens, find_device, parse_head};
  if (input.size == 0) return;
  uint8_t kind = *td_span_take(&input, 1).data;
  parsers[kind % TD_COUNT_OF(parsers)](input);
}
