// The calls that show who uses the daemon, and what takes its room.
#include <stdlib.h>

#include "base/memory/allocator.h"
#include "client/lib/exchange.h"
#include "client/lib/info.h"

// A report of either kind, with the memory behind it.
struct report {
  union {
    td_client_report clients;
    td_prefix_report prefixes;
  };
  td_info texts;       // Its arena has the entries too.
  td_bytes entries;    // An array of pointers.
  td_bytes activities; // An array of pointers, for the client that is being read.
  td_client_info *client;
  td_activity_info *activity;
  td_prefix_info *prefix;
  uint64_t next;
};

static void destroy(struct report *self) {
  if (!self) return;
  td_bytes_fini(&self->entries);
  td_bytes_fini(&self->activities);
  td_info_fini(&self->texts);
  td_deallocate(NULL, self, sizeof *self);
}

// Copies `blank` into the arena, and adds the copy to the list if there is one.
static void *add_entry(struct report *self, td_bytes *list, const void *blank, size_t size) {
  void *entry = td_arena_copy(&self->texts.arena, blank, size, NULL);
  if (entry && (!list || td_bytes_append(list, &entry, sizeof entry, NULL) == TD_OK)) return entry;
  self->texts.is_out_of_memory = true;
  return NULL;
}

// Clients

static bool visit_activity(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct report *self = context;
  td_activity_info *activity = self->activity;
  const char **text = NULL;
  if (tag == tensord_v1_Activity_op_tag) text = &activity->op;
  if (tag == tensord_v1_Activity_state_tag) text = &activity->state;
  if (tag == tensord_v1_Activity_name_tag) text = &activity->name;
  if (tag == tensord_v1_Activity_version_tag) activity->version = number;
  if (tag == tensord_v1_Activity_done_tag) activity->done = number;
  if (tag == tensord_v1_Activity_size_tag) activity->size = number;
  if (tag == tensord_v1_Activity_held_tag) activity->held = number;
  if (tag == tensord_v1_Activity_age_ms_tag) activity->age_ms = number;
  return !text || td_info_read_text(&self->texts, bytes, text);
}

static bool read_activity(struct report *self, pb_istream_t *bytes) {
  static const td_activity_info blank = {.op = "", .state = "", .name = ""};
  self->activity = add_entry(self, &self->activities, &blank, sizeof blank);
  return self->activity && td_visit_fields(bytes, visit_activity, self);
}

static bool visit_client(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct report *self = context;
  td_client_info *info = self->client;
  const char **text = NULL;
  if (tag == tensord_v1_ClientInfo_activities_tag) return read_activity(self, bytes);
  if (tag == tensord_v1_ClientInfo_address_tag) text = &info->address;
  if (tag == tensord_v1_ClientInfo_name_tag) text = &info->name;
  if (tag == tensord_v1_ClientInfo_token_name_tag) text = &info->token_name;
  if (tag == tensord_v1_ClientInfo_protocol_tag) text = &info->protocol;
  if (tag == tensord_v1_ClientInfo_last_name_tag) text = &info->last_name;
  if (tag == tensord_v1_ClientInfo_id_tag) info->id = number;
  if (tag == tensord_v1_ClientInfo_has_tls_tag) info->has_tls = number;
  if (tag == tensord_v1_ClientInfo_is_self_tag) info->is_self = number;
  if (tag == tensord_v1_ClientInfo_is_gone_tag) info->is_gone = number;
  if (tag == tensord_v1_ClientInfo_has_uid_tag) info->has_uid = number;
  if (tag == tensord_v1_ClientInfo_uid_tag) info->uid = (uint32_t)number;
  if (tag == tensord_v1_ClientInfo_pid_tag) info->pid = (uint32_t)number;
  if (tag == tensord_v1_ClientInfo_age_ms_tag) info->age_ms = number;
  if (tag == tensord_v1_ClientInfo_quiet_ms_tag) info->quiet_ms = number;
  if (tag == tensord_v1_ClientInfo_bytes_received_tag) info->bytes_received = number;
  if (tag == tensord_v1_ClientInfo_bytes_sent_tag) info->bytes_sent = number;
  if (tag == tensord_v1_ClientInfo_last_version_tag) info->last_version = number;
  if (tag == tensord_v1_ClientInfo_held_tag) info->held = number;
  if (tag == tensord_v1_ClientInfo_activity_count_tag) info->activity_total = number;
  return !text || td_info_read_text(&self->texts, bytes, text);
}

static bool read_client(struct report *self, pb_istream_t *bytes) {
  static const td_client_info blank = {
      .address = "", .name = "", .token_name = "", .protocol = "", .last_name = ""};
  td_bytes *activities = &self->activities;
  activities->size = 0;
  self->client = add_entry(self, &self->entries, &blank, sizeof blank);
  if (!self->client || !td_visit_fields(bytes, visit_client, self)) return false;
  if (activities->size == 0) return true;
  self->client->activities = add_entry(self, NULL, activities->data, activities->size);
  self->client->activity_count = activities->size / sizeof(void *);
  return self->client->activities;
}

static bool visit_clients(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct report *self = context;
  if (tag == tensord_v1_Clients_next_tag) self->next = number;
  return tag != tensord_v1_Clients_clients_tag || read_client(self, bytes);
}

// Prefixes

