// The call that asks how the daemon is doing.
#include "base/memory/allocator.h"
#include "client/lib/exchange.h"
#include "client/lib/info.h"
#include "client/lib/reply_status.h"

// A td_daemon_status with the memory behind it.
struct report {
  td_daemon_status status;
  td_bytes ops;
  td_op_total op;   // The one being read.
  td_bytes sources; // These two hold pointers into the arena of `texts`.
  td_bytes followers;
  td_bytes read_prefixes; // And so do these two.
  td_bytes write_prefixes;
  td_follower_info *follower; // The one being read.
  td_info texts;
};

static bool visit_op(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct report *self = context;
  if (tag == tensord_v1_OpCount_code_tag) self->op.code = td_code_of_number(number);
  if (tag == tensord_v1_OpCount_count_tag) self->op.count = number;
  return tag != tensord_v1_OpCount_op_tag || td_info_read_text(&self->texts, bytes, &self->op.op);
}

static bool read_op(struct report *self, pb_istream_t *bytes) {
  self->op = (td_op_total){.op = ""};
  if (!td_visit_fields(bytes, visit_op, self)) return false;
  self->texts.is_out_of_memory = td_bytes_append(&self->ops, &self->op, sizeof self->op, NULL);
  self->status.ops = (const td_op_total *)self->ops.data;
  self->status.op_count = self->ops.size / sizeof self->op;
  return !self->texts.is_out_of_memory;
}

static bool visit_follower(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct report *self = context;
  td_follower_info *follower = self->follower;
  const char **text = NULL;
  if (tag == tensord_v1_Follower_name_tag) text = &follower->name;
  if (tag == tensord_v1_Follower_source_tag) text = &follower->source;
  if (tag == tensord_v1_Follower_relay_tag) text = &follower->relay;
  if (tag == tensord_v1_Follower_error_tag) text = &follower->error;
  if (tag == tensord_v1_Follower_life_tag) follower->life = number;
  if (tag == tensord_v1_Follower_source_life_tag) follower->source_life = number;
  if (tag == tensord_v1_Follower_offers_relay_tag) follower->offers_relay = number;
  if (tag == tensord_v1_Follower_is_connected_tag) follower->is_connected = number;
  if (tag == tensord_v1_Follower_is_ready_tag) follower->is_ready = number;
  if (tag == tensord_v1_Follower_is_failing_tag) follower->is_failing = number;
  if (tag == tensord_v1_Follower_lag_ms_tag) follower->lag_ms = number;
  if (tag == tensord_v1_Follower_error_age_ms_tag) follower->error_age_ms = number;
  return !text || td_info_read_text(&self->texts, bytes, text);
}

static bool read_follower(struct report *self, pb_istream_t *bytes, td_bytes *list) {
  td_follower_info *follower = td_arena_allocate(&self->texts.arena, 1, sizeof *follower, NULL);
  if (!follower || td_bytes_append(list, (const void *)&follower, sizeof(void *), NULL)) {
    self->texts.is_out_of_memory = true;
    return false;
  }
  *follower = (td_follower_info){.name = "", .source = "", .relay = "", .error = ""};
  self->follower = follower;
  return td_visit_fields(bytes, visit_follower, self);
}

static const td_follower_info *const *items_of(const td_bytes *list, size_t *out_count) {
  *out_count = list->size / sizeof(void *);
  return (const td_follower_info *const *)list->data;
}

static bool read_prefix(struct report *self, pb_istream_t *bytes, td_bytes *list) {
  const char *prefix = "";
  if (!td_info_read_text(&self->texts, bytes, &prefix)) return false;
  self->texts.is_out_of_memory = td_bytes_append(list, (const void *)&prefix, sizeof prefix, NULL);
  return !self->texts.is_out_of_memory;
}

static const char *const *prefixes_of(const td_bytes *list, size_t *out_count) {
  *out_count = list->size / sizeof(char *);
  return (const char *const *)list->data;
}

static bool visit_status(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct report *self = context;
  td_daemon_status *status = &self->status;
  if (tag == tensord_v1_Status_version_tag)
    return td_info_read_text(&self->texts, bytes, &status->version);
  if (tag == tensord_v1_Status_ops_tag) return read_op(self, bytes);
  if (tag == tensord_v1_Status_sources_tag) return read_follower(self, bytes, &self->sources);
  if (tag == tensord_v1_Status_followers_tag) return read_follower(self, bytes, &self->followers);
  if (tag == tensord_v1_Status_principal_tag)
    return td_info_read_text(&self->texts, bytes, &status->principal);
  if (tag == tensord_v1_Status_read_prefixes_tag)
    return read_prefix(self, bytes, &self->read_prefixes);
  if (tag == tensord_v1_Status_write_prefixes_tag)
    return read_prefix(self, bytes, &self->write_prefixes);
  if (tag == tensord_v1_Status_quota_tag) status->quota = number;
  if (tag == tensord_v1_Status_quota_used_tag) status->quota_used = number;
  if (tag == tensord_v1_Status_life_tag) status->life = number;
  if (tag == tensord_v1_Status_uptime_ms_tag) status->uptime_ms = number;
  if (tag == tensord_v1_Status_connections_tag) status->connections = number;
  if (tag == tensord_v1_Status_connection_limit_tag) status->connection_limit = number;
  if (tag == tensord_v1_Status_memory_used_tag) status->memory_used = number;
  if (tag == tensord_v1_Status_memory_limit_tag) status->memory_limit = number;
  if (tag == tensord_v1_Status_may_write_tag) status->may_write = number;
  if (tag == tensord_v1_Status_bytes_received_tag) status->bytes_received = number;
  if (tag == tensord_v1_Status_bytes_sent_tag) status->bytes_sent = number;
  if (tag == tensord_v1_Status_bytes_saved_tag) status->bytes_saved = number;
  return true;
}

static bool visit_reply(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  (void)number;
  return tag != tensord_v1_Reply_status_tag || td_visit_fields(bytes, visit_status, context);
}

static td_code listen_for_status(td_client *client, void *answer, td_error *error) {
  struct report *self = answer;
  pb_istream_t reply;
  TD_TRY(td_client_read_reply(client, &reply, error));
  if (!td_visit_fields(&reply, visit_reply, self) || !self->status.version)
    return td_info_fail(&self->texts, client, error);
  self->status.sources = items_of(&self->sources, &self->status.source_count);
  self->status.followers = items_of(&self->followers, &self->status.follower_count);
  self->status.read_prefixes = prefixes_of(&self->read_prefixes, &self->status.read_prefix_count);
  self->status.write_prefixes =
      prefixes_of(&self->write_prefixes, &self->status.write_prefix_count);
  return TD_OK;
}

td_code td_client_status(td_client *client, td_daemon_status **out_status, td_error *error) {
  struct report *self = td_allocate_zeroed(NULL, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  td_exchange exchange = {.kind = tensord_v1_Request_status_tag,
                          .body = td_put_nothing,
                          .listen = listen_for_status,
                          .answer = self};
  td_code code = td_client_exchange(client, &exchange, error);
  if (code)
    td_daemon_status_free(&self->status);
  else
    *out_status = &self->status;
  return code;
}

void td_daemon_status_free(td_daemon_status *status) {
  struct report *self = (struct report *)status;
  if (!self) return;
  td_bytes_fini(&self->ops);
  td_bytes_fini(&self->sources);
  td_bytes_fini(&self->followers);
  td_bytes_fini(&self->read_prefixes);
  td_bytes_fini(&self->write_prefixes);
  td_info_fini(&self->texts);
  td_deallocate(NULL, self, sizeof *self);
}
