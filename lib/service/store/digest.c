#include "service/store/digest.h"

#include "base/numbers.h"
#include "store/deltas/hasher.h"
#include "store/deltas/workspace.h"

enum { BATCH_COUNT = 256 };

struct batch {
  const td_bundle *bundle;
  td_slice blocks[BATCH_COUNT];
  td_digest terms[BATCH_COUNT];
};

static td_code hash_block(void *subject, size_t number, td_workspace *workspace, td_error *error) {
  struct batch *batch = subject;
  td_slice block = batch->blocks[number];
  td_span data;
  TD_TRY(td_workspace_read(workspace, TD_DATA_BUFFER, batch->bundle, block, &data, error));
  batch->terms[number] = td_bundle_block_term(batch->bundle, block, td_digest_of(data));
  return TD_OK;
}

static td_code work_out(td_call *call, const td_bundle *bundle, td_digest *out_digest) {
  td_digest sum = td_bundle_tensor_terms(bundle);
  td_slices slices;
  td_slices_init(&slices, bundle, td_boxes_all(bundle), 0);
  struct batch batch = {.bundle = bundle};
  while (td_slices_left(&slices) > 0) {
    TD_TRY(td_call_check_wanted(call));
    size_t count = 0;
    while (count < BATCH_COUNT && td_slices_left(&slices) > 0)
      td_slices_take_block(&slices, &batch.blocks[count++]);
    TD_TRY(td_store_run_blocks(call->service->store, td_request_allocator(call->service, 0), count,
                               hash_block, &batch, &call->error));
    for (size_t i = 0; i < count; i++)
      sum = td_digest_add(sum, batch.terms[i]);
  }
  *out_digest = sum;
  return TD_OK;
}

td_code td_call_digest(td_call *call, td_bundle *bundle, td_digest *out_digest) {
  if (td_bundle_recall_digest(bundle, out_digest)) return TD_OK;
  if (!call->may_block) return td_call_queue_shared_read(call, td_bundle_name(bundle));
  TD_TRY(work_out(call, bundle, out_digest));
  td_bundle_remember_digest(bundle, *out_digest);
  return TD_OK;
}

static void store_digest(td_digest digest, uint8_t bytes[sizeof(td_digest)]) {
  td_store_big_endian(bytes, sizeof digest.high, digest.high);
  td_store_big_endian(bytes + sizeof digest.high, sizeof digest.low, digest.low);
}

td_code td_call_digest_field(td_call *call, td_digest digest, ProtobufCBinaryData *out_field) {
  uint8_t *bytes = td_call_allocate(call, 1, sizeof digest);
  if (!bytes) return TD_RESOURCE_EXHAUSTED;
  store_digest(digest, bytes);
  *out_field = (ProtobufCBinaryData){sizeof digest, bytes};
  return TD_OK;
}

bool td_digest_field_equals(ProtobufCBinaryData field, td_digest digest) {
  uint8_t bytes[sizeof digest];
  store_digest(digest, bytes);
  return field.len == sizeof bytes && memcmp(field.data, bytes, sizeof bytes) == 0;
}
