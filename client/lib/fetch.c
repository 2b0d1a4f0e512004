// Stat, and the ways to fetch.
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/allocator.h"
#include "base/numbers.h"
#include "base/options.h"
#include "base/units.h"
#include "client/lib/client.h"
#include "client/lib/info.h"

enum { HUGE_PAGE_SIZE = 2 << 20 };

_Static_assert(tensord_v1_FetchRequest_name_tag == tensord_v1_StatRequest_name_tag &&
                   tensord_v1_FetchRequest_tensors_tag == tensord_v1_StatRequest_tensors_tag,
               "put_fetch writes both");

static bool put_fetch(pb_ostream_t *stream, const void *subject) {
  const td_fetch *fetch = subject;
  bool ok = td_put_text(stream, tensord_v1_FetchRequest_name_tag, fetch->name);
  for (size_t i = 0; ok && i < fetch->tensor_count; i++) {
    // An empty key must be sent too, or asking for it would mean all the tensors.
    size_t size = strlen(fetch->tensors[i]);
    ok = td_put_head(stream, tensord_v1_FetchRequest_tensors_tag, size) &&
         pb_write(stream, (const pb_byte_t *)fetch->tensors[i], size);
  }
  return ok;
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
  bool is_huge = size >= HUGE_PAGE_SIZE;
  if (size > SIZE_MAX ||
      posix_memalign(&info->data, is_huge ? HUGE_PAGE_SIZE : TD_ALIGNMENT, td_max(size, 1)) != 0)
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
  if (fetch->buffer && needed > fetch->capacity)
    return td_fail(error, TD_OUT_OF_RANGE,
                   "the bundle needs a buffer of %" PRIu64 " bytes, but this one has %zu", needed,
                   fetch->capacity);
  if (!fetch->buffer) TD_TRY(allocate_data(info, needed, error));

  char *start = fetch->buffer ? fetch->buffer : info->data;
  for (size_t i = 0, offset = 0; i < info->bundle.count; i++) {
    td_view *view = &info->tensors[i];
    view->data = start + offset;
    TD_TRY(td_client_read_data(client, start + offset, view->size, error));
    offset = td_round_up(offset + view->size, TD_ALIGNMENT);
  }
  return TD_OK;
}

enum extent { DESCRIPTION_ONLY, DATA_TO_FOLLOW, WITH_DATA };

static td_code exchange(td_client *client, const td_fetch *given, enum extent extent, td_info *info,
                        td_error *error) {
  td_fetch fetch;
  TD_TRY(td_options_copy(given, &fetch, sizeof fetch, error));
  uint32_t kind =
      extent == DESCRIPTION_ONLY ? tensord_v1_Request_stat_tag : tensord_v1_Request_fetch_tag;
  TD_TRY(td_client_request(client, kind, put_fetch, &fetch, error));
  TD_TRY(read_description(client, info, error));
  if (extent != DESCRIPTION_ONLY) client->fetch_left = info->bundle.size;
  return extent == WITH_DATA ? read_tensors(client, &fetch, info, error) : TD_OK;
}

static td_code get(td_client *client, const td_fetch *fetch, enum extent extent,
                   td_bundle_info **out_info, td_error *error) {
  td_info *info = td_allocate_zeroed(NULL, sizeof *info, error);
  if (!info) return TD_RESOURCE_EXHAUSTED;
  td_code code = exchange(client, fetch, extent, info, error);
  if (code)
    td_bundle_info_free(&info->bundle);
  else
    *out_info = &info->bundle;
  return code;
}

td_code td_client_stat(td_client *client, const td_fetch *fetch, td_bundle_info **out_info,
                       td_error *error) {
  return get(client, fetch, DESCRIPTION_ONLY, out_info, error);
}

td_code td_client_fetch_begin(td_client *client, const td_fetch *fetch, td_bundle_info **out_info,
                              td_error *error) {
  return get(client, fetch, DATA_TO_FOLLOW, out_info, error);
}

td_code td_client_fetch(td_client *client, const td_fetch *fetch, td_bundle_info **out_info,
                        td_error *error) {
  return get(client, fetch, WITH_DATA, out_info, error);
}

td_code td_client_fetch_read(td_client *client, void *data, size_t size, td_error *error) {
  TD_TRY(td_client_enter(client, error));
  if (size > client->fetch_left)
    return td_fail(error, TD_OUT_OF_RANGE, "cannot read %zu bytes: the fetch has %" PRIu64 " left",
                   size, client->fetch_left);
  return td_client_read_data(client, data, size, error);
}
