// What the client library hears from a peer, and its token file. There is no socket.
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "client/lib/dial.h"
#include "client/lib/socket.h"
#include "delta/block.h"
#include "tensor/view.h"
#include "tensord/client.h"
#include "tests/fuzz/fuzz.h"
#include "wire/frame.h"

enum {
  CALLS = 1,   // A byte for each.
  REPLY = 2,   // The body of a frame.
  DATA = 3,    // The same.
  BYTES = 4,   // From the peer, as they are.
  HANG_UP = 5, // What follows is for the next connection.
  TOKEN = 6,   // The token file.
  MAPPED = 7,  // The file that each path with an @ names.
  BLOCK = 8,   // The body of a frame.
};

enum { MOST_CALLS = 8, MOST_ALLOCATED = 4 << 20, BUFFER_SIZE = 256, POSTS = 3 };

static struct {
  td_span parts; // For the connections to come.
  td_bytes said; // On this one.
  td_span unread;
  uint64_t seed;
  bool is_mapping;
} peer;

// The peer, in place of dial.c and socket.c.

static void say_frame(uint8_t type, td_span body) {
  uint8_t header[TD_MAX_FRAME_HEADER_SIZE];
  append(&peer.said, header, td_frame_write((td_frame){type, body.size}, header));
  append(&peer.said, body.data, body.size);
}

td_code td_dial(const td_address *address, uint64_t keepalive_ms, uint64_t deadline,
                td_cancel *cancel, int *out_socket, td_error *error) {
  (void)address, (void)keepalive_ms, (void)deadline, (void)cancel;
  peer.said.size = 0;
  td_field part = {0};
  while (next_part(&peer.parts, &part) && part.number != HANG_UP) {
    if (part.number == REPLY) say_frame(TD_FRAME_MESSAGE, part.bytes);
    if (part.number == DATA) say_frame(TD_FRAME_DATA, part.bytes);
    if (part.number == BLOCK) say_frame(TD_FRAME_BLOCK, part.bytes);
    if (part.number == BYTES) append(&peer.said, part.bytes.data, part.bytes.size);
  }
  peer.unread = td_bytes_span(&peer.said);
  // The library would try again after TD_UNAVAILABLE.
  if (peer.unread.size == 0) return td_fail(error, TD_PERMISSION_DENIED, "it has no more to say");
  *out_socket = open("/dev/null", O_RDONLY | O_CLOEXEC);
  return TD_OK;
}

int td_await(int socket, short events, uint64_t deadline, td_cancel *cancel) {
  (void)socket, (void)deadline, (void)cancel;
  return events;
}

td_code td_socket_send(int socket, struct iovec *parts, size_t count, bool has_more,
                       size_t *out_size, td_error *error) {
  (void)socket, (void)has_more, (void)error;
  for (*out_size = 0; count > 0; count--)
    *out_size += parts++->iov_len;
  return TD_OK;
}

td_code td_socket_receive(int socket, void *data, size_t capacity, bool may_block, size_t *out_size,
                          td_error *error) {
  (void)socket, (void)may_block;
  *out_size = 0;
  if (peer.unread.size == 0) return td_fail_lost("it hung up", error);
  *out_size = next_piece(&peer.seed, td_min(capacity, peer.unread.size));
  memcpy(data, td_span_take(&peer.unread, *out_size).data, *out_size);
  return TD_OK;
}

bool td_socket_has_ended(int socket) {
  (void)socket;
  return false;
}

bool td_socket_stays_here(int socket) {
  (void)socket;
  return true;
}

bool td_socket_is_remote(int socket) {
  (void)socket;
  return true;
}

// In place of the C library's, since a reply names the file to map and the size to fetch.

int open(const char *file, int oflag, ...) {
  if (peer.is_mapping)
    return openat(AT_FDCWD, fuzz_path(strchr(file, '@') ? "mapped" : "absent").text, oflag);
  return openat(AT_FDCWD, file, oflag, 0666);
}

void *aligned_alloc(size_t alignment, size_t size) {
  void *memory = NULL;
  errno = size > MOST_ALLOCATED ? ENOMEM : posix_memalign(&memory, alignment, size);
  return memory;
}

// What the header promises of a result. The sanitizers check whatever is touched.

