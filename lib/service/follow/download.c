#include "service/follow/download.h"

#include "base/numbers.h"
#include "delta/block.h"
#include "service/store/encoding.h"

// A digest that the source has to work out anew may take a microsecond for so many bytes.
enum { BYTES_PER_MICROSECOND = 50 };

struct download {
  td_arrival *arrival;
  td_relay_route *route;
  td_blame *blame;
  td_error *error;
};

static td_code blame_arrival(const struct download *self, td_code code) {
  if (code == TD_OK) return TD_OK;
  *self->blame = TD_BLAME_ARRIVAL;
  *self->error = self->arrival->call.error;
  return code;
}

// The description

// Arrays of pointers to the entries of a description's pages.
struct entries {
  td_bytes tensors;
  td_bytes metadata;
};

static td_code add_page(struct entries *entries, const Tensord__V1__BundleInfo *page,
                        td_error *error) {
  if (page->n_tensors > 0)
    TD_TRY(
        td_bytes_append(&entries->tensors, page->tensors, page->n_tensors * sizeof(void *), error));
  if (page->n_metadata == 0) return TD_OK;
  return td_bytes_append(&entries->metadata, page->metadata, page->n_metadata * sizeof(void *),
                         error);
}

static td_code read_pages(td_uplink *uplink, td_arena *arena, struct entries *entries,
                          Tensord__V1__BundleInfo **out_description, td_error *error) {
  Tensord__V1__Reply *reply;
  do {
    TD_TRY(td_uplink_await_reply(uplink, arena, &reply, error));
    if (!reply->bundle)
      return td_failure(td_uplink_reject(uplink, "its answer has no description", error));
    TD_TRY(add_page(entries, reply->bundle, error));
  } while (reply->continued);
  Tensord__V1__BundleInfo *whole = *out_description = reply->bundle;
  whole->n_tensors = entries->tensors.size / sizeof(void *);
  whole->n_metadata = entries->metadata.size / sizeof(void *);
  whole->tensors = td_arena_copy(arena, entries->tensors.data, entries->tensors.size, error);
  whole->metadata = td_arena_copy(arena, entries->metadata.data, entries->metadata.size, error);
  return whole->tensors && whole->metadata ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

static td_code read_description(td_uplink *uplink, td_arena *arena,
                                Tensord__V1__BundleInfo **out_description, td_error *error) {
  struct entries entries = {{.allocator = arena->allocator}, {.allocator = arena->allocator}};
  td_code code = read_pages(uplink, arena, &entries, out_description, error);
  if (code && entries.tensors.size + entries.metadata.size > 0) td_uplink_close(uplink);
  td_bytes_fini(&entries.tensors);
  td_bytes_fini(&entries.metadata);
  return code;
}

static td_code begin_arrival(const struct download *self, td_uplink *uplink) {
  td_arrival *arrival = self->arrival;
  const td_wanted *wanted = arrival->wanted;
  Tensord__V1__BundleInfo *description;
  TD_TRY(read_description(uplink, &arrival->call.arena, &description, self->error));
  if (!td_span_is(td_span_of_field(description->name), wanted->record->name) ||
      description->version <= wanted->newer_than || !td_is_followable_version(description->version))
    return td_uplink_reject(uplink, "it described another bundle than was asked for", self->error);
  return blame_arrival(self, td_arrival_begin(arrival, description));
}

static td_code check_same_version(const struct download *self, td_uplink *uplink) {
  td_arena arena = {.allocator = self->arrival->call.arena.allocator};
  Tensord__V1__BundleInfo *description;
  td_code code = read_description(uplink, &arena, &description, self->error);
  if (code == TD_OK && description->version != self->arrival->version) {
    *self->blame = TD_BLAME_STRIPES;
    code = td_fail(self->error, TD_ABORTED, "it went on with another version");
  }
  td_arena_fini(&arena);
  return code;
}

// The data

// `offset` is the arrival's before it was given more.
static td_code note_added(const struct download *self, uint64_t offset, td_code code) {
  const td_arrival *arrival = self->arrival;
  if (self->route)
    td_relay_route_count(self->route, arrival->offset - offset, arrival->size - arrival->offset);
  return blame_arrival(self, code);
}

// Whatever has come is passed on at once, so that a chain adds little delay at each relay.
static td_code fill_with_data(const struct download *self, td_uplink *uplink, td_chunk *chunk) {
  for (size_t filled = 0, size; filled < chunk->capacity; filled += size) {
    TD_TRY(td_uplink_read_some(uplink, chunk->bytes + filled, chunk->capacity - filled, &size,
                               self->error));
    TD_TRY(
        note_added(self, chunk->offset + filled, td_arrival_add_data(self->arrival, chunk, size)));
  }
  return TD_OK;
}

static td_code fill_with_block(const struct download *self, td_uplink *uplink, td_chunk *chunk) {
  TD_TRY(td_uplink_read(uplink, chunk->bytes, chunk->capacity, self->error));
  return note_added(self, chunk->offset, td_arrival_add_block(self->arrival, chunk));
}

static td_code read_chunk(const struct download *self, td_uplink *uplink, size_t size,
                          bool is_block) {
  td_arrival *arrival = self->arrival;
  td_chunk *chunk = td_spool_create_chunk(arrival->spool, size, is_block, &arrival->call.error);
  if (!chunk) return blame_arrival(self, TD_RESOURCE_EXHAUSTED);
  td_code code = (is_block ? fill_with_block : fill_with_data)(self, uplink, chunk);
  td_chunk_release(chunk);
  return code;
}

static td_code read_frame(const struct download *self, td_uplink *uplink) {
  const td_arrival *arrival = self->arrival;
  td_frame frame;
  TD_TRY(td_uplink_await_data(uplink, &frame, self->error));
  bool is_block = frame.type == TD_FRAME_BLOCK;
  if (frame.size > (is_block ? TD_DELTA_MOST_SIZE : arrival->size - arrival->offset))
    return td_uplink_reject(uplink, "it sent more data than it had described", self->error);
  for (uint64_t left = frame.size, size; left > 0; left -= size) {
    size = is_block ? left : td_min(left, TD_DELTA_BLOCK_SIZE);
    TD_TRY(read_chunk(self, uplink, size, is_block));
  }
  return TD_OK;
}

td_code td_download_data(const td_download_plan *plan, td_blame *out_blame, td_error *error) {
  td_arrival *arrival = plan->arrival;
  struct download self = {arrival, plan->route, out_blame, error};
  *out_blame = TD_BLAME_PEER;
  for (td_uplink *stripe = plan->stripes; stripe < plan->stripes + plan->stripe_count; stripe++)
    TD_TRY((arrival->version ? check_same_version : begin_arrival)(&self, stripe));
  while (arrival->offset < arrival->size) {
    size_t stripe = td_stripe_at(td_hasher_next_block(arrival->hasher).start, plan->stripe_count);
    TD_TRY(read_frame(&self, &plan->stripes[stripe]));
  }
  return TD_OK;
}

td_code td_download_digest(td_arrival *arrival, td_uplink *uplink, td_blame *out_blame,
                           td_error *error) {
  uint64_t patience = uplink->patience;
  uplink->patience += arrival->size / BYTES_PER_MICROSECOND;
  Tensord__V1__Reply *reply;
  td_arena arena = {.allocator = td_request_allocator(arrival->call.service, 0)};
  td_code code = td_uplink_await_reply(uplink, &arena, &reply, error);
  uplink->patience = patience;
  if (code == TD_OK)
    code = blame_arrival(&(struct download){arrival, NULL, out_blame, error},
                         td_arrival_commit(arrival, reply));
  td_arena_fini(&arena);
  return code;
}
