// The calls that go through many entries: list, history, watch and devices.
#include <stdio.h>

#include "base/limits.h"
#include "base/numbers.h"
#include "base/options.h"
#include "client/lib/exchange.h"
#include "client/lib/info.h"

// A walk over the entries of a reply, for the caller's visitor.
struct walk {
  td_bundle_visitor *visit_bundle;
  td_device_visitor *visit_device;
  void *context;
  bool is_wanted; // Until the visitor says stop.
  bool has_more;
  uint64_t life; // Of a watch's reply.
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

static td_code ask(td_client *client, td_exchange request, td_bytes *out_reply, td_error *error) {
  request.listen = copy_reply;
  request.answer = out_reply;
  out_reply->size = 0;
  return td_client_exchange(client, &request, error);
}

static td_code walk_copy(td_client *client, const td_bytes *copy, td_field_visitor *visit,
                         struct walk *self, td_error *error) {
  pb_istream_t reply = pb_istream_from_buffer(copy->data, copy->size);
  td_code code =
      td_visit_fields(&reply, visit, self) ? TD_OK : td_info_fail(&self->entry, client, error);
  td_info_fini(&self->entry);
  return code;
}

static td_code walk_reply(td_client *client, td_exchange request, td_field_visitor *visit,
                          struct walk *self, td_error *error) {
  td_bytes copy = {0};
  td_code code = ask(client, request, &copy, error);
  if (code == TD_OK) code = walk_copy(client, &copy, visit, self, error);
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
  self->entry.bundle.tensors = NULL; // Tensors in a listing are unchecked, and may be too few.
  snprintf(self->after, sizeof self->after, "%s", self->entry.bundle.name);
  self->entry.bundle.life = self->life;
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

static bool put_history(pb_ostream_t *stream, const void *name) {
  return td_put_text(stream, tensord_v1_HistoryRequest_name_tag, name);
}

td_code td_client_history(td_client *client, const char *name, td_bundle_visitor *visit,
                          void *context, td_error *error) {
  struct walk self = {.visit_bundle = visit, .context = context, .is_wanted = true};
  td_exchange request = {
      .kind = tensord_v1_Request_history_tag, .body = put_history, .subject = name};
  return walk_reply(client, request, visit_listing, &self, error);
}

// What a watch's reply says apart from its changes. It is read first, but may come after them.
struct watch_reply {
  uint64_t life;
  uint64_t position;
  bool is_reset;
  bool has_more;
  size_t changes_left;
};

// A watch lives on its connection. On a new connection it starts from `watch.newer_than` and
// `watch.life`.
struct watching {
  td_watch watch;
  int64_t wait_left_ms;
  td_client *client;
  uint64_t connection; // The one that has the watch; 0 for none.
  uint64_t last_told;  // The version of the last change that the daemon told of.
  uint64_t last_seen;  // The same, but it stands still during a reset.
  bool is_resetting;
  struct watch_reply reply; // The latest.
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
                       self->connection == self->client->connection) &&
         td_put_number(stream, tensord_v1_WatchRequest_removals_tag, self->watch.removals) &&
         td_put_fixed64(stream, tensord_v1_WatchRequest_life_tag, self->watch.life);
}

static bool visit_watch_reply(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  (void)bytes;
  struct watch_reply *reply = context;
  if (tag == tensord_v1_Reply_life_tag) reply->life = number;
  if (tag == tensord_v1_Reply_position_tag) reply->position = number;
  if (tag == tensord_v1_Reply_reset_tag) reply->is_reset = number;
  if (tag == tensord_v1_Reply_more_bundles_tag) reply->has_more = number;
  reply->changes_left += tag == tensord_v1_Reply_bundles_tag;
  return true;
}

static void move_position(const struct watching *self, uint64_t newer_than) {
  if (self->watch.position && !(self->is_resetting && self->watch.visit_reset))
    *self->watch.position = (td_watch_position){self->reply.life, newer_than};
}

// The reply's position is past the changes of other names too. A change's own version may be older
// than the removals that the daemon remembers, and a watch that starts there is reset.
//
// A caller that does not follow resets has no use for the version that it saw last.
static bool visit_change(void *context, const td_bundle_info *info) {
  struct watching *self = context;
  self->last_told = info->version;
  uint64_t position = td_max(info->version, info->position);
  move_position(self, --self->reply.changes_left ? position : self->reply.position);
  bool is_repeat = info->version == self->last_seen && !self->watch.visit_reset;
  return is_repeat || self->visit(self->context, info);
}

static bool visit_reset(const struct watching *self, bool is_complete) {
  return !self->watch.visit_reset || self->watch.visit_reset(self->context, is_complete);
}

// Clears `walk->is_wanted` when the watch is over.
static td_code follow_reply(struct watching *self, const td_bytes *copy, struct walk *walk,
                            td_error *error) {
  struct watch_reply *reply = &self->reply;
  *reply = (struct watch_reply){0};
  pb_istream_t fields = pb_istream_from_buffer(copy->data, copy->size);
  if (!td_visit_fields(&fields, visit_watch_reply, reply))
    return td_client_bad_reply(self->client, error);
  self->connection = self->client->connection;
  if (reply->is_reset) {
    self->is_resetting = true;
    self->watch.life = ~reply->life; // A reset that is cut short must be done again.
    walk->is_wanted = visit_reset(self, false);
  }
  bool has_news = reply->changes_left > 0 || self->is_resetting;
  walk->life = reply->life;
  TD_TRY(walk_copy(self->client, copy, visit_listing, walk, error));
  if (!walk->is_wanted || (self->is_resetting && reply->has_more)) return TD_OK;
  bool ends_reset = self->is_resetting;
  self->is_resetting = false;
  self->last_seen = self->last_told;
  self->watch.newer_than = reply->position;
  self->watch.life = reply->life;
  move_position(self, reply->position);
  if (ends_reset) walk->is_wanted = visit_reset(self, true);
  walk->is_wanted &= has_news || self->watch.wait_ms != 0;
  return TD_OK;
}

td_code td_client_watch(td_client *client, const td_watch *watch, td_bundle_visitor *visit,
                        void *context, td_error *error) {
  struct watching self = {.client = client, .visit = visit, .context = context};
  TD_TRY(td_options_copy(watch, &self.watch, sizeof self.watch, error));
  self.last_seen = self.last_told = self.watch.newer_than;
  if (self.watch.position)
    *self.watch.position = (td_watch_position){self.watch.life, self.watch.newer_than};
  struct walk walk = {.visit_bundle = visit_change, .context = &self, .is_wanted = true};
  td_exchange request = {.kind = tensord_v1_Request_watch_tag,
                         .body = put_watch,
                         .subject = &self,
                         .wait_ms = &self.wait_left_ms};
  td_bytes reply = {0};
  td_code code = TD_OK;
  while (code == TD_OK && walk.is_wanted) {
    self.wait_left_ms = self.watch.wait_ms;
    code = ask(client, request, &reply, error);
    if (code == TD_OK) code = follow_reply(&self, &reply, &walk, error);
  }
  td_bytes_fini(&reply);
  return code;
}

static bool visit_device(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct walk *self = context;
  td_device_info *device = &self->device;
  if (tag == tensord_v1_DeviceInfo_bundle_count_tag) device->bundle_count = number;
  if (tag == tensord_v1_DeviceInfo_size_tag) device->size = number;
  if (tag == tensord_v1_DeviceInfo_used_tag) device->used = number;
  if (tag == tensord_v1_DeviceInfo_held_tag) device->held = number;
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
