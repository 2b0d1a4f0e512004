// Pushing one item, or a batch.
#include "base/options.h"
#include "client/lib/client.h"

enum { MOST_IN_FLIGHT = 256 };

struct batch {
  td_client *client;
  td_push push;
  const td_send *items;
  uint64_t *ids;
  size_t collected;
  td_code code; // Of the first item that has failed.
  td_error *error;
};

// The caller's structs may be those of another release, and so have another size.
static td_code copy_item(struct batch *self, size_t index, td_send *out_send, td_error *error) {
  const char *item = (const char *)self->items + index * self->items->struct_size;
  TD_TRY(td_options_copy(item, out_send, sizeof *out_send, error));
  self->push.follows = index > 0;
  out_send->push = &self->push;
  return TD_OK;
}

static void collect_until(struct batch *self, size_t left) {
  for (; self->client->posted > left; self->collected++) {
    uint64_t *id = self->ids ? &self->ids[self->collected] : NULL;
    td_code code = td_client_collect(self->client, id, self->code ? NULL : self->error);
    if (!self->code) self->code = code;
  }
}

static td_code push_batch(struct batch *self, size_t count) {
  td_code code = TD_OK;
  td_error cause;
  td_traffic traffic = {0};
  for (size_t i = 0; i < count && !code && !self->code; i++) {
    td_send send;
    code = copy_item(self, i, &send, &cause);
    if (code == TD_OK) code = td_client_post(self->client, &send, &cause);
    if (code == TD_OK) traffic.size += self->client->traffic.size;
    if (code == TD_OK) traffic.moved += self->client->traffic.moved;
    if (self->client->posted == MOST_IN_FLIGHT) collect_until(self, MOST_IN_FLIGHT / 2);
  }
  collect_until(self, 0);
  self->client->traffic = traffic;
  // An item that was posted came first, so its failure is the one to tell of.
  return self->code || !code ? self->code : td_fail(self->error, code, "%s", cause.message);
}

td_code td_client_push(td_client *client, const td_push *push, const td_send *items, size_t count,
                       uint64_t *out_ids, td_error *error) {
  struct batch self = {client, push ? *push : (td_push){0}, items, out_ids, .error = error};
  for (size_t i = 0; out_ids && i < count; i++)
    out_ids[i] = 0;
  if (client->posted > 0)
    return td_fail(error, TD_FAILED_PRECONDITION, "collect the %zu posted sends first",
                   client->posted);
  if (count != 1) return push_batch(&self, count);
  td_send send;
  TD_TRY(copy_item(&self, 0, &send, error));
  return td_client_send(client, &send, out_ids, error);
}