// A peer may give a code and no message.
static bool is_granted(td_code code) {
  return code == TD_OK || (*last_error.message && succeeded(code));
}

static void touch(const void *data, size_t size) {
  assert_true(data || size == 0);
  for (const volatile char *at = data; at && size > 0; size--)
    (void)*at++;
}

static void touch_texts(const char *const *texts, size_t count) {
  for (size_t i = 0; i < count; i++) {
    assert_non_null(texts[i]);
    touch(texts[i], strlen(texts[i]) + 1);
  }
}

static void check_heading(const td_bundle_info *info) {
  touch_texts((const char *[]){info->name, info->device, info->path ? info->path : ""}, 3);
  for (size_t i = 0; i < info->metadata_count; i++)
    touch_texts((const char *[]){info->metadata[i].key, info->metadata[i].value}, 2);
}

static void check_bundle(const td_bundle_info *info, bool has_data) {
  check_heading(info);
  uint64_t size = 0;
  for (size_t i = 0; i < info->count; i++) {
    const td_view *view = &info->tensors[i];
    touch_texts(&view->name, 1);
    assert_ok(td_view_check(view, &last_error));
    if (has_data) touch(view->data, view->size);
    size += view->size;
  }
  assert_int_equal(size, info->size);
}

static bool check_entry(void *context, const td_bundle_info *info) {
  (void)context;
  check_heading(info);
  assert_null(info->tensors);
  return !info->is_damaged;
}

static bool check_device(void *context, const td_device_info *info) {
  (void)context;
  touch_texts(&info->name, 1);
  return info->used <= info->limit;
}

static bool check_function(void *context, const td_function_info *info) {
  (void)context;
  touch_texts((const char *[]){info->name, info->inputs, info->outputs, info->attrs}, 4);
  touch_texts(info->return_tensors, info->return_tensor_count);
  touch_texts(info->unused_keys, info->unused_key_count);
  return *info->name;
}

// The calls. Some have a second form.

typedef void call(td_client *client, bool is_second);

static td_fetch plain_fetch(bool take) {
  return (td_fetch){.struct_size = sizeof(td_fetch), .name = "a", .take = take};
}

static void fetch_into(td_client *client, bool take, void *buffer) {
  td_fetch fetch = plain_fetch(take);
  fetch.buffer = buffer;
  fetch.capacity = buffer ? BUFFER_SIZE : 0;
  td_bundle_info *info = NULL;
  if (is_granted(td_client_fetch(client, &fetch, &info, &last_error))) check_bundle(info, true);
  td_bundle_info_free(info);
}

static void fetch_whole(td_client *client, bool take) {
  fetch_into(client, take, NULL);
}

static void fetch_to_buffer(td_client *client, bool take) {
  fetch_into(client, take, (char[BUFFER_SIZE]){0});
}

static void fetch_with_base(td_client *client, bool names_version) {
  static uint8_t held[TD_DELTA_LEAST_TRANSFER_SIZE];
  td_fetch fetch = plain_fetch(false);
  fetch.base = &(td_view){.dtype = TD_UINT8, .data = held, .size = sizeof held};
  fetch.base_count = 1;
  fetch.base_version = names_version;
  td_bundle_info *info = NULL;
  if (is_granted(td_client_fetch(client, &fetch, &info, &last_error))) check_bundle(info, true);
  td_bundle_info_free(info);
}

// What is not read is left for the next call to skip.
static void fetch_pieces(td_client *client, bool take) {
  td_fetch fetch = plain_fetch(take);
  td_bundle_info *info;
  if (!is_granted(td_client_fetch_begin(client, &fetch, &info, &last_error))) return;
  check_bundle(info, false);
  char buffer[BUFFER_SIZE];
  for (size_t left = td_min(info->size, sizeof buffer), size; left > 0; left -= size) {
    size = next_piece(&peer.seed, left);
    if (!is_granted(td_client_fetch_read(client, buffer + sizeof buffer - size, size, &last_error)))
      break;
  }
  td_bundle_info_free(info);
}

static void map(td_client *client, bool is_private) {
  td_fetch fetch = plain_fetch(false);
  td_bundle_info *info = NULL;
  peer.is_mapping = true;
  td_code code =
      (is_private ? td_client_map_private : td_client_map)(client, &fetch, &info, &last_error);
  peer.is_mapping = false;
  if (is_granted(code)) check_bundle(info, true);
  td_bundle_info_free(info);
}