static bool visit_prefix(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct report *self = context;
  if (tag == tensord_v1_PrefixInfo_bundle_count_tag) self->prefix->bundle_count = number;
  if (tag == tensord_v1_PrefixInfo_size_tag) self->prefix->size = number;
  return tag != tensord_v1_PrefixInfo_prefix_tag ||
         td_info_read_text(&self->texts, bytes, &self->prefix->prefix);
}

static const td_prefix_info no_names = {.prefix = ""};

static bool visit_prefixes(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  (void)number;
  struct report *self = context;
  bool is_total = tag == tensord_v1_Prefixes_total_tag;
  if (!is_total && tag != tensord_v1_Prefixes_largest_tag) return true;
  self->prefix = add_entry(self, is_total ? NULL : &self->entries, &no_names, sizeof no_names);
  if (is_total) self->prefixes.total = self->prefix;
  return self->prefix && td_visit_fields(bytes, visit_prefix, self);
}

// The calls

static bool visit_clients_reply(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  (void)number;
  return tag != tensord_v1_Reply_clients_tag || td_visit_fields(bytes, visit_clients, context);
}

static bool visit_prefixes_reply(void *context, uint32_t tag, uint64_t number,
                                 pb_istream_t *bytes) {
  (void)number;
  return tag != tensord_v1_Reply_prefixes_tag || td_visit_fields(bytes, visit_prefixes, context);
}

static td_code listen_for_clients(td_client *client, void *report, td_error *error) {
  struct report *self = report;
  pb_istream_t reply;
  TD_TRY(td_client_read_reply(client, &reply, error));
  self->next = 0;
  return td_visit_fields(&reply, visit_clients_reply, self)
             ? TD_OK
             : td_info_fail(&self->texts, client, error);
}

struct clients_request {
  uint64_t after;
  uint64_t active_within_ms;
};

static bool put_clients(pb_ostream_t *stream, const void *subject) {
  const struct clients_request *request = subject;
  return td_put_number(stream, tensord_v1_ClientsRequest_after_tag, request->after) &&
         td_put_number(stream, tensord_v1_ClientsRequest_active_within_ms_tag,
                       request->active_within_ms);
}

static int compare_ids(const void *left, const void *right) {
  uint64_t a = (*(const td_client_info *const *)left)->id;
  uint64_t b = (*(const td_client_info *const *)right)->id;
  return (a > b) - (a < b);
}

td_code td_client_list_clients(td_client *client, uint64_t active_within_ms,
                               td_client_report **out_report, td_error *error) {
  struct report *self = td_allocate_zeroed(NULL, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  struct clients_request request = {0, active_within_ms};
  td_exchange exchange = {.kind = tensord_v1_Request_clients_tag,
                          .body = put_clients,
                          .subject = &request,
                          .listen = listen_for_clients,
                          .answer = self};
  td_code code = td_client_exchange(client, &exchange, error);
  while (code == TD_OK && (request.after = self->next))
    code = td_client_continue(client, &exchange, error);
  if (code) {
    destroy(self);
    return code;
  }
  self->clients.clients = (const td_client_info *const *)self->entries.data;
  self->clients.count = self->entries.size / sizeof(void *);
  if (self->clients.count)
    qsort(self->entries.data, self->clients.count, sizeof(void *), compare_ids);
  *out_report = &self->clients;
  return TD_OK;
}

void td_client_report_free(td_client_report *report) {
  destroy((struct report *)report);
}

static bool put_drop(pb_ostream_t *stream, const void *id) {
  return td_put_number(stream, tensord_v1_DropClientRequest_id_tag, *(const uint64_t *)id);
}

td_code td_client_drop_client(td_client *client, uint64_t id, td_error *error) {
  td_exchange exchange = {.kind = tensord_v1_Request_drop_client_tag,
                          .body = put_drop,
                          .subject = &id,
                          .listen = td_listen_for_version};
  return td_client_exchange(client, &exchange, error);
}

static td_code listen_for_prefixes(td_client *client, void *report, td_error *error) {
  struct report *self = report;
  pb_istream_t reply;
  TD_TRY(td_client_read_reply(client, &reply, error));
  if (!td_visit_fields(&reply, visit_prefixes_reply, self) || !self->prefixes.total)
    return td_info_fail(&self->texts, client, error);
  self->prefixes.largest = (const td_prefix_info *const *)self->entries.data;
  self->prefixes.count = self->entries.size / sizeof(void *);
  return TD_OK;
}

struct prefixes_request {
  const char *prefix;
  uint32_t limit;
};

static bool put_prefixes(pb_ostream_t *stream, const void *subject) {
  const struct prefixes_request *request = subject;
  return td_put_text(stream, tensord_v1_PrefixesRequest_prefix_tag, request->prefix) &&
         td_put_number(stream, tensord_v1_PrefixesRequest_limit_tag, request->limit);
}

td_code td_client_list_prefixes(td_client *client, const char *prefix, uint32_t limit,
                                td_prefix_report **out_report, td_error *error) {
  struct report *self = td_allocate_zeroed(NULL, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  td_exchange exchange = {.kind = tensord_v1_Request_prefixes_tag,
                          .body = put_prefixes,
                          .subject = &(struct prefixes_request){prefix, limit},
                          .listen = listen_for_prefixes,
                          .answer = self};
  td_code code = td_client_exchange(client, &exchange, error);
  if (code)
    destroy(self);
  else
    *out_report = &self->prefixes;
  return code;
}

void td_prefix_report_free(td_prefix_report *report) {
  destroy((struct report *)report);
}
