// The requests by which a peer on this host fills a new version's file in place.
#include <inttypes.h>

#include "base/limits.h"
#include "device/placement.h"
#include "service/requests.h"
#include "service/store/send.h"

static td_code describe_strides(td_call *call, const td_bundle *bundle, td_boxes boxes,
                                Tensord__V1__Reservation *info) {
  for (size_t i = 0; i < boxes.count; i++)
    info->n_strides += td_bundle_view(bundle, boxes.items[i].index).rank;
  uint64_t *strides = info->strides = td_call_allocate(call, info->n_strides, sizeof *strides);
  if (!strides) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < boxes.count; i++) {
    td_view tensor = td_bundle_view(bundle, boxes.items[i].index);
    uint64_t stride = td_dtype_size(tensor.dtype);
    for (size_t axis = tensor.rank; axis-- > 0; stride *= (uint64_t)tensor.dims[axis])
      strides[axis] = stride;
    strides += tensor.rank;
  }
  return TD_OK;
}

static td_code describe(td_call *call, const td_reserved *reserved) {
  const td_bundle *bundle = td_draft_bundle(reserved->writer.draft);
  td_boxes boxes = td_writer_boxes(&reserved->writer);
  Tensord__V1__Reservation *info = call->reply.reservation =
      td_call_allocate(call, 1, sizeof *info);
  uint64_t *offsets = td_call_allocate(call, boxes.count, sizeof *offsets);
  if (!info || !offsets) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < boxes.count; i++) {
    td_box box = td_boxes_at(bundle, boxes, i);
    offsets[i] = td_placement_of(bundle)->places[box.index] + box.start;
  }
  td_location location;
  bundle->device->ops->locate(bundle, &location);
  tensord__v1__reservation__init(info);
  info->id = reserved->id;
  info->size = location.size;
  info->n_offsets = boxes.count;
  info->offsets = offsets;
  return boxes.items ? describe_strides(call, bundle, boxes, info) : TD_OK;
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

// On success the call has taken the writer over.
static td_code lend(td_call *call, td_writer *writer, bool overwrites) {
  td_reserved reserved = {.id = ++call->last_reservation, .writer = *writer};
  td_lent_file file;
  TD_TRY(describe(call, &reserved));
  TD_TRY(td_bytes_reserve(&call->reservations, sizeof reserved, &call->error));
  TD_TRY(td_writer_lend(writer, &call->overwriting, overwrites, &file, &call->error));
  call->peer->ops->pass_file(call->peer, file.writable, file.readable);
  if (overwrites) watch_for_stall(call, td_draft_bundle(writer->draft));
  reserved.writer = *writer;
  *writer = (td_writer){0};
  return td_bytes_append(&call->reservations, &reserved, sizeof reserved, &call->error);
}

static td_code check_request(td_call *call, const Tensord__V1__ReserveRequest *request) {
  const Tensord__V1__SendHeader *header = request->header;
  if (!header || (!header->name.len && !header->draft))
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "a reservation needs a name or a draft");
  bool is_part = header->draft && header->part && header->n_boxes && !header->offset &&
                 !header->name.len && request->overwrites;
  if (td_send_needs_draft(header) && !is_part)
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "a reservation in a draft needs `draft`, `boxes`, `part` and `overwrites`, and "
                   "has no name or offset");
  if (call->reservations.size < TD_MAX_RESERVATIONS * sizeof(td_reserved)) return TD_OK;
  return td_fail(&call->error, TD_RESOURCE_EXHAUSTED,
                 "a connection may hold at most %d reservations", TD_MAX_RESERVATIONS);
}

// Leaves the send without a writer if there is plainly nothing to lend.
static td_code begin_writer(td_call *call, const Tensord__V1__SendHeader *header,
                            td_send_state *send) {
  if (header->draft) return call->peer->takes_files ? td_send_prepare(call, header, send) : TD_OK;
  td_device *device;
  TD_TRY(td_send_read_header(call, header, send));
  TD_TRY(td_send_find_device(call, send, &device));
  return device->lends_files && call->peer->takes_files ? td_send_begin_data(call, send) : TD_OK;
}

td_code td_handle_reserve(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__ReserveRequest *request = message;
  td_send_state send = {0};
  td_writer *writer = &send.writer;
  TD_TRY(check_request(call, request));
  td_code code = begin_writer(call, request->header, &send);
  bool can_lend = code == TD_OK && writer->draft &&
                  td_draft_bundle(writer->draft)->device->lends_files &&
                  (!request->header->draft || td_writer_lack(writer) > 0);
  if (can_lend) code = lend(call, writer, request->overwrites);
  td_transfer_end(td_store_transfers(call->service->store), &call->transfer);
  td_send_fini(&send);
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

static void stop_watching(td_call *call, const td_reserved *reserved) {
  if (call->overwriting.bundle == td_draft_bundle(reserved->writer.draft))
    td_transfer_end(td_store_transfers(call->service->store), &call->overwriting);
}

static void forget(td_call *call, td_reserved *reserved) {
  stop_watching(call, reserved);
  td_writer_fini(&reserved->writer);
  call->reservations.size -= sizeof *reserved;
  *reserved = *(td_reserved *)(call->reservations.data + call->reservations.size);
}

// A push may wait here for room in its queue, which is no stall.
td_code td_handle_commit(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  td_reserved *reserved;
  TD_TRY(find(call, message, &reserved));
  stop_watching(call, reserved);
  if (call->deed.name) call->deed.action = td_op_kind_name(TD_OP_SEND);
  td_send_state send = {.writer = reserved->writer};
  td_code code = td_send_commit(call, &send, NULL);
  reserved->writer = send.writer;
  if (code != TD_WOULD_BLOCK && code != TD_WOULD_WAIT) forget(call, reserved);
  return code;
}

td_code td_handle_cancel(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  td_reserved *reserved;
  TD_TRY(find(call, message, &reserved));
  forget(call, reserved);
  return TD_OK;
}
