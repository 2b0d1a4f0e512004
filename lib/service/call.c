#include "service/call.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "service/authorize.h"
#include "service/extension.h"
#include "service/follow/following.h"
#include "store/room.h"

void td_call_size_arena(td_call *call, uint64_t request_size) {
  td_allocator *allocator = request_size > TD_SMALL_REQUEST_SIZE && call->kind == TD_OP_SEND
                                ? td_pool_evicting_allocator(call->service->pool)
                                : td_request_allocator(call->service, request_size);
  if (call->arena.allocator == allocator) return;
  td_arena_fini(&call->arena);
  call->arena.allocator = allocator;
}

td_code td_call_unpack(td_call *call, const ProtobufCMessageDescriptor *descriptor, td_span bytes,
                       void *out_message) {
  td_call_size_arena(call, bytes.size);
  return td_message_unpack(descriptor, bytes, &call->arena, out_message, &call->error);
}

td_code td_call_check_known(td_call *call, const ProtobufCMessage *message) {
  if (message->n_unknown_fields == 0) return TD_OK;
  return td_fail(&call->error, TD_UNIMPLEMENTED, "%s has no field %u in this version of tensord",
                 message->descriptor->name, message->unknown_fields[0].tag);
}

void td_call_init(td_call *call, const td_service *service, td_peer *peer) {
  *call = (td_call){.service = service,
                    .peer = peer,
                    .waker = {peer->ops->wake, peer},
                    .shares.allocator = td_request_allocator(service, 0),
                    .reservations.allocator = td_request_allocator(service, 0),
                    .take.name.allocator = td_request_allocator(service, 0)};
  td_call_end(call, TD_OK);
}

void td_call_end_take(td_call *call) {
  td_take *take = &call->take;
  if (!take->version) return;
  td_store_end_take(call->service->store, (const char *)take->name.data, take->version);
  td_bytes_fini(&take->name);
  take->version = 0;
}

void td_call_fini(td_call *call) {
  td_call_end_take(call);
  td_decoder_destroy(call->decoder);
  td_watcher_destroy(call->waiter);
  td_watcher_destroy(call->watch);
  td_party_destroy(call->party);
  if (call->follower) td_following_note_leaving(call->service->following, call->follower);
  for (size_t i = 0; i < call->shares.size / sizeof(td_bundle *); i++)
    td_bundle_release(((td_bundle **)call->shares.data)[i]);
  td_bytes_fini(&call->shares);
  for (size_t i = 0; i < call->reservations.size / sizeof(td_reserved); i++)
    td_writer_fini(&((td_reserved *)call->reservations.data)[i].writer);
  td_transfer_end(td_store_transfers(call->service->store), &call->overwriting);
  td_bytes_fini(&call->reservations);
  td_quota_hold_end(&call->hold);
  td_credentials_fini(&call->credentials);
  td_arena_fini(&call->arena);
}

void td_call_begin(td_call *call, td_op_kind kind) {
  call->kind = kind;
  call->is_waiting = false;
  if (!call->computation) call->started = td_steady_now();
}

void td_call_follow(td_call *call, td_op_kind kind) {
  call->kind = kind;
  call->started = call->ended;
}

void td_call_end(td_call *call, td_code code) {
  if (call->deed.name) td_call_record_deed(call, code);
  if (call->hold.quota) td_quota_hold_end(&call->hold);
  call->has_changed = call->has_effects = false;
  static const Tensord__V1__Reply no_reply = TENSORD__V1__REPLY__INIT;
  call->ended = td_steady_now();
  if (call->started)
    td_meter_record(call->peer->meter, call->kind, code,
                    call->is_waiting && !call->computation ? 0 : call->ended - call->started);
  call->is_waiting = false;
  call->started = 0;
  if (call->decoder) td_decoder_begin(call->decoder, 0);
  td_watcher_destroy(call->waiter);
  call->waiter = call->awaited = NULL;
  if (call->party) td_party_end_wait(call->party);
  call->has_failed = code != TD_OK;
  if (call->computation) call->service->extension->abandon(call->computation);
  call->computation = NULL;
  if (!call->take.awaits_confirmation) td_call_end_take(call);
  call->take.awaits_confirmation = false;
  call->deadline = call->job_key = 0;
  call->lane = TD_GENERAL_LANE;
  td_call_size_arena(call, 0);
  td_arena_clear(&call->arena);
  call->reply = no_reply;
  td_transfer_end(td_store_transfers(call->service->store), &call->transfer);
}

