// Each allocation, file call and socket call of the client library fails in turn.
#include "tests/doubles/faults.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/daemon.h"
#include "tests/support/unit.h"

enum { SIZE = 70000, LARGE = 2 << 20, TIMEOUT_MS = 60000 };

// Placeholder p, and its Neg n.
#define GRAPH                                                                                      \
  "\n\35\n\1p\22\13Placeholder*\13\n\5dtype\22\0020\1"                                             \
  "\n\24\n\1n\22\3Neg\32\1p*\7\n\1T\22\0020\1"

static td_test_daemon server;
static td_client *witness; // It is used only while nothing fails.
static uint8_t content[LARGE];
static const td_view tensors[] = {{"x", TD_FLOAT32, 0, NULL, &(float){2}, 4},
                                  {"y", TD_UINT8, 1, (int64_t[]){SIZE}, content, SIZE}};
static const td_fetch fetch_a = {.struct_size = sizeof fetch_a, .name = "a"};

static td_send send_of(const char *name, size_t count) {
  static const td_metadata metadata = {"key", "value"};
  return (td_send){.struct_size = sizeof(td_send),
                   .name = name,
                   .device = "SHM:0",
                   .tensors = tensors,
                   .count = count,
                   .metadata = &metadata,
                   .metadata_count = 1};
}

static td_code check_and_free(td_code code, td_bundle_info **info) {
  if (code) return code;
  assert_string_equal((*info)->metadata[0].value, "value");
  for (size_t i = 0; i < (*info)->count; i++)
    assert_true(memcmp((*info)->tensors[i].data, tensors[i].data, tensors[i].size) == 0);
  td_bundle_info_free(*info);
  return TD_OK;
}

// The scenes. Those before `fetch` make the bundle "new".

static td_code send(td_client *client) {
  td_send request = send_of("new", 2);
  return td_client_send(client, &request, NULL, &last_error);
}

static td_code post(td_client *client) {
  td_send request = send_of("new", 1);
  TD_TRY(td_client_post(client, &request, &last_error));
  return td_client_collect(client, NULL, &last_error);
}

static td_code copy(td_client *client) {
  td_copy request = {sizeof request, "a", "new", "CPU:0", false};
  return td_client_copy(client, &request, NULL, &last_error);
}

static td_code write_draft(td_client *client) {
  td_send opening = send_of("new", 2);
  td_send write = {.struct_size = sizeof write, .tensors = tensors, .count = 2};
  TD_TRY(td_client_open_draft(client, &opening, &write.draft, &last_error));
  return td_client_send(client, &write, NULL, &last_error);
}

static td_code publish(td_client *client) {
  td_send request = send_of("new", 2);
  td_publisher *publisher;
  TD_TRY(td_publisher_create(&publisher, &last_error));
  td_code code = td_client_publish(client, publisher, &request, NULL, &last_error);
  td_publisher_destroy(publisher);
  return code;
}

static td_code import_and_call(td_client *client) {
  td_graph_registration graph = {sizeof graph,
                                 "f",
                                 GRAPH,
                                 sizeof GRAPH - 1,
                                 (const char *[]){"p"},
                                 1,
                                 (const char *[]){"n"},
                                 .output_count = 1};
  td_function_info *info;
  TD_TRY(td_client_import_graph(client, &graph, &info, &last_error));
  assert_string_equal(info->return_tensors[0], "n:0");
  td_function_info_free(info);
  td_invocation call = {sizeof call, "f", (const char *[]){"a:x"}, 1, .into = "new"};
  return td_client_call(client, &call, NULL, &last_error);
}

static td_code fetch(td_client *client) {
  td_bundle_info *info;
  return check_and_free(td_client_fetch(client, &fetch_a, &info, &last_error), &info);
}

// A client keeps a block of this size for its next fetch.
static td_code fetch_large(td_client *client) {
  td_fetch request = {.struct_size = sizeof request, .name = "large"};
  td_bundle_info *info;
  TD_TRY(td_client_fetch(client, &request, &info, &last_error));
  assert_true(memcmp(info->tensors[0].data, content, LARGE) == 0);
  td_bundle_info_free(info);
  return TD_OK;
}

static td_code fetch_delta(td_client *client) {
  td_fetch request = fetch_a;
  request.base = tensors;
  request.base_count = 2;
  td_bundle_info *info;
  TD_TRY(check_and_free(td_client_fetch(client, &request, &info, &last_error), &info));
  assert_true(td_client_traffic(client).moved < SIZE);
  return TD_OK;
}

static td_code fetch_many(td_client *client) {
  td_fetch fetches[] = {fetch_a, {.struct_size = sizeof(td_fetch), .name = "absent"}, fetch_a};
  td_bundle_info *infos[TD_COUNT_OF(fetches)];
  TD_TRY(td_client_stat_many(client, fetches, TD_COUNT_OF(fetches), infos, &last_error));
  assert_true(infos[0] && !infos[1] && infos[2]);
  for (size_t i = 0; i < TD_COUNT_OF(fetches); i++)
    td_bundle_info_free(infos[i]);
  TD_TRY(td_client_fetch_many(client, fetches, TD_COUNT_OF(fetches), infos, &last_error));
  assert_null(infos[1]);
  TD_TRY(check_and_free(TD_OK, &infos[0]));
  return check_and_free(TD_OK, &infos[2]);
}

static td_code map(td_client *client) {
  td_bundle_info *info;
  return check_and_free(td_client_map(client, &fetch_a, &info, &last_error), &info);
}

static td_code stream(td_client *client) {
  static uint8_t data[4 + SIZE];
  td_bundle_info *info;
  memset(data, 0, sizeof data);
  TD_TRY(td_client_fetch_begin(client, &fetch_a, &info, &last_error));
  td_bundle_info_free(info);
  TD_TRY(td_client_fetch_read(client, data, sizeof data, &last_error));
  assert_true(memcmp(data + 4, content, SIZE) == 0);
  return TD_OK;
}

