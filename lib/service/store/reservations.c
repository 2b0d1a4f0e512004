// The requests by which a peer on this host fills a new version's file in place.
#include <inttypes.h>

#include "base/limits.h"
#include "device/placement.h"
#include "service/requests.h"
#include "service/store/send.h"

static td_code describe(td_call *call, const td_bundle *bundle, uint64_t id) {
  Tensord__V1__Reservation *info = call->reply.reservation =
      td_call_allocate(call, 1, sizeof *info);
  if (!info) return TD_RESOURCE_EXHAUSTED;
  td_location location;
  bundle->device->ops->locate(bundle, &location);
  tensord__v1__reservation__init(info);
  info->id = id;
  info->size = location.size;
  info->n_offsets = bundle->count;
  info->offsets = td_placement_of(bundle)->places;
  return TD_OK;
}

// The daemon cannot see how far a sender has copied, so it allows for a slow copy of everything
// before the sender counts as stalled.
static void watch_for_stall(td_call *call, td_bundle *bundle) {
  enum { LEAST_BYTES_PER_MICROSECOND = 128 };
  td_transfers *transfers = td_store_transfers(call->service->store);
  td_transfer_end(transfers, &call->overwriting);
  call->overwriting.bundle = bundle;
  td_transfer_wait(transfers, &call->overwriting, call->waker, 0, 0);
  call->overwriting.waits_since += bundle->size / LEAST_BYTES_PER_MICROSECOND;
}

static td_code lend(td_call *call, td_draft *draft, bool overwrites) {
  td_bundle *bundle = td_draft_bundle(draft);
  td_reserved reserved = {.id = ++call->last_reservation, .draft = draft};
  td_lent_file file;
  TD_TRY(describe(call, bundle, reserved.id));
  TD_TRY(td_bytes_reserve(&call->reservations, sizeof reserved, &call->error));
  TD_TRY(bundle->device->ops->lend(bundle, overwrites, &file, &call->error));
  call->peer->ops->pass_file(call->peer, file.writable, file.readable);
  if (overwrites) watch_for_stall(call, bundle);
  return td_bytes_append(&call->reservations, &reserved, sizeof reserved, &call->error);
}

static td_code check_request(td_call *call, const Tensord__V1__SendHeader *header) {
  if (!header || td_send_needs_draft(header))
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "a reservation needs a header, with none of a draft's fields");
  if (call->reservations.size < TD_MAX_RESERVATIONS * sizeof(td_reserved)) return TD_OK;
  return td_fail(&call->error, TD_RESOURCE_EXHAUSTED,
                 "a connection may hold at most %d reservations", TD_MAX_RESERVATIONS);
}

td_code td_handle_reserve(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__ReserveRequest *request = message;
  td_send_state send = {0};
  td_device *device;
  TD_TRY(check_request(call, request->header));
  TD_TRY(td_send_read_header(call, request->header, &send));
  TD_TRY(td_send_find_device(call, &send, &device));
  if (!device->lends_files || !call->peer->takes_files) return TD_OK;
  td_draft *draft;
  TD_TRY(td_send_open_draft(call, &send, 0, &draft));
  // The name may have moved to another device meanwhile.
  bool can_lend = td_draft_bundle(draft)->device->lends_files;
  td_code code = can_lend ? lend(call, draft, request->overwrites) : TD_OK;
  if (code || !can_lend) td_draft_release(draft);
  return code;
}

static td_code find(td_call *call, const void *message, td_reserved **out_reserved) {
  uint64_t id = ((const Tensord__V1__ReservationRequest *)message)->id;
  td_reserved *all = (td_reserved *)call->reservations.data;
  for (size_t i = 0; i < call->reservations.size / sizeof *all; i++) {
    *out_reserved = &all[i];
    if (all[i].id == id) return TD_OK;
  }
  return td_fail(&call->error, TD_NOT_FOUND, "this connection has no reservation %" PRIu64, id);
}

static void forget(td_call *call, td_reserved *reserved) {
  if (call->overwriting.bundle == td_draft_bundle(reserved->draft))
    td_transfer_end(td_store_transfers(call->service->store), &call->overwriting);
  td_draft_release(reserved->draft);
  call->reservations.size -= sizeof *reserved;
  *reserved = *(td_reserved *)(call->reservations.data + call->reservations.size);
}

td_code td_handle_commit(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  td_reserved *reserved;
  TD_TRY(find(call, message, &reserved));
  const td_bundle *bundle = td_draft_bundle(reserved->draft);
  if (!call->may_block) return td_call_queue_change(call, td_bundle_name(bundle), bundle->device);
  td_commit commit;
  td_code code = td_draft_commit_lent(reserved->draft, &commit, &call->error);
  if (code == TD_OK) td_call_report_commit(call, commit);
  forget(call, reserved);
  return code;
}

td_code td_handle_cancel(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  td_reserved *reserved;
  TD_TRY(find(call, message, &reserved));
  forget(call, reserved);
  return TD_OK;
}
