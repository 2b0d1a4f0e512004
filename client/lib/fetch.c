// The calls that get bundles: stat, fetch, map and share.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mapping.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "base/options.h"
#include "base/units.h"
#include "client/lib/connection.h"
#include "client/lib/descriptors.h"
#include "client/lib/exchange.h"
#include "client/lib/info.h"
#include "client/lib/mappings.h"
#include "client/lib/pipeline.h"
#include "client/lib/take.h"

// The getting of one bundle.
struct getting {
  td_fetch fetch;
  td_info *info;
  bool has_listened;
  const td_fetch_base *base; // NULL unless the data is to follow.
  td_pipeline *pipeline;     // NULL unless the call gets many bundles.
  int file;                  // For a map: the descriptor that came with the description, or -1.
};

static bool put_fetch(pb_ostream_t *stream, const void *subject) {
  const struct getting *self = subject;
  const td_fetch *fetch = &self->fetch;
  if (!td_put_selection(stream, fetch)) return false;
  if (self->base && self->base->encoding &&
      !(td_put_fetch_base(stream, self->base) &&
        td_put_number(stream, tensord_v1_FetchRequest_needs_deltas_tag, self->base->version != 0)))
    return false;
  if (!(fetch->newer_than | fetch->if_version | fetch->version) && !fetch->wait_ms &&
      !fetch->take && !fetch->with_digest)
    return true;
  return td_put_number(stream, tensord_v1_FetchRequest_newer_than_tag, fetch->newer_than) &&
         td_put_number(stream, tensord_v1_FetchRequest_wait_ms_tag, (uint64_t)fetch->wait_ms) &&
         td_put_number(stream, tensord_v1_FetchRequest_if_version_tag, fetch->if_version) &&
         td_put_number(stream, tensord_v1_FetchRequest_version_tag, fetch->version) &&
         td_put_number(stream, tensord_v1_FetchRequest_confirms_tag, fetch->take) &&
         td_put_number(stream, tensord_v1_FetchRequest_with_digest_tag, fetch->with_digest);
}

static td_code listen_for_description(td_client *client, void *answer, td_error *error) {
  struct getting *self = answer;
  if (self->has_listened) td_info_fini(self->info); // That attempt may have had another version.
  self->has_listened = true;
  TD_TRY(td_info_read(self->info, client, error));
  if (self->fetch.wait_ms) td_client_enter(client);
  return TD_OK;
}

static td_code listen_for_file(td_client *client, void *answer, td_error *error) {
  struct getting *self = answer;
  if (self->file >= 0) close(self->file); // An earlier attempt may have got one.
  self->file = -1;
  if (client->settings.address.is_unix)
    td_channel_peek_descriptors(&client->channel, &self->file, 1);
  return listen_for_description(client, answer, error);
}

// Gets the description, under the clock that is running.
static td_code ask(td_client *client, uint32_t kind, struct getting *self, td_error *error) {
  if (self->fetch.take && kind != tensord_v1_Request_fetch_tag)
    return td_fail(error, TD_INVALID_ARGUMENT, "only a fetch can take");
  td_exchange exchange = {.kind = self->fetch.take ? tensord_v1_Request_take_tag : kind,
                          .body = put_fetch,
                          .subject = self,
                          .wait_ms = &self->fetch.wait_ms,
                          .listen = kind == tensord_v1_Request_map_tag ? listen_for_file
                                                                       : listen_for_description,
                          .answer = self};
  if (self->pipeline) return td_pipeline_continue(client, self->pipeline, &exchange, error);
  if (!self->fetch.take) return td_client_continue(client, &exchange, error);
  return td_take_ask(client, &exchange, self->fetch.name, client->connection, error);
}

// One for each public call.
typedef td_code getter(td_client *client, struct getting *self, td_error *error);

static td_code stat_bundle(td_client *client, struct getting *self, td_error *error) {
  return ask(client, tensord_v1_Request_stat_tag, self, error);
}

