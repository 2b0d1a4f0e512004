#include "service/follow/arrival.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "delta/block.h"
#include "service/store/digest.h"

static void wake_nobody(void *peer) {
  (void)peer;
}

void td_arrival_init(td_arrival *arrival, td_follow_source *source, const td_wanted *wanted) {
  static const td_peer_ops ops = {.wake = wake_nobody};
  const td_service *service = source->following->service;
  *arrival = (td_arrival){
      .peer = {.ops = &ops, .meter = service->metrics->meters}, .source = source, .wanted = wanted};
  td_call_init(&arrival->call, service, &arrival->peer);
  arrival->call.credentials.principal = &td_trusted_peer;
  td_call_size_arena(&arrival->call, UINT64_MAX);
  arrival->call.may_block = true;
}

static void list_spool(td_arrival *self, td_spool *spool) {
  td_following *following = self->source->following;
  pthread_mutex_lock(&following->lock);
  self->source->arriving = spool;
  following->received_at = td_steady_now();
  pthread_mutex_unlock(&following->lock);
  td_following_announce(following);
}

static void end_spool(td_arrival *self) {
  if (!self->spool) return;
  td_spool_end(self->spool);
  if (self->spool->description) list_spool(self, NULL);
  td_spool_release(self->spool);
  self->spool = NULL;
}

void td_arrival_fini(td_arrival *arrival) {
  end_spool(arrival);
  td_hasher_destroy(arrival->hasher);
  td_send_fini(&arrival->send);
  td_call_fini(&arrival->call);
}

// Beginning

static td_device *choose_device(const td_arrival *self) {
  td_store *store = self->call.service->store;
  td_device *device = self->source->following->settings.device;
  if (device || td_store_find_device(store, self->wanted->record->device, &device, NULL) == TD_OK)
    return device;
  return td_store_device(store, 0);
}

static td_code read_description(td_arrival *self, const Tensord__V1__BundleInfo *description) {
  td_call *call = &self->call;
  Tensord__V1__SendHeader *header =
      td_message_create(&tensord__v1__send_header__descriptor, &call->arena, &call->error);
  if (!header) return TD_RESOURCE_EXHAUSTED;
  TD_TRY(td_call_copy_text(call, self->wanted->record->name, &header->name));
  header->tensors = description->tensors;
  header->n_tensors = description->n_tensors;
  header->metadata = description->metadata;
  header->n_metadata = description->n_metadata;
  header->keep = (uint32_t)td_max(description->keep, 1);
  TD_TRY(td_send_read_header(call, header, &self->send));
  const td_announcement *manifest = &self->send.announced;
  uint64_t size = 0;
  for (size_t i = 0; i < manifest->count; i++)
    size = td_add(size, manifest->tensors[i].size);
  if (size == description->size && size <= TD_MAX_OP_SIZE && description->expires <= INT64_MAX &&
      (manifest->is_manifest || !manifest->count))
    return TD_OK;
  return td_fail(&call->error, TD_INVALID_ARGUMENT, "its description does not add up");
}

// The draft's own bundle will not do for other threads, since its commit changes it.
static td_code describe_for_readers(td_arrival *self, const Tensord__V1__BundleInfo *description,
                                    td_bundle **out_bundle) {
  td_error *error = &self->call.error;
  const td_send_state *send = &self->send;
  TD_TRY(td_bundle_create(td_device_allocator(send->device), &send->parts, out_bundle, error));
  td_bundle *bundle = *out_bundle;
  for (size_t i = 0; i < bundle->count; i++)
    TD_TRY(td_bundle_describe_slot(bundle, i, &send->announced.tensors[i], error));
  bundle->device = send->device;
  bundle->version = description->version;
  bundle->keep = send->terms.keep;
  bundle->expires = description->expires;
  return td_bundle_set_origin_device(bundle, self->wanted->record->device, error);
}

static bool may_have_readers(const td_arrival *self) {
  td_following *following = self->source->following;
  pthread_mutex_lock(&following->lock);
  bool has_readers = following->settings.offers_relay || following->roster.count > 0;
  pthread_mutex_unlock(&following->lock);
  return has_readers && self->size >= TD_DELTA_LEAST_TRANSFER_SIZE;
}

