// A daemon as the source or the destination of a sync.
#include <inttypes.h>

#include "base/limits.h"
#include "base/memory/allocator.h"
#include "client/cli/print.h"
#include "client/cli/sync/reader.h"
#include "device/name.h"

struct daemon {
  td_site site;
  td_client *client;
  json_t *devices;             // Their short names are the keys.
  const char *fallback_device; // One of those keys, or NULL.
  td_fetch fetch;              // Of the version that is open.
  td_bundle_info *info;
};

static td_contents contents_of(const td_bundle_info *info) {
  return (td_contents){info->tensors, info->count, info->metadata, info->metadata_count};
}

// Describing

struct name_listing {
  td_name_visitor *visit;
  void *context;
};

static bool visit_listed(void *context, const td_bundle_info *info) {
  const struct name_listing *listing = context;
  return listing->visit(listing->context, info->name, NULL);
}

static td_code list(td_site *site, const char *prefix, td_name_visitor *visit, void *context,
                    td_error *error) {
  return td_client_list(((struct daemon *)site)->client, prefix, NULL, visit_listed,
                        &(struct name_listing){visit, context}, error);
}

// Leaves the id empty if the version is damaged.
static td_code identify(td_client *client, const char *name, uint64_t version,
                        td_content_id *out_id, td_error *error) {
  td_fetch fetch = {
      .struct_size = sizeof fetch, .name = name, .version = version, .with_digest = true};
  td_bundle_info *info;
  *out_id = (td_content_id){""};
  td_code code = td_client_stat(client, &fetch, &info, error);
  if (code) return code == TD_DATA_LOSS ? TD_OK : code;
  td_contents contents = contents_of(info);
  if (info->digest) *out_id = td_content_id_make(info->digest, &contents);
  td_bundle_info_free(info);
  return TD_OK;
}

// The daemon tells of the newest version first, so the array is filled from its end.
struct describing {
  td_arena *arena;
  td_sync_version versions[TD_MAX_KEEP];
  size_t first;
  bool is_out_of_memory;
  td_error *error;
};

static bool visit_kept(void *context, const td_bundle_info *info) {
  struct describing *self = context;
  const char *device = td_short_device_name(info->device);
  device = td_arena_copy(self->arena, device, strlen(device), self->error);
  self->is_out_of_memory = !device;
  self->versions[--self->first] = (td_sync_version){.number = info->version,
                                                    .device = device,
                                                    .keep = info->keep,
                                                    .expires = info->expires,
                                                    .is_evictable = info->is_evictable};
  return device && self->first > 0;
}

static td_code describe(td_site *site, const char *name, td_arena *arena,
                        td_sync_history *out_history, td_error *error) {
  td_client *client = ((struct daemon *)site)->client;
  struct describing self;
  self.arena = arena;
  self.first = TD_MAX_KEEP;
  self.is_out_of_memory = false;
  self.error = error;
  *out_history = (td_sync_history){0};
  td_code code = td_client_history(client, name, visit_kept, &self, error);
  if (code) return code == TD_NOT_FOUND ? TD_OK : code;
  size_t count = TD_MAX_KEEP - self.first;
  td_sync_version *versions =
      td_arena_copy(arena, self.versions + self.first, count * sizeof *versions, error);
  if (!versions || self.is_out_of_memory) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < count; i++)
    TD_TRY(identify(client, name, versions[i].number, &versions[i].content, error));
  *out_history = (td_sync_history){versions, count};
  return TD_OK;
}

// Reading

static td_code open_version(td_site *site, const char *name, const td_sync_version *version,
                            td_contents *out_contents, td_error *error) {
  struct daemon *self = (struct daemon *)site;
  self->fetch =
      (td_fetch){.struct_size = sizeof self->fetch, .name = name, .version = version->number};
  TD_TRY(td_client_fetch_begin(self->client, &self->fetch, &self->info, error));
  *out_contents = contents_of(self->info);
  return TD_OK;
}

static td_code read_data(td_site *site, size_t index, uint64_t offset, void *data, size_t size,
                         td_error *error) {
  (void)index;
  (void)offset;
  return td_client_fetch_read(((struct daemon *)site)->client, data, size, error);
}

static td_code rewind_version(td_site *site, td_error *error) {
  struct daemon *self = (struct daemon *)site;
  td_bundle_info *again;
  TD_TRY(td_client_fetch_begin(self->client, &self->fetch, &again, error));
  td_bundle_info_free(again);
  return TD_OK;
}

static void close_version(td_site *site) {
  struct daemon *self = (struct daemon *)site;
  td_bundle_info_free(self->info);
  self->info = NULL;
}

// Writing

static td_code choose_device(td_site *site, const char **inout_device, td_error *error) {
  const struct daemon *self = (struct daemon *)site;
  if (json_object_get(self->devices, *inout_device)) return TD_OK;
  if (!self->fallback_device)
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "it has no device %s; name another with --fallback-device",
                   td_quote(*inout_device).text);
  *inout_device = self->fallback_device;
  return TD_OK;
}

// A send that has lost its connection asks for everything again.
static td_code supply(void *context, size_t index, uint64_t offset, const void **out_data,
                      size_t *out_size, td_error *error) {
  td_sync_reader *reader = context;
  if (index < reader->index || (index == reader->index && offset < reader->offset))
    TD_TRY(td_sync_reader_rewind(reader, error));
  td_sync_block block;
  TD_TRY(td_sync_reader_next(reader, &block, error));
  *out_data = block.data.data;
  *out_size = block.data.size;
  return TD_OK;
}