// If the daemon has no deltas from the base's version, the base is named by its digests instead.
static td_code ask_for_data(td_client *client, struct getting *self, td_error *error) {
  TD_TRY(td_download_prepare(client, &self->fetch, error));
  self->base = &client->download.base;
  td_code code = ask(client, tensord_v1_Request_fetch_tag, self, error);
  if (code != TD_OUT_OF_RANGE || !self->base->version) return code;
  self->fetch.base_version = 0;
  TD_TRY(td_download_prepare(client, &self->fetch, error));
  return ask(client, tensord_v1_Request_fetch_tag, self, error);
}

static td_code begin_fetch(td_client *client, struct getting *self, td_error *error) {
  TD_TRY(ask_for_data(client, self, error));
  td_code code = td_download_begin(client, &self->fetch, &self->info->bundle, error);
  if (code == TD_OK) code = td_download_save_selection(client, error);
  return code ? td_download_fail(client, code) : td_download_finish(client, error);
}

static td_code read_tensors(td_client *client, const td_fetch *fetch, td_info *info,
                            td_error *error) {
  TD_TRY(td_download_begin(client, fetch, &info->bundle, error));
  uint64_t needed = 0;
  for (size_t i = 0; i < info->bundle.count; i++)
    needed = td_round_up(needed, TD_ALIGNMENT) + info->tensors[i].size;
  bool fits = fetch->buffer && needed <= fetch->capacity;
  if (fetch->buffer && !fits && !fetch->take)
    return td_fail(error, TD_OUT_OF_RANGE,
                   "the bundle needs a buffer of %" PRIu64 " bytes, but this one has %zu", needed,
                   fetch->capacity);
  if (!fits) TD_TRY(td_block_init(&info->block, &client->buffer_cache, needed, error));

  char *start = fits ? fetch->buffer : info->block.data;
  for (size_t i = 0, offset = 0; i < info->bundle.count; i++) {
    td_view *view = &info->tensors[i];
    view->data = start + offset;
    offset = td_round_up(offset + view->size, TD_ALIGNMENT);
  }
  if (fits && client->inflow.layout.count > 0) {
    td_filled_buffers_spoil(&client->filled, start);
    td_fetch_layout_move_bases(&client->inflow.layout, (td_span){fetch->buffer, fetch->capacity},
                               info->tensors);
  }
  return td_download_read(client, info->tensors, info->bundle.count, error);
}

// Whether the caller's buffer now has whole tensors, whose next version may come as changes.
static bool has_filled_buffer(const td_client *client, const struct getting *self) {
  const td_fetch *fetch = &self->fetch;
  return client->inflow.layout.count > 0 && self->info->tensors[0].data == fetch->buffer &&
         !fetch->has_rows && fetch->box_count == 0;
}

// The caller has seen nothing yet, so if the version goes while the connection is down, the fetch
// starts again.
static td_code fetch_whole(td_client *client, struct getting *self, td_error *error) {
  td_filled_buffers_lend(&client->filled, &self->fetch);
  for (td_backoff backoff = {0};;) {
    TD_TRY(ask_for_data(client, self, error));
    td_code code = read_tensors(client, &self->fetch, self->info, error);
    code = code ? td_download_fail(client, code) : td_download_finish(client, error);
    if (code == TD_OK && has_filled_buffer(client, self))
      td_filled_buffers_add(&client->filled, &self->fetch, &self->info->bundle);
    if (code != TD_ABORTED) return code;
    td_client_drop_reads_ahead(client); // Their answers would come ahead of the new one.
    self->fetch.base_version = 0;       // The base may have been written to.
    if (backoff.end == 0) backoff = td_client_backoff(client, client->channel.deadline);
    if (!td_backoff_pause(&backoff, &client->channel.cancel))
      return td_cancel_blame(&client->channel.cancel, code, error);
  }
}

