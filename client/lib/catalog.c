// The calls that go through many entries: list, watch and devices.
#include <stdio.h>

#include "base/limits.h"
#include "base/options.h"
#include "client/lib/exchange.h"
#include "client/lib/info.h"
#include "client/lib/sightings.h"

// A walk over the entries of a reply, for the caller's visitor.
struct walk {
  td_bundle_visitor *visit_bundle;
  td_device_visitor *visit_device;
  void *context;
  bool is_wanted; // Until the visitor says stop.
  bool has_more;
  td_info entry;
  td_device_info device;
  const char *prefix;
  char after[TD_MAX_NAME_SIZE + 1];
};

// The reply is copied, since the visitor may use the client.
static td_code copy_reply(td_client *client, void *copy, td_error *error) {
  pb_istream_t reply;
  TD_TRY(td_client_read_reply(client, &reply, error));
  td_bytes *bytes = copy;
  TD_TRY(td_bytes_reserve(bytes, reply.bytes_left, error));
  bytes->size = reply.bytes_left;
  return pb_read(&reply, bytes->data, bytes->size) ? TD_OK : td_client_bad_reply(client, error);
}

static td_code walk_reply(td_client *client, td_exchange request, td_field_visitor *visit,
                          struct walk *self, td_error *error) {
  td_bytes copy = {0};
  request.listen = copy_reply;
  request.answer = &copy;
  td_code code = td_client_exchange(client, &request, error);
  pb_istream_t reply = pb_istream_from_buffer(copy.data, copy.size);
  if (code == TD_OK && !td_visit_fields(&reply, visit, self))
    code = td_info_fail(&self->entry, client, error);
  td_info_fini(&self->entry);
  td_bytes_fini(&copy);
  return code;
}

static bool put_list(pb_ostream_t *stream, const void *subject) {
  const struct walk *self = subject;
  return td_put_text(stream, tensord_v1_ListRequest_prefix_tag, self->prefix) &&
         td_put_text(stream, tensord_v1_ListRequest_after_tag, self->after);
}

static bool visit_listing(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct walk *self = context;
  if (tag == tensord_v1_Reply_more_bundles_tag) self->has_more = number;
  if (tag != tensord_v1_Reply_bundles_tag || !self->is_wanted) return true;
  td_info_fini(&self->entry);
  if (!td_info_merge(&self->entry, bytes)) return false;
  self->entry.bundle.tensors = NULL; // Any that came are unchecked, and may be too few.
  snprintf(self->after, sizeof self->after, "%s", self->entry.bundle.name);
  self->is_wanted = self->visit_bundle(self->context, &self->entry.bundle);
  return true;
}

td_code td_client_list(td_client *client, const char *prefix, const char *after,
                       td_bundle_visitor *visit, void *context, td_error *error) {
  struct walk self = {
      .visit_bundle = visit, .context = context, .is_wanted = true, .prefix = prefix};
  snprintf(self.after, sizeof self.after, "%s", after ? after : "");
  td_exchange request = {.kind = tensord_v1_Request_list_tag, .body = put_list, .subject = &self};
  do {
    self.has_more = false;
    TD_TRY(walk_reply(client, request, visit_listing, &self, error));
  } while (self.has_more && self.is_wanted);
  return TD_OK;
}

// A watch lives on its connection. On a new one it starts again with the current versions, of which
// the caller gets only those that it has not seen.
struct watching {
  td_watch watch;
  int64_t wait_left_ms;
  td_client *client;
  uint64_t connection; // The one that has the watch; 0 for none.
  td_sightings sightings;
  bool has_entries; // In the last reply.
  td_bundle_visitor *visit;
  void *context;
};

static bool put_watch(pb_ostream_t *stream, const void *subject) {
  const struct watching *self = subject;
  return td_put_text(stream, tensord_v1_WatchRequest_name_tag, self->watch.name) &&
         td_put_number(stream, tensord_v1_WatchRequest_is_prefix_tag, self->watch.is_prefix) &&
         td_put_number(stream, tensord_v1_WatchRequest_newer_than_tag, self->watch.newer_than) &&
         td_put_number(stream, tensord_v1_WatchRequest_wait_ms_tag, (uint64_t)self->wait_left_ms) &&
         td_put_number(stream, tensord_v1_WatchRequest_resume_tag,
                       self->connection == self->client->connection);
}

static bool visit_unseen(void *context, const td_bundle_info *info) {
  struct watching *self = context;
  if (!self->has_entries) self->connection = self->client->connection; // Before a visitor uses it.
  self->has_entries = true;
  return !td_sightings_add(&self->sightings, info->name, info->version) ||
         self->visit(self->context, info);
}

td_code td_client_watch(td_client *client, const td_watch *watch, td_bundle_visitor *visit,
                        void *context, td_error *error) {
  struct watching self = {.client = client, .visit = visit, .context = context};
  TD_TRY(td_options_copy(watch, &self.watch, sizeof self.watch, error));
  struct walk walk = {.visit_bundle = visit_unseen, .context = &self, .is_wanted = true};
  td_exchange request = {.kind = tensord_v1_Request_watch_tag,
                         .body = put_watch,
                         .subject = &self,
                         .wait_ms = &self.wait_left_ms};
  td_code code;
  do {
    self.wait_left_ms = self.watch.wait_ms;
    self.has_entries = false;
    code = walk_reply(client, request, visit_listing, &walk, error);
  } while (code == TD_OK && walk.is_wanted && self.has_entries);
  td_sightings_fini(&self.sightings);
  return code;
}

static bool visit_device(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct walk *self = context;
  td_device_info *device = &self->device;
  if (tag == tensord_v1_DeviceInfo_bundle_count_tag) device->bundle_count = number;
  if (tag == tensord_v1_DeviceInfo_size_tag) device->size = number;
  if (tag == tensord_v1_DeviceInfo_used_tag) device->used = number;
  if (tag == tensord_v1_DeviceInfo_limit_tag) device->limit = number;
  return tag != tensord_v1_DeviceInfo_name_tag ||
         td_info_read_text(&self->entry, bytes, &device->name);
}

static bool visit_devices(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  (void)number;
  struct walk *self = context;
  if (tag != tensord_v1_Reply_devices_tag || !self->is_wanted) return true;
  self->device = (td_device_info){.name = ""};
  if (!td_visit_fields(bytes, visit_device, self)) return false;
  self->is_wanted = self->visit_device(self->context, &self->device);
  return true;
}

td_code td_client_devices(td_client *client, td_device_visitor *visit, void *context,
                          td_error *error) {
  struct walk self = {.visit_device = visit, .context = context, .is_wanted = true};
  td_exchange request = {.kind = tensord_v1_Request_devices_tag, .body = td_put_nothing};
  return walk_reply(client, request, visit_devices, &self, error);
}