static void stat_or_share(td_client *client, bool is_share) {
  td_fetch fetch = plain_fetch(false);
  td_bundle_info *info;
  if (!is_granted(
          (is_share ? td_client_share : td_client_stat)(client, &fetch, &info, &last_error)))
    return;
  check_bundle(info, false);
  if (is_share) {
    touch(info->ipc_handle, 64);
    touch(info->gpu_uuid, 16);
    touch(info->offsets, info->count * sizeof *info->offsets);
    is_granted(td_client_unshare(client, info->version, &last_error));
  }
  td_bundle_info_free(info);
}

static void fetch_or_stat_many(td_client *client, bool is_stat) {
  td_fetch fetches[] = {plain_fetch(false), plain_fetch(false), plain_fetch(false)};
  td_bundle_info *infos[TD_COUNT_OF(fetches)];
  bool is_done = is_granted((is_stat ? td_client_stat_many : td_client_fetch_many)(
      client, fetches, TD_COUNT_OF(fetches), infos, &last_error));
  for (size_t i = 0; i < TD_COUNT_OF(fetches); i++) {
    assert_true(is_done || !infos[i]);
    if (infos[i]) check_bundle(infos[i], !is_stat);
    td_bundle_info_free(infos[i]);
  }
}

static bool accept_reset(void *context, bool is_complete) {
  (void)context, (void)is_complete;
  return true;
}

static void list_or_watch(td_client *client, bool is_watch) {
  td_watch watch = {.struct_size = sizeof watch, .name = "a", .visit_reset = accept_reset};
  is_granted(is_watch ? td_client_watch(client, &watch, check_entry, NULL, &last_error)
                      : td_client_list(client, NULL, NULL, check_entry, NULL, &last_error));
}

static void check_followers(const td_follower_info *const *infos, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const td_follower_info *info = infos[i];
    touch_texts((const char *[]){info->name, info->source, info->relay, info->error}, 4);
  }
}

static void status_or_devices(td_client *client, bool is_devices) {
  td_daemon_status *status = NULL;
  td_code code = is_devices ? td_client_devices(client, check_device, NULL, &last_error)
                            : td_client_status(client, &status, &last_error);
  if (!is_granted(code) || !status) return;
  touch_texts(&status->version, 1);
  for (size_t i = 0; i < status->op_count; i++) {
    touch_texts(&status->ops[i].op, 1);
    assert_in_range(status->ops[i].code, TD_OK, TD_UNAUTHENTICATED);
  }
  check_followers(status->sources, status->source_count);
  check_followers(status->followers, status->follower_count);
  td_daemon_status_free(status);
}

static void check_client(const td_client_info *info) {
  touch_texts((const char *[]){info->address, info->name, info->token_name, info->protocol,
                               info->last_name},
              5);
  for (size_t i = 0; i < info->activity_count; i++) {
    const td_activity_info *activity = info->activities[i];
    touch_texts((const char *[]){activity->op, activity->state, activity->name}, 3);
  }
}

static void list_clients(td_client *client) {
  td_client_report *report;
  if (!is_granted(td_client_list_clients(client, 0, &report, &last_error))) return;
  for (size_t i = 0; i < report->count; i++) {
    check_client(report->clients[i]);
    assert_true(i == 0 || report->clients[i - 1]->id <= report->clients[i]->id);
  }
  td_client_report_free(report);
}

static void list_prefixes(td_client *client) {
  td_prefix_report *report;
  if (!is_granted(td_client_list_prefixes(client, NULL, 0, &report, &last_error))) return;
  touch_texts(&report->total->prefix, 1);
  for (size_t i = 0; i < report->count; i++)
    touch_texts(&report->largest[i]->prefix, 1);
  td_prefix_report_free(report);
}

static void clients_or_prefixes(td_client *client, bool is_prefixes) {
  (is_prefixes ? list_prefixes : list_clients)(client);
}

static void list_or_import(td_client *client, bool is_import) {
  td_graph_registration graph = {.struct_size = sizeof graph, .name = "f"};
  td_function_info *info = NULL;
  td_code code = is_import ? td_client_import_graph(client, &graph, &info, &last_error)
                           : td_client_list_ops(client, NULL, check_function, NULL, &last_error);
  if (is_granted(code) && info) check_function(NULL, info);
  td_function_info_free(info);
}