static bool count_bundle(void *count, const td_bundle_info *info) {
  assert_string_equal(info->name, "a");
  return ++*(size_t *)count;
}

static bool count_op(void *count, const td_function_info *info) {
  assert_string_equal(info->name, "ZerosLike");
  return ++*(size_t *)count;
}

static bool count_device(void *count, const td_device_info *info) {
  *(size_t *)count += strstr(info->name, "SHM") != NULL;
  return true;
}

static td_code describe(td_client *client) {
  size_t counts[4] = {0};
  td_watch watch = {.struct_size = sizeof watch, .name = "a"};
  td_daemon_status *status;
  TD_TRY(td_client_list(client, "a", NULL, count_bundle, &counts[0], &last_error));
  TD_TRY(td_client_watch(client, &watch, count_bundle, &counts[1], &last_error));
  TD_TRY(td_client_list_ops(client, "ZerosLike", count_op, &counts[2], &last_error));
  TD_TRY(td_client_devices(client, count_device, &counts[3], &last_error));
  TD_TRY(td_client_status(client, &status, &last_error));
  assert_true(status->may_write && counts[0] == 1 && counts[1] == 1 && counts[2] == 1 &&
              counts[3] == 1);
  td_daemon_status_free(status);
  return TD_OK;
}

typedef td_code scene(td_client *client);

static size_t count_descriptors(void) {
  DIR *listing = opendir("/proc/self/fd");
  size_t count = 0;
  while (readdir(listing))
    count++;
  closedir(listing);
  return count;
}

// Returns whether the bundle "new" was there.
static bool remove_new(void) {
  for (uint64_t connections = 2; connections > 1; sched_yield()) {
    td_daemon_status *status;
    assert_ok(td_client_status(witness, &status, &last_error));
    connections = status->connections;
    td_daemon_status_free(status);
  }
  return td_client_remove(witness, "new", &last_error) == TD_OK;
}

static void attempt(scene *play, bool makes_new, long kinds) {
  td_client_options options = {.struct_size = sizeof options,
                               .address = server.address,
                               .timeout_ms = TIMEOUT_MS,
                               .encoding = TD_ENCODING_DELTA};
  td_client *client = NULL;
  last_error.message[0] = '\0';
  faults_plan()->kinds = kinds;
  td_code code = td_client_connect(&options, &client, &last_error);
  if (code == TD_OK) code = play(client);
  faults_plan()->kinds = 0;

  assert_true(code == TD_OK || (*last_error.message && faults_plan()->call[0]));
  if (code && client) assert_ok(fetch(client));
  td_client_close(client);
  bool is_made = remove_new();
  if (code != TD_UNKNOWN && is_made != (makes_new && code == TD_OK))
    fail_msg("call %ld, %s: %s, but the bundle is %s", (long)faults_plan()->first,
             faults_plan()->call, td_code_name(code), is_made ? "there" : "missing");
}

static void sweep(long kinds, int errnum, bool lasts) {
  static scene *const scenes[] = {
      send,        post, copy,   write_draft, publish,  import_and_call, fetch,
      fetch_delta, map,  stream, fetch_many,  describe, fetch_large};
  fault_plan *plan = faults_plan();
  size_t descriptors = count_descriptors();
  long blocks = plan->blocks;
  long struck = 0;
  for (size_t i = 0; i < TD_COUNT_OF(scenes) - (kinds != FAULT_MEMORY); i++) {
    plan->first = 0;
    do {
      plan->first++;
      plan->last = lasts ? LONG_MAX : plan->first;
      plan->errnum = errnum;
      plan->calls = plan->call[0] = 0;
      attempt(scenes[i], i < 6, kinds);
    } while (plan->call[0] && ++struck);
  }
  assert_true(struck > 0);
  assert_int_equal(plan->blocks, blocks);
  assert_int_equal(count_descriptors(), descriptors);
}

static void test_memory(void **state) {
  (void)state;
  sweep(FAULT_MEMORY, ENOMEM, false);
  sweep(FAULT_MEMORY, ENOMEM, true);
}

static void test_files(void **state) {
  (void)state;
  sweep(FAULT_FILE, EIO, false);
}

static void test_sockets(void **state) {
  (void)state;
  sweep(FAULT_SOCKET, ECONNRESET, false);
  sweep(FAULT_SOCKET, EINTR, false);
}

static char folder[] = P_tmpdir "/tensord-test-XXXXXX";

static int setup(void **state) {
  (void)state;
  uint64_t seed = 1;
  for (size_t i = 0; i < LARGE; i++)
    content[i] = (uint8_t)random_below(&seed, 256);
  assert_non_null(mkdtemp(folder));
  server = td_test_daemon_start((const char *[]){"--shm-dir", folder, "--no-gpu", NULL});
  witness = td_test_daemon_connect(&server);
  td_send request = send_of("a", 2);
  assert_ok(td_client_send(witness, &request, NULL, &last_error));
  request.name = "large";
  request.tensors = &(td_view){"", TD_UINT8, 1, (int64_t[]){LARGE}, content, LARGE};
  request.count = 1;
  assert_ok(td_client_send(witness, &request, NULL, &last_error));
  remove_new();
  return 0;
}

static int teardown(void **state) {
  (void)state;
  td_client_close(witness);
  assert_true(td_test_daemon_stop(&server));
  td_test_remove_folder(folder);
  return 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_memory),
      cmocka_unit_test(test_files),
      cmocka_unit_test(test_sockets),
  };
  return cmocka_run_group_tests(tests, setup, teardown);
}
