// Popping items, and ending their lease.
#include <unistd.h>

#include "base/file.h"
#include "base/limits.h"
#include "base/memory/allocator.h"
#include "base/options.h"
#include "client/lib/connection.h"
#include "client/lib/descriptors.h"
#include "client/lib/exchange.h"
#include "client/lib/info.h"

// Leases

struct lease_request {
  const td_queue_lease *lease;
  uint64_t lease_ms;
};

static bool put_items(pb_ostream_t *stream, const void *subject) {
  const td_queue_lease *lease = subject;
  return td_put_fixed64(stream, tensord_v1_LeaseRequest_lease_tag, lease->id) &&
         td_put_packed(stream, tensord_v1_LeaseRequest_items_tag, (const int64_t *)lease->ids,
                       lease->count);
}

static bool put_lease_request(pb_ostream_t *stream, const void *subject) {
  const struct lease_request *self = subject;
  return td_put_text(stream, tensord_v1_LeaseRequest_name_tag, self->lease->name) &&
         put_items(stream, self->lease) &&
         td_put_number(stream, tensord_v1_LeaseRequest_lease_ms_tag, self->lease_ms);
}

static td_exchange exchange_of(uint32_t kind, const struct lease_request *request) {
  return (td_exchange){
      .kind = kind, .body = put_lease_request, .subject = request, .listen = td_listen_for_version};
}

// A confirmation that got no answer is safe to repeat. But if the repeat finds the items gone,
// nothing tells whether this consumer confirmed them, or another.
td_code td_client_confirm(td_client *client, const td_queue_lease *lease, td_error *error) {
  struct lease_request request = {.lease = lease};
  td_exchange exchange = exchange_of(tensord_v1_Request_confirm_tag, &request);
  td_code code = td_client_exchange(client, &exchange, error);
  bool is_lost = code == TD_UNKNOWN && client->reply_state == TD_UNANSWERED;
  if (!is_lost || td_client_check_reconnect(client, NULL)) return code;
  return td_client_continue(client, &exchange, NULL) == TD_OK ? TD_OK : code;
}

td_code td_client_requeue(td_client *client, const td_queue_lease *lease, td_error *error) {
  struct lease_request request = {.lease = lease};
  td_exchange exchange = exchange_of(tensord_v1_Request_requeue_tag, &request);
  return td_client_exchange(client, &exchange, error);
}

td_code td_client_renew(td_client *client, const td_queue_lease *lease, uint64_t lease_ms,
                        td_error *error) {
  struct lease_request request = {lease, lease_ms};
  td_exchange exchange = exchange_of(tensord_v1_Request_renew_tag, &request);
  return td_client_exchange(client, &exchange, error);
}

// Popping

// A td_delivery with the memory behind it.
struct delivery {
  td_delivery shown;
  td_arena arena;
  uint64_t *ids;
  size_t received; // The places of `items` that have been set.
};

struct popping {
  td_pop pop;
  bool takes_file;
  bool has_file; // The daemon says that it has passed the item's file.
  int file;      // That file, or -1.
  struct delivery *delivery;
  uint32_t deliveries[TD_MAX_POPPED_ITEMS];
};

static void clear(struct delivery *self) {
  for (size_t i = 0; i < self->received; i++)
    td_bundle_info_free(self->shown.items[i]);
  td_arena_fini(&self->arena);
  *self = (struct delivery){0};
}

void td_delivery_free(td_delivery *delivery) {
  if (!delivery) return;
  clear((struct delivery *)delivery);
  td_deallocate(NULL, delivery, sizeof(struct delivery));
}

static bool put_pop(pb_ostream_t *stream, const void *subject) {
  const struct popping *self = subject;
  const td_pop *pop = &self->pop;
  return td_put_text(stream, tensord_v1_PopRequest_name_tag, pop->name) &&
         td_put_number(stream, tensord_v1_PopRequest_count_tag, pop->count) &&
         td_put_number(stream, tensord_v1_PopRequest_wait_ms_tag, (uint64_t)pop->wait_ms) &&
         td_put_number(stream, tensord_v1_PopRequest_lease_ms_tag, pop->lease_ms) &&
         td_put_number(stream, tensord_v1_PopRequest_takes_file_tag, self->takes_file) &&
         (!pop->confirm ||
          td_put_message(stream, tensord_v1_PopRequest_confirm_tag, put_items, pop->confirm));
}

// The daemon packs the counts into one field.
static bool visit_lease(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  struct popping *self = context;
  td_queue_lease *lease = &self->delivery->shown.lease;
  if (tag == tensord_v1_Lease_id_tag) lease->id = number;
  if (tag == tensord_v1_Lease_has_file_tag) self->has_file = number;
  while (tag == tensord_v1_Lease_deliveries_tag && bytes->bytes_left > 0) {
    if (lease->count == td_max(self->pop.count, 1) || !td_take_varint(bytes, &number)) return false;
    self->deliveries[lease->count++] = (uint32_t)number;
  }
  return true;
}

static bool visit_reply(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  (void)number;
  return tag != tensord_v1_Reply_lease_tag || td_visit_fields(bytes, visit_lease, context);
}

// Hanging up returns the items, and spares us reading them.
static td_code fail_for_memory(td_client *client) {
  td_channel_abandon(&client->channel);
  return TD_RESOURCE_EXHAUSTED;
}

