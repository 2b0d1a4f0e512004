#include "service/store/send.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "base/text.h"
#include "device/transfer.h"
#include "device/upload.h"
#include "service/store/drafts.h"
#include "service/store/queues.h"
#include "service/store/selection.h"

// Drafts

static bool has_manifest(const td_send_state *send) {
  return !td_is_empty(send->parts.name) && (send->announced.is_manifest || !send->announced.count);
}

bool td_send_needs_draft(const Tensord__V1__SendHeader *header) {
  return header->draft || header->lease_ms || header->n_boxes || header->part || header->offset;
}

td_code td_send_find_device(td_call *call, const td_send_state *send, td_device **out_device) {
  td_store *store = call->service->store;
  *out_device = send->device ? send->device : td_store_device(store, 0);
  return td_store_check_terms(store, send->parts.name, send->terms, out_device, &call->error);
}

td_code td_send_open_draft(td_call *call, td_send_state *send, uint64_t id, td_draft **out_draft) {
  if (!has_manifest(send))
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "the header needs a name, and each tensor's dtype, shape and size");
  td_draft_plan plan = {.parts = send->parts,
                        .layouts = send->announced.tensors,
                        .origin_device = send->origin_device,
                        .terms = send->terms,
                        .id = id,
                        .lease_ms = send->header ? send->header->lease_ms : 0};
  TD_TRY(td_send_find_device(call, send, &plan.device));
  td_call_choose_lane(call, TD_TO_WRITE, plan.device);
  if ((!plan.device->is_in_memory || send->is_large) && !call->may_block) return TD_WOULD_BLOCK;
  plan.terms.may_block = call->may_block;
  plan.terms.quota = td_call_quota(call);
  TD_TRY(td_draft_open(call->service->store, &plan, out_draft, &call->error));
  if (id) call->peer->notes.draft = id;
  return TD_OK;
}

static td_code begin_writer(td_call *call, td_send_state *send, td_draft *draft) {
  td_bundle *bundle = td_draft_bundle(draft);
  td_part_plan plan = {td_boxes_all(bundle), .transfer = &call->transfer, .waker = call->waker};
  if (send->header) {
    plan.key = send->header->part;
    plan.offset = send->header->offset;
    TD_TRY(td_select_written(call, bundle, send->header, &plan.boxes));
  }
  TD_TRY(td_writer_begin(&send->writer, draft, &plan, &call->error));
  td_call_choose_lane(call, TD_TO_WRITE, bundle->device);
  call->transfer.bundle = bundle;
  call->transfer.memory = td_stager_size(send->writer.stager);
  return TD_OK;
}

static td_code open_and_write(td_call *call, td_send_state *send) {
  const Tensord__V1__SendHeader *header = send->header;
  if (header && header->n_boxes && !header->draft)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "boxes need a draft with an id");
  if (header && header->n_boxes && !call->may_block) return TD_WOULD_BLOCK;
  td_draft *draft;
  TD_TRY(td_send_open_draft(call, send, header ? header->draft : 0, &draft));
  td_code code = begin_writer(call, send, draft);
  if (code) td_draft_abort(draft, "its first write was refused");
  td_draft_release(draft);
  return code;
}

static td_code join_draft(td_call *call, const Tensord__V1__SendHeader *header,
                          td_send_state *send) {
  TD_TRY(td_call_check_known(call, &header->base));
  if (header->n_metadata || header->device.len || header->if_absent || header->if_version ||
      header->ttl_ms || header->expires || header->keep || header->is_update || header->evictable ||
      header->push || header->lease_ms)
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "a header with a draft and no name can have only boxes, tensors, a part and an "
                   "offset");
  if (!call->may_block) return TD_WOULD_BLOCK;
  send->header = header;
  td_draft *draft;
  td_commit commit;
  TD_TRY(td_call_find_draft(call, header->draft, &draft, &commit));
  if (!draft)
    return td_fail(&call->error, TD_ABORTED,
                   "draft %" PRIu64 " has ended: it was committed as version %" PRIu64,
                   header->draft, commit.version);
  td_code code = begin_writer(call, send, draft);
  td_draft_release(draft);
  return code;
}