static td_code locate(td_client *client, uint32_t kind, struct getting *self, td_error *error) {
  TD_TRY(ask(client, kind, self, error));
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

// Maps only the pages that the tensors lie in, so that many small parts of a large file do not use
// up the address space.
static td_code map_tensors(td_info *info, int fd, bool is_private, td_error *error) {
  uint64_t start = info->stored_size;
  uint64_t end = 0;
  for (size_t i = 0; i < info->bundle.count; i++) {
    start = td_min(start, info->offsets[i]);
    end = td_max(end, info->offsets[i] + info->tensors[i].size);
  }
  start -= start % (uint64_t)sysconf(_SC_PAGESIZE);
  size_t size = end > start ? end - start : 1;
  // Few pages, if any, will be written, so none is counted against the system's memory ahead.
  int protection = is_private ? PROT_READ | PROT_WRITE : PROT_READ;
  int flags = is_private ? MAP_PRIVATE | MAP_NORESERVE : MAP_SHARED;
  TD_TRY(td_mappings_claim(1, error));
  char *mapping = td_map_file(size, protection, flags, fd, start);
  if (mapping == MAP_FAILED) {
    td_mappings_release(1);
    return td_fail_errno(error, errno, "cannot add %s to this process's mappings",
                         td_quote(info->bundle.path).text);
  }
  info->mapping = mapping;
  info->mapping_size = size;
  for (size_t i = 0; i < info->bundle.count; i++)
    info->tensors[i].data = mapping + (info->offsets[i] - start);
  return TD_OK;
}

// The daemon may reuse a replaced file that nobody had open. A file that still has its path now was
// opened before that could happen, and so was one that the daemon has passed.
static td_code check_file(int fd, bool was_passed, const td_info *info, td_error *error) {
  const char *path = info->bundle.path;
  struct stat status;
  if ((!was_passed && stat(path, &status) != 0) || fstat(fd, &status) != 0)
    return td_fail_errno(error, errno, "cannot open %s", td_quote(path).text);
  if ((uint64_t)status.st_size == info->stored_size) return TD_OK;
  return td_fail(error, TD_DATA_LOSS, "%s has the wrong size", td_quote(path).text);
}

// Takes over `passed`, which may be -1.
static td_code map_file(td_info *info, int passed, bool is_private, td_error *error) {
  const char *path = info->bundle.path;
  int fd = passed >= 0 ? passed : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  // The daemon takes a lease on a file only once it has been replaced, so such a file is gone too.
  if (fd < 0)
    return td_fail_errno(error, errno == EWOULDBLOCK ? ENOENT : errno, "cannot open %s",
                         td_quote(path).text);
  td_code code = check_file(fd, passed >= 0, info, error);
  if (code == TD_OK) code = map_tensors(info, fd, is_private, error);
  close(fd);
  return code;
}

// A replace may unlink the file before we open it. But the daemon checks the file before it
// answers, so if it names the same one twice, that is there and we cannot see it.
static td_code map_bundle(td_client *client, struct getting *self, bool is_private,
                          td_error *error) {
  uint64_t deadline = self->fetch.wait_ms ? TD_NO_DEADLINE : client->channel.deadline;
  for (uint64_t missed = 0;; missed = self->info->bundle.version) {
    self->file = -1;
    td_code code = locate(client, tensord_v1_Request_map_tag, self, error);
    if (code) {
      if (self->file >= 0) close(self->file);
      return code;
    }
    code = map_file(self->info, self->file, is_private, error);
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

static td_code get_next(td_client *client, struct getting *self, getter *run,
                        td_bundle_info **out_info, td_error *error) {
  self->info = td_info_create(error);
  if (!self->info) return TD_RESOURCE_EXHAUSTED;
  self->has_listened = false;
  td_code code = run(client, self, error);
  if (code)
    td_bundle_info_free(&self->info->bundle);
  else
    *out_info = &self->info->bundle;
  return code;
}

static td_code get(td_client *client, const td_fetch *fetch, getter *run, td_bundle_info **out_info,
                   td_error *error) {
  struct getting self;
  self.base = NULL;
  self.pipeline = NULL;
  TD_TRY(td_options_copy(fetch, &self.fetch, sizeof self.fetch, error));
  td_client_enter(client);
  return get_next(client, &self, run, out_info, error);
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

// Many bundles in flight

struct many {
  const td_fetch *fetches;
  struct getting current;
  struct getting ahead; // The subject of a request that is written before its turn.
  td_pipeline pipeline;
};

// The caller's structs may be those of another release, and so have another size.
static td_code copy_fetch(const td_fetch *fetches, size_t index, td_fetch *out_fetch,
                          td_error *error) {
  const char *item = (const char *)fetches + index * fetches->struct_size;
  return td_options_copy(item, out_fetch, sizeof *out_fetch, error);
}

static td_code check_fetches(const td_fetch *fetches, size_t count, td_error *error) {
  for (size_t i = 0; i < count; i++) {
    td_fetch fetch;
    TD_TRY(copy_fetch(fetches, i, &fetch, error));
    if (fetch.buffer || fetch.wait_ms || fetch.take || fetch.base_count > 0)
      return td_fail(error, TD_INVALID_ARGUMENT,
                     "fetch %zu has a buffer, a wait, a take or a base; make it alone", i);
  }
  return TD_OK;
}

static const void *find_request(void *context, size_t index) {
  struct many *self = context;
  (void)!copy_fetch(self->fetches, index, &self->ahead.fetch, NULL); // It has been checked.
  self->ahead.base = self->current.base;
  return &self->ahead;
}

static td_code get_current(td_client *client, struct many *self, getter *run,
                           td_bundle_info **out_info, td_error *error) {
  TD_TRY(copy_fetch(self->fetches, self->pipeline.current, &self->current.fetch, error));
  td_traffic earlier = client->traffic;
  client->traffic = (td_traffic){0};
  td_code code = get_next(client, &self->current, run, out_info, error);
  client->traffic.size += earlier.size;
  client->traffic.moved += earlier.moved;
  return code == TD_NOT_FOUND ? TD_OK : code;
}

// Leaves the connection fit for the next call, after the current bundle has failed.
static void give_up(td_client *client, struct many *self, getter *run) {
  td_pipeline *pipeline = &self->pipeline;
  for (td_pipeline_stop(client, pipeline); ++pipeline->current < pipeline->count;) {
    td_bundle_info *unwanted = NULL;
    td_error ignored;
    (void)!get_current(client, self, run, &unwanted, &ignored);
    td_bundle_info_free(unwanted);
    td_pipeline_stop(client, pipeline);
  }
}

static td_code get_each(td_client *client, struct many *self, getter *run,
                        td_bundle_info **out_infos, td_error *error) {
  td_pipeline *pipeline = &self->pipeline;
  for (; pipeline->current < pipeline->count; pipeline->current++) {
    td_code code = get_current(client, self, run, &out_infos[pipeline->current], error);
    if (code == TD_OK) continue;
    const char *name = self->current.fetch.name;
    give_up(client, self, run);
    return td_wrap(error, code, "cannot get %s", td_quote(name ? name : "").text);
  }
  return TD_OK;
}

static td_code get_many(td_client *client, const td_fetch *fetches, size_t count, getter *run,
                        td_bundle_info **out_infos, td_error *error) {
  for (size_t i = 0; i < count; i++)
    out_infos[i] = NULL;
  TD_TRY(check_fetches(fetches, count, error));
  struct many self = {.fetches = fetches,
                      .current.pipeline = &self.pipeline,
                      .pipeline = {.find_subject = find_request, .context = &self, .count = count}};
  td_client_enter(client);
  client->traffic = (td_traffic){0};
  td_code code = get_each(client, &self, run, out_infos, error);
  for (size_t i = 0; code && i < count; i++) {
    td_bundle_info_free(out_infos[i]);
    out_infos[i] = NULL;
  }
  return code;
}

td_code td_client_fetch_many(td_client *client, const td_fetch *fetches, size_t count,
                             td_bundle_info **out_infos, td_error *error) {
  return get_many(client, fetches, count, fetch_whole, out_infos, error);
}

td_code td_client_stat_many(td_client *client, const td_fetch *fetches, size_t count,
                            td_bundle_info **out_infos, td_error *error) {
  return get_many(client, fetches, count, stat_bundle, out_infos, error);
}