static td_code read_lease(td_client *client, struct popping *self, td_error *error) {
  struct delivery *delivery = self->delivery;
  td_delivery *shown = &delivery->shown;
  pb_istream_t reply;
  TD_TRY(td_client_read_reply(client, &reply, error));
  if (!td_visit_fields(&reply, visit_reply, self) || shown->lease.count == 0 || !self->pop.name)
    return td_client_bad_reply(client, error);
  td_arena *arena = &delivery->arena;
  size_t count = shown->lease.count;
  shown->lease.name = td_arena_copy(arena, self->pop.name, strlen(self->pop.name), error);
  shown->lease.ids = delivery->ids = td_arena_allocate(arena, count, sizeof(uint64_t), error);
  shown->items = td_arena_allocate(arena, count, sizeof(td_bundle_info *), error);
  shown->deliveries = td_arena_copy(arena, self->deliveries, count * sizeof(uint32_t), error);
  bool has_memory = shown->lease.name && delivery->ids && shown->items && shown->deliveries;
  return has_memory ? TD_OK : fail_for_memory(client);
}

static bool read_file(int file, uint64_t offset, const td_view *view) {
  size_t size;
  return td_read_fully(file, offset, (void *)view->data, view->size, &size, NULL) == TD_OK &&
         size == view->size;
}

static td_code read_item(td_client *client, const struct popping *self, td_info *info,
                         td_error *error) {
  static const td_fetch whole = {.struct_size = sizeof whole};
  TD_TRY(td_info_read(info, client, error));
  uint64_t needed = 0;
  for (size_t i = 0; i < info->bundle.count; i++)
    needed = td_round_up(needed, TD_ALIGNMENT) + info->tensors[i].size;
  if (td_block_init(&info->block, &client->buffer_cache, needed, error))
    return fail_for_memory(client);
  td_traffic earlier = client->traffic;
  td_code code = self->has_file ? TD_OK : td_download_begin(client, &whole, &info->bundle, error);
  client->traffic = earlier;
  if (self->has_file) client->traffic = (td_traffic){info->bundle.size, info->bundle.size};
  for (size_t i = 0, offset = 0; code == TD_OK && i < info->bundle.count; i++) {
    td_view *view = &info->tensors[i];
    view->data = (char *)info->block.data + offset;
    offset = td_round_up(offset + view->size, TD_ALIGNMENT);
    if (!self->has_file)
      code = td_inflow_read(client, (void *)view->data, view->size, error);
    else if (!read_file(self->file, info->offsets[i], view))
      client->cannot_take_files = true;
  }
  return code;
}

// A lost connection has returned its items, so each attempt starts anew.
static td_code read_items(td_client *client, struct popping *self, td_error *error) {
  struct delivery *delivery = self->delivery;
  clear(delivery);
  self->has_file = false;
  TD_TRY(read_lease(client, self, error));
  if (self->pop.wait_ms) td_client_enter(client);
  td_fetch_base_clear(&client->download.base);
  client->download.base.encoding = tensord_v1_Encoding_ENCODING_PLAIN;
  client->traffic = (td_traffic){0};
  for (size_t i = 0; i < delivery->shown.lease.count; i++) {
    td_info *info = td_info_create(error);
    if (!info) return fail_for_memory(client);
    delivery->shown.items[delivery->received++] = &info->bundle;
    TD_TRY(read_item(client, self, info, error));
    delivery->ids[i] = info->bundle.version;
  }
  return TD_OK;
}

static td_code listen_for_items(td_client *client, void *answer, td_error *error) {
  struct popping *self = answer;
  self->file = -1;
  if (self->takes_file) td_channel_peek_descriptors(&client->channel, &self->file, 1);
  td_code code = read_items(client, self, error);
  if (self->file >= 0) close(self->file);
  return code;
}

// A proxy on the way drops the item's file. The item is then returned, and popped again.
static td_code pop_items(td_client *client, struct popping *self, td_error *error) {
  td_exchange exchange = {.kind = tensord_v1_Request_pop_tag,
                          .body = put_pop,
                          .subject = self,
                          .wait_ms = &self->pop.wait_ms,
                          .listen = listen_for_items,
                          .answer = self};
  const td_delivery *shown = &self->delivery->shown;
  for (;;) {
    self->takes_file =
        client->popped_large_item && !client->cannot_take_files && client->settings.address.is_unix;
    td_code code = td_client_exchange(client, &exchange, error);
    client->download.size = client->download.offset; // No td_client_fetch_read may go on with it.
    if (code) return code;
    client->popped_large_item = shown->items[0]->size >= TD_LEAST_SIZE_IN_PLACE;
    if (!self->has_file || !client->cannot_take_files) return TD_OK;
    if (!self->takes_file) return td_client_bad_reply(client, error);
    code = td_client_requeue(client, &shown->lease, error);
    if (code && code != TD_ABORTED) return code;
  }
}

td_code td_client_pop(td_client *client, const td_pop *pop, td_delivery **out_delivery,
                      td_error *error) {
  struct popping self;
  TD_TRY(td_options_copy(pop, &self.pop, sizeof self.pop, error));
  if (self.pop.count > TD_MAX_POPPED_ITEMS)
    return td_fail(error, TD_INVALID_ARGUMENT, "a pop can take at most %d items, not %zu",
                   TD_MAX_POPPED_ITEMS, self.pop.count);
  self.delivery = td_allocate_zeroed(NULL, sizeof *self.delivery, error);
  if (!self.delivery) return TD_RESOURCE_EXHAUSTED;
  td_code code = pop_items(client, &self, error);
  if (code)
    td_delivery_free(&self.delivery->shown);
  else
    *out_delivery = &self.delivery->shown;
  return code;
}
