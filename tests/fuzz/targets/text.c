// What people write: the daemon's flags, configuration and tokens; sizes, times and addresses; the
// names of devices and of files; signatures; patterns; and the head of an HTTP/1 request.
#include <errno.h>
#include <grp.h>
#include <regex.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/address.h"
#include "base/machine.h"
#include "base/units.h"
#include "daemon/access/token_line.h"
#include "daemon/access/tokens.h"
#include "daemon/config/config.h"
#include "daemon/config/lines.h"
#include "device/file/name.h"
#include "device/name.h"
#include "runtime/graph/signature.h"
#include "runtime/kernels/io/pattern.h"
#include "tensor/names.h"
#include "tensord/store.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/words.h"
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

static void configure(int argc, char **argv) {
  td_config config;
  if (succeeded(td_config_init(&config, argc, argv, &last_error))) {
    assert_in_range(config.threads, 1, TD_MAX_THREADS);
    assert_true(config.memory_limit >= TD_MIB && config.stall_timeout > 0);
  }
  td_config_fini(&config);
}

static void read_config(td_span text) {
  td_path path = fuzz_file("tensord.conf", text);
  configure(3, (char *[]){"tensord", "--config", path.text, NULL});
}

// The two flags with that word would read a file outside.
static void read_flags(td_span text) {
  if (memmem(text.data, text.size, "config", strlen("config"))) return;
  td_arena arena = {0};
  words given = split_words("tensord", text, &arena);
  configure(given.count, given.items);
  td_arena_fini(&arena);
}

static bool is_granted(const td_token_line *line, td_access access, const char *name) {
  bool is_found = false;
  for (const td_grant *grant = line->grants; grant < line->grants + line->grant_count; grant++)
    is_found |= grant->access >= access && td_starts_with(name, grant->prefix);
  return is_found;
}

// A line's principal may do just what the line grants, to each start of each of its prefixes.
static td_code check_line(void *tokens, char *text, unsigned number, td_error *error) {
  (void)number;
  td_token_line line;
  assert_ok(td_token_line_parse(text, &line, error));
  td_credentials credentials = td_make_credentials(td_span_of(line.token ? line.token : ""));
  const td_token *token = line.token ? td_tokens_find(tokens, &credentials)
                                     : td_tokens_find_subject(tokens, td_span_of(line.subject));
  assert_non_null(token);
  for (size_t i = 0; i < line.grant_count; i++) {
    char *name = strdup(line.grants[i].prefix);
    for (size_t size = strlen(name) + 1; size-- > 0;) {
      name[size] = '\0';
      for (td_access access = 0; access < TD_ACCESSES; access++)
        assert_true(td_principal_may(token->principal, access, name) ==
                    is_granted(&line, access, name));
      assert_true(td_principal_narrow(token->principal, (const char *[]){name}).count > 0);
    }
    free(name);
  }
  return TD_OK;
}

