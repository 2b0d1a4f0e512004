#include "service/call.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "service/functions/computation.h"

void td_call_size_arena(td_call *call, uint64_t request_size) {
  td_allocator *allocator = td_request_allocator(call->service, request_size);
  if (call->arena.allocator == allocator) return;
  td_arena_fini(&call->arena);
  call->arena.allocator = allocator;
}

void td_call_init(td_call *call, const td_service *service, td_peer *peer) {
  *call = (td_call){.service = service,
                    .peer = peer,
                    .waker = {peer->ops->wake, peer},
                    .shares.allocator = td_request_allocator(service, 0)};
  td_call_end(call, TD_OK);
}

void td_call_fini(td_call *call) {
  td_decoder_destroy(call->decoder);
  td_watcher_destroy(call->waiter);
  td_watcher_destroy(call->watch);
  for (size_t i = 0; i < call->shares.size / sizeof(td_bundle *); i++)
    td_bundle_release(((td_bundle **)call->shares.data)[i]);
  td_bytes_fini(&call->shares);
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
  call->has_changed = false;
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
  td_computation_abandon(call->computation);
  call->computation = NULL;
  call->deadline = 0;
  td_call_size_arena(call, 0);
  td_arena_clear(&call->arena);
  call->reply = no_reply;
}

td_code td_call_check_may_write(td_call *call) {
  if (call->pass.rights == TD_READ_WRITE) return TD_OK;
  return td_fail(&call->error, TD_PERMISSION_DENIED, "the token is read-only");
}

td_code td_call_check_wanted(td_call *call) {
  if (!call->is_cancelled && !call->peer->ops->is_gone(call->peer)) return TD_OK;
  return td_fail(&call->error, TD_CANCELLED, "the peer hung up, or cancelled the call");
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
  if (now < call->deadline) return td_call_sleep(call, call->deadline);
  return td_wrap(&call->error, TD_DEADLINE_EXCEEDED, "gave up after waiting %g s",
                 (double)wait_ms / 1000);
}

bool td_call_arm(td_call *call) {
  if (call->computation) return !td_computation_is_done(call->computation);
  return !call->awaited || td_watcher_arm(call->awaited);
}

void td_call_refuse(td_call *call, td_code code) {
  call->reply = (Tensord__V1__Reply)TENSORD__V1__REPLY__INIT;
  call->reply.code = (int32_t)code;
  call->reply.message = td_text_field(call->error.message);
}
