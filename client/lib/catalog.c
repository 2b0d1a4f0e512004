// The calls that go through many entries: list, watch and devices.
#include <stdio.h>

#include "base/limits.h"
#include "base/options.h"
#include "client/lib/client.h"
#include "client/lib/info.h"

// A walk over the entries of a reply, for the caller's visitor.
struct walk {
  td_bundle_visitor *visit_bundle;
  td_device_visitor *visit_device;
  void *context;
  bool is_wanted; // Until the visitor says stop.
  bool has_more;
  td_info entry;
  td_device_info device;
  td_watch watch;
  size_t visited;
  const char *prefix;
  char after[TD_MAX_NAME_SIZE + 1];
};

// The reply is copied, since the visitor may use the client.
static td_code walk_reply(td_client *client, td_field_visitor *visit, struct walk *self,
                          td_error *error) {
  pb_istream_t reply;
  TD_TRY(td_client_read_reply(client, &reply, error));
  size_t size = reply.bytes_left;
  td_bytes copy = {0};
  TD_TRY(td_bytes_reserve(&copy, size, error));
  pb_istream_t copied = pb_istream_from_buffer(copy.data, size);
  bool ok = pb_read(&reply, copy.data, size) && td_visit_fields(&copied, visit, self);
  td_code code = ok ? TD_OK : td_info_fail(&self->entry, client, error);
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
  snprintf(self->after, sizeof self->after, "%s", self->entry.bundle.name);
  self->visited++;
  self->is_wanted = self->visit_bundle(self->context, &self->entry.bundle);
  return true;
}

td_code td_client_list(td_client *client, const char *prefix, const char *after,
                       td_bundle_visitor *visit, void *context, td_error *error) {
  struct walk self = {
      .visit_bundle = visit, .context = context, .is_wanted = true, .prefix = prefix};
  snprintf(self.after, sizeof self.after, "%s", after ? after : "");
  do {
    self.has_more = false;
    TD_TRY(td_client_request(client, tensord_v1_Request_list_tag, put_list, &self, error));
    TD_TRY(walk_reply(client, visit_listing, &self, error));
  } while (self.has_more && self.is_wanted);
  return TD_OK;
}

static bool put_watch(pb_ostream_t *stream, const void *subject) {
  const struct walk *self = subject;
  return td_put_text(stream, tensord_v1_WatchRequest_name_tag, self->watch.name) &&
         td_put_number(stream, tensord_v1_WatchRequest_is_prefix_tag, self->watch.is_prefix) &&
         td_put_number(stream, tensord_v1_WatchRequest_newer_than_tag, self->watch.newer_than) &&
         td_put_number(stream, tensord_v1_WatchRequest_wait_ms_tag,
                       (uint64_t)self->watch.wait_ms) &&
         td_put_number(stream, tensord_v1_WatchRequest_resume_tag, self->visited > 0);
}

td_code td_client_watch(td_client *client, const td_watch *watch, td_bundle_visitor *visit,
                        void *context, td_error *error) {
  struct walk self = {.visit_bundle = visit, .context = context, .is_wanted = true};
  TD_TRY(td_options_copy(watch, &self.watch, sizeof self.watch, error));
  for (size_t before = SIZE_MAX; self.is_wanted && self.visited != before;) {
    before = self.visited;
    TD_TRY(td_client_request(client, tensord_v1_Request_watch_tag, put_watch, &self, error));
    td_client_allow_wait(client, self.watch.wait_ms);
    TD_TRY(walk_reply(client, visit_listing, &self, error));
  }
  return TD_OK;
}

static bool put_nothing(pb_ostream_t *stream, const void *subject) {
  (void)stream;
  (void)subject;
  return true;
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
  TD_TRY(td_client_request(client, tensord_v1_Request_devices_tag, put_nothing, NULL, error));
  return walk_reply(client, visit_devices, &self, error);
}