static void read_tokens(td_span text) {
  td_logger logger;
  td_logger_init(&logger);
  logger.level = TD_LOG_ERROR;
  td_tokens tokens = {0};
  td_path path = fuzz_file("tokens", text);
  if (succeeded(td_tokens_load(&tokens, path.text, &logger, &last_error)))
    assert_ok(td_read_lines(path.text, check_line, &tokens, &last_error));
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

// The C library must see the same number, which the unit multiplies.
static void assert_quantity(const char *text, uint64_t value,
                            td_code (*parse)(const char *, uint64_t *, td_error *)) {
  char *suffix;
  char one[16];
  long double number = strtold(text, &suffix);
  snprintf(one, sizeof one, "1%s", suffix + strspn(suffix, " "));
  uint64_t unit;
  assert_ok(parse(one, &unit, &last_error));
  long double excess = (long double)value - number * unit;
  assert_true(value <= INT64_MAX && excess > -2 && excess < 2);
}

static void assert_address(const td_address *address) {
  assert_true(*(address->is_unix ? address->path : address->host));
  assert_true(address->is_unix || strtoul(address->port, NULL, 10) <= UINT16_MAX);
}

// A bundle's name must come back from its file's, unless that was cut.
static void assert_file_name(const char *name) {
  td_file_name file = td_file_name_make(name, 1, ".safetensors");
  td_file_facts parsed;
  assert_null(strchr(file.text, '/'));
  assert_true(td_file_name_parse(file.text, &parsed) && parsed.version == 1);
  assert_string_equal(parsed.name.text, strchr(file.text, '~') ? file.text : name);
}

// A link's name must give back all that it was made from.
static void assert_link_name(const td_file_facts *facts) {
  if (!td_file_name_holds(facts->name.text)) return;
  td_bundle *bundle;
  assert_ok(
      td_bundle_create(NULL, &(td_bundle_parts){.name = facts->name.text}, &bundle, &last_error));
  bundle->version = facts->version;
  bundle->keep = facts->keep;
  bundle->expires = facts->expires;
  td_file_facts parsed;
  assert_true(td_file_name_parse(td_file_name_of(bundle, true).text, &parsed) && parsed.is_link);
  assert_string_equal(parsed.name.text, facts->name.text);
  assert_int_equal(parsed.version, facts->version);
  assert_int_equal(parsed.keep, facts->keep);
  assert_int_equal(parsed.expires, facts->expires);
  td_bundle_release(bundle);
}

static void parse_word(td_span text) {
  char *word = strndup((const char *)text.data, text.size);
  uint64_t value;
  if (succeeded(td_parse_size(word, &value, &last_error)))
    assert_quantity(word, value, td_parse_size);
  if (succeeded(td_parse_duration(word, &value, &last_error)))
    assert_quantity(word, value, td_parse_duration);
  td_address address;
  if (succeeded(td_address_parse(word, &address, &last_error))) assert_address(&address);
  td_file_facts facts;
  if (td_file_name_parse(word, &facts)) {
    assert_file_name(facts.name.text);
    assert_link_name(&facts);
  }
  if (succeeded(td_check_bundle_name(word, &last_error))) assert_file_name(word);
  free(word);
}

// The words are the inputs, the outputs and the attributes, and then a value for each of those.
static void parse_signature(td_span text) {
  enum { FIRST_VALUE = 4 };
  td_arena arena = {.allocator = td_pool_allocator(fuzz_pool())};
  words given = split_words("Op", text, &arena);
  char **word = given.items;
  td_op_def def;
  if (given.count >= FIRST_VALUE &&
      succeeded(td_signature_parse(
          &(td_signature){sizeof(td_signature), word[0], word[1], word[2], word[3], false}, &arena,
          &def, &last_error))) {
    for (size_t i = 0; i < def.attr_count && word[FIRST_VALUE + i]; i++)
      succeeded(
          td_attr_parse(&def.attrs[i], word[FIRST_VALUE + i], &arena, &(td_attr){0}, &last_error));
  }
  td_arena_fini(&arena);
}

// On these, POSIX's expressions mean the same as RE2's, and take no long time.
static bool is_common_ground(const char *text) {
  enum { LONGEST = 24 };
  for (const char *at = text; *at; at++) {
    if (*at < ' ' || *at > '~' || *at == '\\' || at - text == LONGEST) return false;
  }
  return true;
}

static void compare_matches(const td_pattern *pattern, const char *source, const char *subject) {
  bool matches = td_pattern_matches(pattern, td_span_of(subject));
  if (!is_common_ground(source) || !is_common_ground(subject)) return;
  regex_t theirs;
  regmatch_t found;
  assert_int_equal(regcomp(&theirs, source, REG_EXTENDED), 0);
  assert_int_equal(matches, regexec(&theirs, subject, 1, &found, 0) == 0 && found.rm_so == 0 &&
                                !subject[found.rm_eo]);
  regfree(&theirs);
}

// The words are a pattern and a text.
static void match_pattern(td_span text) {
  td_arena arena = {0};
  words given = split_words("", text, &arena);
  td_pattern pattern;
  if (given.count > 2 &&
      succeeded(td_pattern_parse(td_span_of(given.items[1]), &pattern, &last_error)))
    compare_matches(&pattern, given.items[1], given.items[2]);
  td_arena_fini(&arena);
}

// The first byte says which it is.
void fuzz(td_span input) {
  static void (*const parsers[])(td_span) = {read_config,     read_tokens,  find_device,
                                             parse_head,      read_flags,   parse_word,
                                             parse_signature, match_pattern};
  if (input.size == 0) return;
  uint8_t kind = *td_span_take(&input, 1).data;
  parsers[kind % TD_COUNT_OF(parsers)](input);
}
