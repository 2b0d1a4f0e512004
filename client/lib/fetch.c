// The calls that get one bundle: stat, fetch, map and share.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/allocator.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "base/options.h"
#include "base/units.h"
#include "client/lib/client.h"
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

// New huge pages fill about twice as fast as ordinary ones.
static td_code allocate_data(td_info *info, uint64_t size, td_error *error) {
  bool is_huge = size >= TD_HUGE_PAGE_SIZE;
  if (size > SIZE_MAX ||
      posix_memalign(&info->data, is_huge ? TD_HUGE_PAGE_SIZE : TD_ALIGNMENT, td_max(size, 1)) != 0)
    return td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory for a bundle of %s",
                   td_format_size(size).text);
  if (is_huge) madvise(info->data, size, MADV_HUGEPAGE);
  return TD_OK;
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
  if (!fits) TD_TRY(allocate_data(info, needed, error));

  char *start = fits ? fetch->buffer : info->data;
  for (size_t i = 0, offset = 0; i < info->bundle.count; i++) {
    td_view *view = &info->tensors[i];
    view->data = start + offset;
    TD_TRY(td_client_read_data(client, start + offset, view->size, error));
    offset = td_round_up(offset + view->size, TD_ALIGNMENT);
  }
  return TD_OK;
}

// One for each public call.
typedef td_code exchange(td_client *client, const td_fetch *fetch, td_info *info, td_error *error);

static td_code describe(td_client *client, uint32_t kind, const td_fetch *fetch, td_info *info,
                        td_error *error) {
  if (fetch->take && kind != tensord_v1_Request_take_tag)
    return td_fail(error, TD_INVALID_ARGUMENT, "only a fetch can take");
  TD_TRY(td_client_request(client, kind, put_fetch, fetch, error));
  td_client_allow_wait(client, fetch->wait_ms);
  TD_TRY(read_description(client, info, error));
  return fetch->wait_ms ? td_client_enter(client, error) : TD_OK;
}

static td_code stat_bundle(td_client *client, const td_fetch *fetch, td_info *info,
                           td_error *error) {
  return describe(client, tensord_v1_Request_stat_tag, fetch, info, error);
}

static td_code begin_fetch(td_client *client, const td_fetch *fetch, td_info *info,
                           td_error *error) {
  uint32_t kind = fetch->take ? tensord_v1_Request_take_tag : tensord_v1_Request_fetch_tag;
  TD_TRY(describe(client, kind, fetch, info, error));
  client->fetch_left = info->bundle.size;
  return TD_OK;
}

static td_code fetch_whole(td_client *client, const td_fetch *fetch, td_info *info,
                           td_error *error) {
  TD_TRY(begin_fetch(client, fetch, info, error));
  return read_tensors(client, fetch, info, error);
}

static td_code locate(td_client *client, uint32_t kind, const td_fetch *fetch, td_info *info,
                      td_error *error) {
  TD_TRY(describe(client, kind, fetch, info, error));
  info->bundle.offsets = info->offsets;
  bool is_sound = kind == tensord_v1_Request_map_tag ? info->bundle.path : info->bundle.ipc_handle;
  for (size_t i = 0; i < info->bundle.count; i++)
    is_sound &= td_add(info->offsets[i], info->tensors[i].size) <= info->stored_size;
  return is_sound ? TD_OK : td_client_bad_reply(client, error);
}

static td_code share_bundle(td_client *client, const td_fetch *fetch, td_info *info,
                            td_error *error) {
  return locate(client, tensord_v1_Request_share_tag, fetch, info, error);
}

static td_code map_file(td_info *info, td_error *error) {
  const char *path = info->bundle.path;
  int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return td_fail_errno(error, errno, "cannot open %s", td_quote(path).text);
  struct stat status;
  bool has_size = fstat(fd, &status) == 0 && (uint64_t)status.st_size == info->stored_size;
  void *mapping =
      has_size ? mmap(NULL, info->stored_size, PROT_READ, MAP_SHARED, fd, 0) : MAP_FAILED;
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
static td_code map_bundle(td_client *client, const td_fetch *fetch, td_info *info,
                          td_error *error) {
  uint64_t deadline = td_add(td_steady_now(), td_multiply(client->timeout_ms, 1000));
  for (uint64_t missed = 0;; td_info_fini(info)) {
    TD_TRY(locate(client, tensord_v1_Request_map_tag, fetch, info, error));
    td_code code = map_file(info, error);
    if (code != TD_NOT_FOUND) return code;
    if (info->bundle.version == missed)
      return td_wrap(error, TD_FAILED_PRECONDITION,
                     "the daemon's files are not visible here, so fetch the bundle");
    missed = info->bundle.version;
    if (client->timeout_ms && !fetch->wait_ms && td_steady_now() > deadline)
      return td_wrap(error, TD_ABORTED, "the bundle is replaced faster than it can be mapped");
  }
}

static td_code get(td_client *client, const td_fetch *given, exchange *run,
                   td_bundle_info **out_info, td_error *error) {
  td_fetch fetch;
  TD_TRY(td_options_copy(given, &fetch, sizeof fetch, error));
  td_info *info = td_allocate_zeroed(NULL, sizeof *info, error);
  if (!info) return TD_RESOURCE_EXHAUSTED;
  td_code code = run(client, &fetch, info, error);
  if (code)
    td_bundle_info_free(&info->bundle);
  else
    *out_info = &info->bundle;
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
  return get(client, fetch, map_bundle, out_info, error);
}

td_code td_client_share(td_client *client, const td_fetch *fetch, td_bundle_info **out_info,
                        td_error *error) {
  return get(client, fetch, share_bundle, out_info, error);
}

td_code td_client_fetch_read(td_client *client, void *data, size_t size, td_error *error) {
  TD_TRY(td_client_enter(client, error));
  if (size > client->fetch_left)
    return td_fail(error, TD_OUT_OF_RANGE, "cannot read %zu bytes: the fetch has %" PRIu64 " left",
                   size, client->fetch_left);
  return td_client_read_data(client, data, size, error);
}
