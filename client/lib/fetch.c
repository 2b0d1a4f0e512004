// The calls that get one bundle: stat, fetch, map and share.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/allocator.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "base/options.h"
#include "base/units.h"
#include "client/lib/exchange.h"
#include "client/lib/info.h"

static bool put_rows(pb_ostream_t *stream, const void *subject) {
  const td_fetch *fetch = subject;
  return td_put_number(stream, tensord_v1_Rows_begin_tag, fetch->first_row) &&
         td_put_number(stream, tensord_v1_Rows_end_tag, (uint64_t)fetch->end_row);
}

static bool put_fetch(pb_ostream_t *stream, const void *subject) {
  const td_fetch *fetch = subject;
  bool ok = td_put_text(stream, tensord_v1_FetchRequest_name_tag, fetch->name);
  for (size_t i = 0; ok && i < fetch->tensor_count; i++) {
    // An empty key must be sent too, or asking for it would mean all the tensors.
    size_t size = strlen(fetch->tensors[i]);
    ok = td_put_head(stream, tensord_v1_FetchRequest_tensors_tag, size) &&
         pb_write(stream, (const pb_byte_t *)fetch->tensors[i], size);
  }
  return ok &&
         (!fetch->has_rows ||
          td_put_message(stream, tensord_v1_FetchRequest_rows_tag, put_rows, fetch)) &&
         td_put_number(stream, tensord_v1_FetchRequest_newer_than_tag, fetch->newer_than) &&
         td_put_number(stream, tensord_v1_FetchRequest_wait_ms_tag, (uint64_t)fetch->wait_ms) &&
         td_put_number(stream, tensord_v1_FetchRequest_if_version_tag, fetch->if_version);
}

struct describing {
  td_info *info;
  bool is_continued;
};

static bool visit_reply(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct describing *self = context;
  if (tag == tensord_v1_Reply_continued_tag) self->is_continued = number;
  return tag != tensord_v1_Reply_bundle_tag || td_info_merge(self->info, bytes);
}

static td_code read_description(td_client *client, td_info *info, td_error *error) {
  for (struct describing self = {info, true}; self.is_continued;) {
    pb_istream_t reply;
    TD_TRY(td_client_read_reply(client, &reply, error));
    self.is_continued = false;
    if (!td_visit_fields(&reply, visit_reply, &self)) return td_info_fail(info, client, error);
  }
  return td_info_is_whole(info) ? TD_OK : td_client_bad_reply(client, error);
}

static td_code read_tensors(td_client *client, const td_fetch *fetch, td_info *info,
                            td_error *error) {
  uint64_t needed = 0;
  for (size_t i = 0; i < info->bundle.count; i++)
    needed = td_round_up(needed, TD_ALIGNMENT) + info->tensors[i].size;
  bool fits = fetch->buffer && needed <= fetch->capacity;
  if (fetch->buffer && !fits && !fetch->take)
    return td_fail(error, TD_OUT_OF_RANGE,
                   "the bundle needs a buffer of %" PRIu64 " bytes, but this one has %zu", needed,
                   fetch->capacity);
  if (!fits) TD_TRY(td_block_init(&info->block, &client->spare, needed, error));

  char *start = fits ? fetch->buffer : info->block.data;
  for (size_t i = 0, offset = 0; i < info->bundle.count; i++) {
    td_view *view = &info->tensors[i];
    view->data = start + offset;
    TD_TRY(td_client_read_data(client, start + offset, view->size, error));
    offset = td_round_up(offset + view->size, TD_ALIGNMENT);
  }
  return TD_OK;
}

// The data of a take cannot be asked for again.
static td_code fail_taken(td_error *error) {
  return td_wrap(error, TD_DATA_LOSS, "the data of the take did not all arrive");
}

// One public call.
struct getting {
  td_fetch fetch;
  td_info *info;
};

static td_code listen_for_description(td_client *client, void *answer, td_error *error) {
  struct getting *self = answer;
  td_info_fini(self->info); // An earlier attempt may have begun on another version.
  TD_TRY(read_description(client, self->info, error));
  if (self->fetch.wait_ms) td_client_enter(client);
  return TD_OK;
}

static td_code listen_for_start(td_client *client, void *answer, td_error *error) {
  struct getting *self = answer;
  TD_TRY(listen_for_description(client, self, error));
  client->fetch_left = self->info->bundle.size;
  return TD_OK;
}