static td_code begin_spool(td_arrival *self, const Tensord__V1__BundleInfo *description) {
  td_bundle *bundle = NULL;
  const td_bundle *held = self->wanted->held;
  td_code code = may_have_readers(self) ? describe_for_readers(self, description, &bundle) : TD_OK;
  if (code == TD_OK)
    self->spool = td_spool_create(self->call.service->pool, bundle, held ? held->version : 0,
                                  &self->call.error);
  td_bundle_release(bundle);
  if (!self->spool) return code ? code : TD_RESOURCE_EXHAUSTED;
  if (self->spool->description) list_spool(self, self->spool);
  return TD_OK;
}

// The spool is listed before the room is reserved, which can take long. All the followers of a
// chain then reserve theirs at the same time.
td_code td_arrival_begin(td_arrival *arrival, const Tensord__V1__BundleInfo *description) {
  td_call *call = &arrival->call;
  td_send_state *send = &arrival->send;
  const td_bundle *held = arrival->wanted->held;
  arrival->version = description->version;
  arrival->size = description->size;
  TD_TRY(read_description(arrival, description));
  send->device = choose_device(arrival);
  send->terms = (td_terms){
      .keep = send->terms.keep,
      .origin_version = arrival->version,
      .if_absent = !held,
      .if_version = held && !td_starts_anew(arrival->wanted, arrival->version) ? held->version : 0};
  send->origin_device = arrival->wanted->record->device;
  TD_TRY(begin_spool(arrival, description));
  TD_TRY(td_send_begin_data(call, send));
  td_bundle *bundle = td_draft_bundle(send->writer.draft);
  bundle->expires = description->expires;
  bundle->keep = send->terms.keep;
  return td_hasher_create(bundle, td_request_allocator(call->service, 0), &arrival->hasher,
                          &call->error);
}

// The data

static void pass_on(td_arrival *self, td_chunk *chunk, uint64_t size) {
  td_spool_extend(self->spool, chunk, size);
  self->offset += size;
  self->source->following->received_at = td_steady_now();
  if (self->spool->description) td_store_wake(self->call.service->store, TD_NEWS_FOR_RELAYS);
}

td_code td_arrival_add_data(td_arrival *arrival, td_chunk *chunk, size_t size) {
  td_span data = {chunk->bytes + (arrival->offset - chunk->offset), size};
  pass_on(arrival, chunk, size);
  td_hasher_add(arrival->hasher, data);
  return td_send_write(&arrival->call, &arrival->send, &data);
}

td_code td_arrival_add_block(td_arrival *arrival, td_chunk *chunk) {
  td_span block = {chunk->bytes, chunk->capacity};
  TD_TRY(td_send_write_block(&arrival->call, &arrival->send, block));
  pass_on(arrival, chunk, td_hasher_next_block(arrival->hasher).end - arrival->offset);
  td_hasher_add_block(arrival->hasher, td_delta_digest_in(block));
  return TD_OK;
}

static td_code remove_held(td_arrival *self) {
  const td_bundle *held = self->wanted->held;
  td_terms terms = {.origin_version = held->version + 1, .may_block = true};
  td_code code =
      td_store_delete(self->call.service->store, td_bundle_name(held), terms, &self->call.error);
  return code == TD_NOT_FOUND ? TD_OK : code;
}

td_code td_arrival_commit(td_arrival *arrival, const Tensord__V1__Reply *fingerprint) {
  td_call *call = &arrival->call;
  td_bundle *bundle = td_draft_bundle(arrival->send.writer.draft);
  td_fingerprint own = td_fingerprint_of(bundle, td_hasher_result(arrival->hasher));
  if (!td_digest_field_equals(fingerprint->digest, own.digest) ||
      fingerprint->description_hash != own.description_hash)
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "version %" PRIu64 " does not match its digest", arrival->version);
  td_bundle_remember_digest(bundle, own.digest);
  if (td_starts_anew(arrival->wanted, arrival->version)) TD_TRY(remove_held(arrival));
  TD_TRY(td_send_commit(call, &arrival->send, NULL));
  if (arrival->spool->description)
    td_following_note_fingerprint(arrival->source->following, bundle, own);
  end_spool(arrival);
  return TD_OK;
}