td_code td_call_check_wanted(td_call *call) {
  if (!call->is_cancelled && !call->peer->ops->is_gone(call->peer)) return TD_OK;
  return td_fail(&call->error, TD_CANCELLED, "the peer hung up, or cancelled the call");
}

void td_call_choose_lane(td_call *call, td_access action, const td_device *device) {
  td_lane disk_lane = action == TD_TO_READ ? TD_DISK_READ_LANE : TD_DISK_WRITE_LANE;
  call->lane = device && device->is_on_disk ? disk_lane : TD_GENERAL_LANE;
}

void td_call_choose_lane_for_change(td_call *call, const char *name, const td_device *device) {
  td_device *own = NULL;
  (void)!td_store_check_terms(call->service->store, name, (td_terms){.keeps_device = true}, &own,
                              NULL);
  td_call_choose_lane(call, TD_TO_WRITE, own && own->is_on_disk ? own : device);
}

td_code td_call_queue_change(td_call *call, const char *name, const td_device *device) {
  td_call_choose_lane_for_change(call, name, device);
  call->job_key = td_hash(name, strlen(name), 0) | 1;
  return TD_WOULD_BLOCK;
}

td_code td_call_queue_shared_read(td_call *call, const char *name) {
  call->job_key = td_hash(name, strlen(name), 1) | 1;
  return TD_WOULD_BLOCK;
}

void td_call_count_block(td_call *call, uint64_t size, uint64_t block_size) {
  uint64_t saved = size - td_min(size, block_size);
  call->saved += saved;
  td_count(&call->peer->meter->bytes_saved, saved);
}

void td_call_start_job(td_call *call, td_job *job) {
  job->lane = call->lane;
  job->key = call->job_key;
  call->job_key = 0;
  call->peer->ops->start_job(call->peer, job);
}

td_code td_call_sleep(td_call *call, uint64_t until) {
  call->deadline = until;
  call->is_waiting = true;
  return TD_WOULD_WAIT;
}

td_code td_call_wait(td_call *call, td_watcher *watcher, int64_t wait_ms) {
  uint64_t now = td_steady_now();
  if (!call->deadline) call->deadline = td_add(now, td_multiply((uint64_t)wait_ms, 1000));
  call->awaited = watcher;
  td_call_end_take(call); // A request that waits is not the one that confirms it.
  if (now < call->deadline) return td_call_sleep(call, call->deadline);
  return td_wrap(&call->error, TD_DEADLINE_EXCEEDED, "gave up after waiting %g s",
                 (double)wait_ms / 1000);
}

// A new watcher starts with news, so the handler looks once more before it sleeps.
TD_NOINLINE td_code td_call_wait_for_name(td_call *call, const char *name, int64_t wait_ms) {
  if (!call->waiter)
    TD_TRY(td_watcher_create_for_waking(call->service->store, name, call->waker, &call->waiter,
                                        &call->error));
  return td_call_wait(call, call->waiter, wait_ms);
}

bool td_call_arm(td_call *call) {
  if (call->computation) return !call->service->extension->is_done(call->computation);
  if (call->awaited) return td_watcher_arm(call->awaited);
  return !call->party || td_party_arm(call->party);
}

void td_call_rest(td_call *call, bool awaits_peer, uint64_t moved) {
  td_transfer *transfer = &call->transfer;
  if (!awaits_peer) {
    td_transfer_pause(transfer);
    return;
  }
  uint64_t memory = td_max(transfer->memory, call->decoder ? td_decoder_size(call->decoder) : 0);
  td_transfer_wait(td_store_transfers(call->service->store), transfer, call->waker, memory,
                   moved + call->saved);
}

td_code td_call_make_room(td_call *call, uint64_t size) {
  if (size > TD_SMALL_REQUEST_SIZE && call->kind == TD_OP_SEND && td_call_quota(call))
    TD_TRY(td_quota_hold_unnamed(&call->hold, td_call_quota(call), size, &call->error));
  if (!td_store_is_crowded(call->service->store, size)) return TD_OK;
  if (!call->may_block) return TD_WOULD_BLOCK;
  return td_store_make_room(call->service->store, size, &call->error);
}

td_code td_call_cut_off(td_call *call, td_code code) {
  if (!call->has_effects) return code;
  return td_wrap(&call->error, TD_UNKNOWN, "the function had begun, and may have had its effects");
}

void td_call_refuse(td_call *call, td_code code) {
  call->reply = (Tensord__V1__Reply)TENSORD__V1__REPLY__INIT;
  call->reply.code = (int32_t)code;
  call->reply.message = td_text_field(call->error.message);
}