static td_code listen_for_whole(td_client *client, void *answer, td_error *error) {
  struct getting *self = answer;
  TD_TRY(listen_for_start(client, self, error));
  return read_tensors(client, &self->fetch, self->info, error);
}

static td_code ask(td_client *client, uint32_t kind, td_reply_listener *listen,
                   struct getting *self, td_error *error) {
  if (self->fetch.take && kind != tensord_v1_Request_fetch_tag)
    return td_fail(error, TD_INVALID_ARGUMENT, "only a fetch can take");
  td_exchange exchange = {.kind = self->fetch.take ? tensord_v1_Request_take_tag : kind,
                          .body = put_fetch,
                          .subject = &self->fetch,
                          .wait_ms = &self->fetch.wait_ms,
                          .listen = listen,
                          .answer = self};
  td_code code = td_client_exchange(client, &exchange, error);
  bool is_lost = self->fetch.take && self->info->bundle.name;
  return code && is_lost ? fail_taken(error) : code;
}

// One for each public call.
typedef td_code getter(td_client *client, struct getting *self, td_error *error);

static td_code stat_bundle(td_client *client, struct getting *self, td_error *error) {
  return ask(client, tensord_v1_Request_stat_tag, listen_for_description, self, error);
}

static td_code fetch_whole(td_client *client, struct getting *self, td_error *error) {
  client->refetch.size = 0;
  return ask(client, tensord_v1_Request_fetch_tag, listen_for_whole, self, error);
}

static td_code begin_fetch(td_client *client, struct getting *self, td_error *error) {
  client->refetch.size = 0;
  TD_TRY(ask(client, tensord_v1_Request_fetch_tag, listen_for_start, self, error));
  if (self->fetch.take) return TD_OK;
  self->fetch.if_version = self->info->bundle.version;
  self->fetch.wait_ms = 0;
  size_t size = td_body_size(put_fetch, &self->fetch);
  TD_TRY(td_bytes_reserve(&client->refetch, size, error));
  pb_ostream_t stream = pb_ostream_from_buffer(client->refetch.data, size);
  if (put_fetch(&stream, &self->fetch)) client->refetch.size = size;
  return TD_OK;
}

static td_code locate(td_client *client, uint32_t kind, struct getting *self, td_error *error) {
  TD_TRY(ask(client, kind, listen_for_description, self, error));
  td_info *info = self->info;
  info->bundle.offsets = info->offsets;
  bool is_sound = kind == tensord_v1_Request_map_tag
                      ? info->bundle.path != NULL
                      : info->bundle.ipc_handle && info->bundle.gpu_uuid;
  for (size_t i = 0; i < info->bundle.count; i++)
    is_sound &= td_add(info->offsets[i], info->tensors[i].size) <= info->stored_size;
  return is_sound ? TD_OK : td_client_bad_reply(client, error);
}

static td_code share_bundle(td_client *client, struct getting *self, td_error *error) {
  TD_TRY(locate(client, tensord_v1_Request_share_tag, self, error));
  client->shares++;
  return TD_OK;
}

static td_code map_file(td_info *info, bool is_private, td_error *error) {
  const char *path = info->bundle.path;
  int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return td_fail_errno(error, errno, "cannot open %s", td_quote(path).text);
  struct stat status;
  bool has_size = fstat(fd, &status) == 0 && (uint64_t)status.st_size == info->stored_size;
  // Few pages, if any, will be written, so none is counted against the system's memory ahead.
  int protection = is_private ? PROT_READ | PROT_WRITE : PROT_READ;
  int flags = is_private ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED;
  void *mapping = has_size ? mmap(NULL, info->stored_size, protection, flags, fd, 0) : MAP_FAILED;
  int errnum = errno;
  close(fd);
  if (!has_size) return td_fail(error, TD_DATA_LOSS, "%s has the wrong size", td_quote(path).text);
  if (mapping == MAP_FAILED)
    return td_fail_errno(error, errnum, "cannot map %s", td_quote(path).text);
  info->mapping = mapping;
  for (size_t i = 0; i < info->bundle.count; i++)
    info->tensors[i].data = (char *)mapping + info->offsets[i];
  return TD_OK;
}