// A draft holds a large op to its sender's quota before the data comes.
static bool needs_hold(const td_call *call, const td_send_state *send) {
  uint64_t size = 0;
  for (size_t i = 0; td_call_quota(call) && i < send->announced.count; i++)
    size = td_add(size, send->announced.tensors[i].size);
  return size > TD_SMALL_REQUEST_SIZE;
}

td_code td_send_prepare(td_call *call, const Tensord__V1__SendHeader *header, td_send_state *send) {
  if (header->draft && header->name.len == 0) return join_draft(call, header, send);
  TD_TRY(td_send_read_header(call, header, send));
  if (td_send_needs_draft(header)) return open_and_write(call, send);
  if (!*send->parts.name || !send->announced.is_manifest) return TD_OK;
  td_device *device;
  TD_TRY(td_send_find_device(call, send, &device));
  return device->is_in_memory && !needs_hold(call, send) ? TD_OK : open_and_write(call, send);
}

td_code td_send_reject(td_send_state *send, td_code code) {
  if (send && send->writer.draft) td_draft_abort(send->writer.draft, "its data was not valid");
  return code;
}

// Bare data

td_code td_send_begin_data(td_call *call, td_send_state *send) {
  send->has_data = true;
  return send->writer.draft ? TD_OK : open_and_write(call, send);
}

td_code td_send_write(td_call *call, td_send_state *send, td_span *input) {
  if (input->size <= td_writer_lack(&send->writer))
    return td_writer_write(&send->writer, input, call->may_block, &call->error);
  return td_send_reject(send, td_fail(&call->error, TD_INVALID_ARGUMENT,
                                      "the upload has more data than its manifest says"));
}

// Ops

td_code td_send_prepare_late(td_call *call, const Tensord__V1__SendHeader *header, const td_op *op,
                             td_send_state *send) {
  if (td_send_needs_draft(header))
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "only Upload can write to a draft");
  TD_TRY(td_send_read_header(call, header, send));
  return td_announcement_check(&send->announced, op, &call->error);
}

td_code td_send_begin_op(td_call *call, td_send_state *send, uint64_t size) {
  if (send && send->writer.draft) {
    if (!send->announced.is_manifest || send->header->n_boxes || send->has_data)
      return td_send_reject(send, td_fail(&call->error, TD_INVALID_ARGUMENT,
                                          "this header must be followed by data, not by an op"));
    send->announced.stage = td_writer_stage(&send->writer);
  }
  if (!call->decoder)
    TD_TRY(td_decoder_create(td_pool_evicting_allocator(call->service->pool), &call->decoder,
                             &call->error));
  // An Enqueue keeps the tensors of its earlier ops.
  call->transfer.memory = td_add(call->transfer.memory, td_decoder_size(call->decoder));
  td_decoder_begin(call->decoder, size);
  if (send) td_decoder_expect(call->decoder, send->announced);
  return TD_OK;
}

td_code td_send_feed(td_call *call, td_send_state *send, td_span *input) {
  for (;;) {
    td_code code = td_decoder_consume(call->decoder, input, &call->error);
    if (code) return td_send_reject(send, code);
    if (td_decoder_is_paused(call->decoder))
      TD_TRY(call->may_block ? td_decoder_resume(call->decoder, &call->error) : TD_WOULD_BLOCK);
    else if (send && td_stage_is_full(send->announced.stage))
      TD_TRY(td_send_write(call, send, &(td_span){(const uint8_t *)"", 0}));
    else
      return TD_OK;
  }
}

// The end

td_code td_call_report_draft(td_call *call, td_draft_status status) {
  td_call_report_commit(call, status.commit);
  if (!status.id) return TD_OK;
  Tensord__V1__DraftInfo *info = call->reply.draft = td_call_allocate(call, 1, sizeof *info);
  if (!info) return TD_RESOURCE_EXHAUSTED;
  tensord__v1__draft_info__init(info);
  info->id = status.id;
  if (status.commit.version) return TD_OK;
  info->size = status.size;
  info->covered = status.covered;
  info->written = status.written;
  return TD_OK;
}

static bool is_slow(const td_call *call, const td_send_state *send, size_t tensor_count) {
  return !call->may_block && (send->is_large || send->decoder || tensor_count > TD_MANY_TENSORS);
}