static void send_or_post(td_client *client, bool is_post) {
  td_send send = {.struct_size = sizeof send, .name = "a"};
  if (!is_post) is_granted(td_client_send(client, &send, NULL, &last_error));
  size_t posted = 0;
  while (is_post && posted < POSTS && is_granted(td_client_post(client, &send, &last_error)))
    posted++;
  for (; posted > 0; posted--)
    is_granted(td_client_collect(client, NULL, &last_error));
}

static void open_or_write_draft(td_client *client, bool is_write) {
  td_send send = {.struct_size = sizeof send,
                  .name = is_write ? NULL : "a",
                  .tensors = &(td_view){"x", TD_UINT8, 1, (int64_t[]){3}, "abc", 3},
                  .count = 1,
                  .draft = 1};
  uint64_t number;
  is_granted(
      (is_write ? td_client_send : td_client_open_draft)(client, &send, &number, &last_error));
}

static void reserve(td_client *client, bool commits) {
  td_send send = {.struct_size = sizeof send,
                  .name = "a",
                  .tensors = &(td_view){"x", TD_UINT8, 1, (int64_t[]){3}, NULL, 3},
                  .count = 1};
  td_reservation *reservation;
  if (!is_granted(td_client_reserve(client, &send, &reservation, &last_error))) return;
  assert_memory_equal(td_reservation_data(reservation, 0), "\0\0", 3);
  if (commits) is_granted(td_client_commit(client, reservation, NULL, &last_error));
  td_client_cancel_reservation(client, reservation);
  td_reservation_free(reservation);
}

static bool check_queue(void *context, const td_queue_info *info) {
  (void)context;
  touch_texts((const char *[]){info->name, info->device}, 2);
  return true;
}

static void pop_or_list_queues(td_client *client, bool is_listing) {
  td_pop pop = {.struct_size = sizeof pop, .name = "q", .count = 2};
  td_delivery *delivery = NULL;
  td_code code = is_listing ? td_client_list_queues(client, NULL, check_queue, NULL, &last_error)
                            : td_client_pop(client, &pop, &delivery, &last_error);
  if (!is_granted(code) || !delivery) return;
  assert_in_range(delivery->lease.count, 1, pop.count);
  touch(delivery->deliveries, delivery->lease.count * sizeof *delivery->deliveries);
  for (size_t i = 0; i < delivery->lease.count; i++)
    check_bundle(delivery->items[i], true);
  is_granted(td_client_confirm(client, &delivery->lease, &last_error));
  td_delivery_free(delivery);
}

// The channel's buffer would hide a read past the end of a reply.
static void decode_alone(td_span reply) {
  void *copy = memcpy(malloc(reply.size), reply.data, reply.size);
  is_granted(td_decode_reply(copy, reply.size, NULL, &last_error));
  free(copy);
}

static td_client *connect_with(td_span token) {
  td_path path = token.size ? fuzz_file("token", token) : (td_path){""};
  td_client_options options = {
      .struct_size = sizeof options, .address = "unix:peer", .token_file = path.text};
  td_client *client = NULL;
  is_granted(td_client_connect(&options, &client, &last_error));
  return client;
}

void fuzz(td_span input) {
  static call *const calls[] = {fetch_whole,
                                fetch_to_buffer,
                                fetch_pieces,
                                stat_or_share,
                                list_or_watch,
                                map,
                                status_or_devices,
                                list_or_import,
                                send_or_post,
                                open_or_write_draft,
                                fetch_with_base,
                                fetch_or_stat_many,
                                reserve,
                                pop_or_list_queues,
                                clients_or_prefixes};
  peer.parts = input;
  peer.seed = input.size;
  decode_alone(find_part(input, REPLY));
  if (find_part(input, MAPPED).size) fuzz_file("mapped", find_part(input, MAPPED));
  td_client *client = connect_with(find_part(input, TOKEN));
  td_span chosen = find_part(input, CALLS);
  for (size_t i = 0; client && i < td_min(chosen.size, MOST_CALLS); i++)
    calls[chosen.data[i] / 2 % TD_COUNT_OF(calls)](client, chosen.data[i] % 2);
  td_client_close(client);
  td_bytes_fini(&peer.said);
}