// A replace may unlink the file before we open it. But the daemon checks the file before it
// answers, so if it names the same one twice, that is there and we cannot see it.
static td_code map_bundle(td_client *client, struct getting *self, bool is_private,
                          td_error *error) {
  td_client_enter(client);
  uint64_t deadline = self->fetch.wait_ms ? TD_NO_DEADLINE : client->channel.deadline;
  for (uint64_t missed = 0;; missed = self->info->bundle.version) {
    TD_TRY(locate(client, tensord_v1_Request_map_tag, self, error));
    td_code code = map_file(self->info, is_private, error);
    if (code != TD_NOT_FOUND) return code;
    if (self->info->bundle.version == missed)
      return td_wrap(error, TD_FAILED_PRECONDITION,
                     "the daemon's files are not visible here, so fetch the bundle");
    if (td_steady_now() > deadline)
      return td_wrap(error, TD_ABORTED, "the bundle is replaced faster than it can be mapped");
  }
}

static td_code map_shared(td_client *client, struct getting *self, td_error *error) {
  return map_bundle(client, self, false, error);
}

static td_code map_private(td_client *client, struct getting *self, td_error *error) {
  return map_bundle(client, self, true, error);
}

static td_code get(td_client *client, const td_fetch *fetch, getter *run, td_bundle_info **out_info,
                   td_error *error) {
  struct getting self;
  TD_TRY(td_options_copy(fetch, &self.fetch, sizeof self.fetch, error));
  self.info = td_allocate_zeroed(NULL, sizeof *self.info, error);
  if (!self.info) return TD_RESOURCE_EXHAUSTED;
  td_code code = run(client, &self, error);
  if (code)
    td_bundle_info_free(&self.info->bundle);
  else
    *out_info = &self.info->bundle;
  return code;
}

td_code td_client_stat(td_client *client, const td_fetch *fetch, td_bundle_info **out_info,
                       td_error *error) {
  return get(client, fetch, stat_bundle, out_info, error);
}

td_code td_client_fetch_begin(td_client *client, const td_fetch *fetch, td_bundle_info **out_info,
                              td_error *error) {
  return get(client, fetch, begin_fetch, out_info, error);
}

td_code td_client_fetch(td_client *client, const td_fetch *fetch, td_bundle_info **out_info,
                        td_error *error) {
  return get(client, fetch, fetch_whole, out_info, error);
}

td_code td_client_map(td_client *client, const td_fetch *fetch, td_bundle_info **out_info,
                      td_error *error) {
  return get(client, fetch, map_shared, out_info, error);
}

td_code td_client_map_private(td_client *client, const td_fetch *fetch, td_bundle_info **out_info,
                              td_error *error) {
  return get(client, fetch, map_private, out_info, error);
}

td_code td_client_share(td_client *client, const td_fetch *fetch, td_bundle_info **out_info,
                        td_error *error) {
  return get(client, fetch, share_bundle, out_info, error);
}

// The read that a lost connection cut short.
struct piece {
  void *data;
  size_t size;
  uint64_t fetch_left; // At its start.
};

static bool put_bytes(pb_ostream_t *stream, const void *subject) {
  const td_bytes *bytes = subject;
  return pb_write(stream, bytes->data, bytes->size);
}

static td_code listen_for_piece(td_client *client, void *answer, td_error *error) {
  const struct piece *piece = answer;
  td_info info = {0};
  td_code code = read_description(client, &info, error);
  uint64_t size = info.bundle.size;
  td_info_fini(&info);
  if (code) return code;
  if (size < piece->fetch_left) return td_client_bad_reply(client, error);
  client->fetch_left = size;
  TD_TRY(td_client_skip_data(client, size - piece->fetch_left, error));
  return td_client_read_data(client, piece->data, piece->size, error);
}

static td_code refetch(td_client *client, struct piece *piece, td_error *error) {
  td_exchange exchange = {.kind = tensord_v1_Request_fetch_tag,
                          .body = put_bytes,
                          .subject = &client->refetch,
                          .listen = listen_for_piece,
                          .answer = piece};
  td_code code = td_client_continue(client, &exchange, error);
  if (code != TD_ABORTED && code != TD_NOT_FOUND) return code;
  return td_wrap(error, TD_ABORTED, "the connection was lost, and that version is gone");
}

td_code td_client_fetch_read(td_client *client, void *data, size_t size, td_error *error) {
  if (size > client->fetch_left)
    return td_fail(error, TD_OUT_OF_RANGE, "cannot read %zu bytes: the fetch has %" PRIu64 " left",
                   size, client->fetch_left);
  td_client_enter(client);
  struct piece piece = {data, size, client->fetch_left};
  td_code code = td_client_read_data(client, data, size, error);
  if (code && client->refetch.size == 0)
    code = fail_taken(error);
  else if (td_client_may_retry(client, code))
    code = refetch(client, &piece, error);
  if (code) client->fetch_left = 0;
  return code;
}
