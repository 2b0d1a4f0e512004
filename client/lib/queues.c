// Listing and removing queues.
#include <stddef.h>

#include "client/lib/exchange.h"

struct listing {
  const char *prefix;
  td_queue_visitor *visit;
  void *context;
  bool is_wanted; // Until the visitor says stop.
  bool has_more;
  td_bytes page;
  td_queue_info entry;
  char name[TD_MAX_NAME_SIZE + 1]; // Of the latest entry.
  char device[TD_MAX_NAME_SIZE + 1];
};

static bool put_list(pb_ostream_t *stream, const void *subject) {
  const struct listing *self = subject;
  return td_put_text(stream, tensord_v1_ListRequest_prefix_tag, self->prefix) &&
         td_put_text(stream, tensord_v1_ListRequest_after_tag, self->name);
}

// The reply is copied, since the visitor may use the client.
static td_code copy_page(td_client *client, void *page, td_error *error) {
  pb_istream_t reply;
  TD_TRY(td_client_read_reply(client, &reply, error));
  ((td_bytes *)page)->size = 0;
  return td_bytes_append(page, reply.state, reply.bytes_left, error);
}

static bool read_text(pb_istream_t *bytes, char out_text[TD_MAX_NAME_SIZE + 1]) {
  size_t size = bytes->bytes_left;
  if (size > TD_MAX_NAME_SIZE) return false;
  memcpy(out_text, td_take_bytes(bytes, size), size);
  out_text[size] = '\0';
  return true;
}

static bool visit_entry(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
#define NUMBER(field) [tensord_v1_QueueInfo_##field##_tag] = offsetof(td_queue_info, field)
  static const size_t offsets[] = {
      NUMBER(length), NUMBER(size),      NUMBER(leased),   NUMBER(waiting_producers),
      NUMBER(pushed), NUMBER(confirmed), NUMBER(returned), NUMBER(waiting_consumers),
      NUMBER(dropped)};
#undef NUMBER
  struct listing *self = context;
  if (tag == tensord_v1_QueueInfo_name_tag) return read_text(bytes, self->name);
  if (tag == tensord_v1_QueueInfo_device_tag) return read_text(bytes, self->device);
  if (tag < TD_COUNT_OF(offsets) && offsets[tag])
    memcpy((char *)&self->entry + offsets[tag], &number, sizeof number);
  return true;
}

static bool visit_page(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct listing *self = context;
  if (tag == tensord_v1_Reply_more_queues_tag) self->has_more = number;
  if (tag != tensord_v1_Reply_queues_tag || !self->is_wanted) return true;
  self->entry = (td_queue_info){.name = self->name, .device = self->device};
  self->device[0] = '\0';
  if (!td_visit_fields(bytes, visit_entry, self)) return false;
  self->is_wanted = self->visit(self->context, &self->entry);
  return true;
}

static td_code list_page(td_client *client, struct listing *self, td_error *error) {
  td_exchange exchange = {.kind = tensord_v1_Request_list_queues_tag,
                          .body = put_list,
                          .subject = self,
                          .listen = copy_page,
                          .answer = &self->page};
  TD_TRY(td_client_exchange(client, &exchange, error));
  self->has_more = false;
  pb_istream_t page = pb_istream_from_buffer(self->page.data, self->page.size);
  return td_visit_fields(&page, visit_page, self) ? TD_OK : td_client_bad_reply(client, error);
}

td_code td_client_list_queues(td_client *client, const char *prefix, td_queue_visitor *visit,
                              void *context, td_error *error) {
  struct listing self = {prefix, visit, context, .is_wanted = true, .has_more = true};
  td_code code = TD_OK;
  while (code == TD_OK && self.has_more && self.is_wanted)
    code = list_page(client, &self, error);
  td_bytes_fini(&self.page);
  return code;
}

static bool put_name(pb_ostream_t *stream, const void *name) {
  return td_put_text(stream, tensord_v1_RemoveQueueRequest_name_tag, name);
}

td_code td_client_remove_queue(td_client *client, const char *name, td_error *error) {
  td_exchange exchange = {.kind = tensord_v1_Request_remove_queue_tag,
                          .body = put_name,
                          .subject = name,
                          .listen = td_listen_for_version};
  return td_client_exchange(client, &exchange, error);
}