static td_code finish_writer(td_call *call, td_send_state *send, td_device *device) {
  td_writer *writer = &send->writer;
  const td_bundle *bundle = td_draft_bundle(writer->draft);
  TD_TRY(td_call_authorize(call, TD_TO_WRITE, td_bundle_name(bundle)));
  if (td_writer_lack(writer) > 0)
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "the upload was cut short: it lacks %" PRIu64 " bytes", td_writer_lack(writer));
  const td_push_terms *push = td_draft_push_terms(writer->draft);
  if (push) TD_TRY(td_push_take_turn(call, td_bundle_name(bundle), push));
  td_draft_status status;
  td_code code = is_slow(call, send, bundle->count)
                     ? TD_WOULD_BLOCK
                     : td_writer_finish(writer, device, call->may_block, &status, &call->error);
  if (!device) device = bundle->device;
  if (push) TD_TRY(td_push_go_on(call, td_bundle_name(bundle), push, device, code));
  if (code == TD_WOULD_BLOCK) return td_call_queue_change(call, td_bundle_name(bundle), device);
  if (code) return code;
  if (send->decoder && !push) td_send_cache_patches(call, send);
  // A commit must be reported, even if there is no memory to describe its draft.
  code = td_call_report_draft(call, status);
  return status.commit.version ? TD_OK : code;
}

enum { ID_SIZE = sizeof "-9223372036854775808" };

// Writes the id at the end of `buffer`, and returns its start. snprintf is far slower.
static const char *spell_id(int64_t id, char buffer[ID_SIZE]) {
  char *start = buffer + ID_SIZE;
  *--start = '\0';
  uint64_t rest = id < 0 ? -(uint64_t)id : (uint64_t)id;
  do
    *--start = (char)('0' + rest % 10);
  while (rest /= 10);
  if (id < 0) *--start = '-';
  return start;
}

static td_code commit_tensors(td_call *call, td_send_state *send, const td_op *op,
                              td_device *device) {
  td_bundle_parts parts = send->parts;
  parts.tensors = op->tensors;
  parts.count = op->count;
  char id[ID_SIZE];
  if (td_is_empty(parts.name)) parts.name = spell_id(op->id, id);
  TD_TRY(td_call_authorize(call, TD_TO_WRITE, parts.name));
  send->terms.may_block = call->may_block;
  send->terms.quota = td_call_quota(call);
  send->terms.hold = &call->hold;
  const td_push_terms *push = send->terms.push;
  if (push) TD_TRY(td_push_take_turn(call, parts.name, push));
  td_commit commit;
  td_code code = is_slow(call, send, op->count)
                     ? TD_WOULD_BLOCK
                     : td_store_place(call->service->store, device, &parts, send->terms, &commit,
                                      &call->error);
  if (code == TD_OK) td_call_report_commit(call, commit);
  if (push) return td_push_go_on(call, parts.name, push, device, code);
  return code == TD_WOULD_BLOCK ? td_call_queue_change(call, parts.name, device) : code;
}

td_code td_send_commit(td_call *call, td_send_state *send, const td_op *op) {
  if (!op) return finish_writer(call, send, NULL);
  td_device *device;
  td_code code = td_store_choose_device(call->service->store, op->device, &device, &call->error);
  if (code) return td_send_reject(send, code);
  if (!device) device = send->device;
  if (send->device && device != send->device)
    return td_send_reject(send, td_fail(&call->error, TD_INVALID_ARGUMENT,
                                        "the header names %s, but the op names %s",
                                        td_device_name(send->device), td_device_name(device)));
  return send->writer.draft ? finish_writer(call, send, device)
                            : commit_tensors(call, send, op, device);
}

td_code td_send_reply(td_call *call, td_outbox *outbox) {
  const Tensord__V1__Reply *reply = &call->reply;
  call->has_changed = true;
  return reply->draft
             ? td_outbox_add_message(outbox, &reply->base, &call->error)
             : td_outbox_add_version(outbox, reply->version, reply->replaced, &call->error);
}

void td_send_fini(td_send_state *send) {
  if (send->decoder) td_send_decoder_fini(send->decoder);
  if (send->writer.draft) td_writer_fini(&send->writer);
  *send = (td_send_state){0};
}