// A version that has been replaced or has expired already is past checking.
static td_code check_placed(td_client *client, const td_sync_task *task,
                            const td_sync_version *version, td_error *error) {
  td_content_id placed;
  td_code code = identify(client, task->name, task->last_placed, &placed, error);
  if (code) return code == TD_NOT_FOUND ? TD_OK : code;
  if (strcmp(placed.text, version->content.text) == 0) return TD_OK;
  return td_fail(error, TD_DATA_LOSS,
                 "its new version %" PRIu64 " has another digest than was sent", task->last_placed);
}

// A version that is followed by a permanent one must not be evicted to make room for that, since
// the send of that one would then fail, and leave the daemon with neither.
static bool is_evictable_from(td_sync_history history, const td_sync_version *version) {
  while (version->is_evictable && version != td_sync_current(history))
    version++;
  return version->is_evictable;
}

// `current` is the version that the name must be at, or 0 if it must be absent. Only the last
// version gets its expiry, since an earlier one's would end the name before the rest had come.
static td_code send_version(td_client *client, td_sync_task *task, td_sync_reader *reader,
                            uint64_t current, bool drops_history, td_error *error) {
  const td_sync_version *version = reader->version;
  td_send send = {.struct_size = sizeof send,
                  .name = task->name,
                  .device = version->device,
                  .tensors = reader->contents.tensors,
                  .count = reader->contents.count,
                  .metadata = reader->contents.metadata,
                  .metadata_count = reader->contents.metadata_count,
                  .source = supply,
                  .source_context = reader,
                  .source_can_restart = true,
                  .evictable = is_evictable_from(task->wanted, version),
                  .if_absent = !current,
                  .if_version = current,
                  .keep = drops_history ? 1 : version->keep,
                  .expires = version == td_sync_current(task->wanted) ? version->expires : 0};
  TD_TRY(td_client_send(client, &send, &task->last_placed, error));
  task->copied_count++;
  task->copied_size += reader->size;
  return check_placed(client, task, version, error);
}

static td_code place(td_site *site, td_sync_task *task, size_t index, uint64_t current,
                     bool drops_history, td_error *error) {
  td_sync_reader reader;
  td_code code =
      td_sync_reader_open(&reader, task, task->source, &task->wanted.versions[index], error);
  if (code == TD_OK)
    code =
        send_version(((struct daemon *)site)->client, task, &reader, current, drops_history, error);
  td_sync_reader_close(&reader);
  return reader.has_failed ? code : td_site_blame(site, code, error);
}

// A history that must go does so with the first send, so a daemon that refuses that has lost
// nothing. Only a later send can raise `keep` again, so a lone version is then placed a second
// time.
static td_code write_history(td_site *site, td_sync_task *task, td_error *error) {
  size_t first = td_sync_count_present(task->held, task->wanted);
  uint64_t current = task->held.count ? td_sync_current(task->held)->number : 0;
  bool drops_history = !td_sync_drops_rest(task->held, task->wanted, first);
  for (size_t i = first; i < task->wanted.count; i++, current = task->last_placed)
    TD_TRY(place(site, task, i, current, drops_history && i == first, error));
  if (!drops_history || task->wanted.count > 1) return TD_OK;
  td_client *client = ((struct daemon *)site)->client;
  TD_TRY(td_site_blame(site, td_client_remove(client, task->name, error), error));
  task->copied_count = task->copied_size = 0;
  return place(site, task, 0, 0, false, error);
}

// Creating

static void destroy(td_site *site) {
  json_decref(((struct daemon *)site)->devices);
  td_deallocate(NULL, site, sizeof(struct daemon));
}

static bool visit_device(void *devices, const td_device_info *info) {
  json_object_set_new(devices, td_short_device_name(info->name), json_string(info->name));
  return true;
}

static td_code find_fallback(struct daemon *self, const char *name, td_error *error) {
  td_device_spec wanted;
  bool is_name = td_device_spec_parse(name, &wanted);
  const json_t *full_name;
  json_object_foreach(self->devices, self->fallback_device, full_name) {
    td_device_spec full;
    if (is_name && td_device_spec_parse(json_string_value(full_name), &full) &&
        td_device_spec_matches(&wanted, &full))
      return TD_OK;
  }
  return td_fail(error, TD_INVALID_ARGUMENT, "it has no device %s", td_quote(name).text);
}

td_code td_daemon_site_create(td_client *client, const char *fallback_device, td_site **out_site,
                              td_error *error) {
  static const td_site_ops ops = {.list = list,
                                  .describe = describe,
                                  .open = open_version,
                                  .read = read_data,
                                  .rewind = rewind_version,
                                  .close = close_version,
                                  .choose_device = choose_device,
                                  .write = write_history,
                                  .destroy = destroy};
  struct daemon *self = td_allocate(NULL, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (struct daemon){.site.ops = &ops, .client = client, .devices = json_object()};
  *out_site = &self->site;
  TD_TRY(td_client_devices(client, visit_device, self->devices, error));
  return fallback_device ? find_fallback(self, fallback_device, error) : TD_OK;
}
