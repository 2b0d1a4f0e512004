// Blocks are planned a batch at a time. Patches are copied from the cache on the spot, and the
// blocks that must be hashed or compressed are then shared among the coding threads.
#include "service/store/encoding.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "store/deltas/cache.h"
#include "tensor/dtype.h"

enum {
  BATCH_COUNT = 128,
  BATCH_OUTPUT_SIZE = 3 << 20,
  BATCH_BARE_SIZE = 1 << 20,
  BATCH_HASHED_SIZE = 16 << 20,
  LEAST_TIMED_SIZE = 64 << 10, // Writing less takes a time that says nothing of the link.
};

struct item {
  td_slice slice;
  bool is_left_out;
  // Work for a coding thread. A block that is to be hashed travels as unchanged if `held` is that
  // block.
  bool is_to_hash;
  bool is_to_compress;
  td_held_block held;
  // The place of the encoded block in the output. Its size is 0 if the data travels bare.
  size_t start;
  size_t size;
};

struct td_answer_encoder {
  const td_bundle *bundle;
  const Tensord__V1__FetchRequest *request;
  const Tensord__V1__BaseTensor **base_tensors; // One for each box, if the request has any.
  td_stripe stripe;
  td_bytes output;
  uint64_t planned_at; // When the batch was ready, on td_steady_now's clock.
  uint64_t written;    // How many bytes the batch has given so far.
  size_t count;
  size_t next;
  struct item items[BATCH_COUNT];
};

struct named_base {
  const char *name; // It comes first, so that td_compare_strings can compare these.
  const Tensord__V1__BaseTensor *tensor;
};

// A base goes with the box that the answer gives its name, since the names of one tensor may each
// have a base of their own. One that fits no box is no error, since the reader cannot know what has
// been removed.
static td_code match_base_tensors(td_answer_encoder *self, td_call *call, td_boxes boxes) {
  const Tensord__V1__FetchRequest *request = self->request;
  if (request->n_base_tensors == 0) return TD_OK;
  size_t item_size = sizeof(Tensord__V1__BaseTensor *);
  self->base_tensors = td_call_allocate(call, boxes.count, item_size);
  struct named_base *named = td_call_allocate(call, request->n_base_tensors, sizeof *named);
  if (!self->base_tensors || !named) return TD_RESOURCE_EXHAUSTED;
  memset(self->base_tensors, 0, boxes.count * item_size);
  size_t count = 0;
  for (size_t i = 0; i < request->n_base_tensors; i++) {
    const Tensord__V1__BaseTensor *tensor = request->base_tensors[i];
    const char *name;
    TD_TRY(td_call_check_known(call, &tensor->base));
    TD_TRY(td_call_text(call, tensor->name, &name));
    if (*name)
      named[count++] = (struct named_base){name, tensor};
    else if (tensor->index < boxes.count)
      self->base_tensors[tensor->index] = tensor;
  }
  qsort(named, count, sizeof *named, td_compare_strings);
  for (size_t i = 0; i < boxes.count; i++) {
    td_box box = td_boxes_at(self->bundle, boxes, i);
    const char *name = td_box_view(self->bundle, &box).name;
    const struct named_base *found =
        bsearch(&name, named, count, sizeof *named, td_compare_strings);
    if (found) self->base_tensors[i] = found->tensor;
  }
  return TD_OK;
}

TD_NOINLINE td_code td_answer_encoder_create(td_call *call, td_bundle *bundle, td_boxes boxes,
                                             const Tensord__V1__FetchRequest *request,
                                             td_answer_encoder **out_encoder) {
  *out_encoder = NULL;
  if ((unsigned)request->encoding > TENSORD__V1__ENCODING__ENCODING_COMPRESS)
    return td_fail(&call->error, TD_UNIMPLEMENTED, "this version of tensord has no encoding %d",
                   (int)request->encoding);
  if (boxes.size < TD_DELTA_LEAST_TRANSFER_SIZE) return TD_OK;
  bool has_base = request->base_version || request->n_base_tensors;
  if (td_deltas_follow(call->service->store, bundle, has_base, request->base_version,
                       call->may_block))
    return td_call_queue_shared_read(call, td_bundle_name(bundle));
  if (request->needs_deltas &&
      !td_deltas_reach(td_store_deltas(call->service->store), bundle, request->base_version))
    return td_fail(&call->error, TD_OUT_OF_RANGE, "the daemon has no deltas from version %" PRIu64,
                   request->base_version);
  td_answer_encoder *self = *out_encoder = td_call_allocate(call, 1, sizeof *self);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (td_answer_encoder){.bundle = bundle,
                              .request = request,
                              .stripe.count = 1,
                              .output.allocator = td_pool_allocator(call->service->pool)};
  return match_base_tensors(self, call, boxes);
}

void td_answer_encoder_fini(td_answer_encoder *encoder) {
  if (encoder) td_bytes_fini(&encoder->output);
}

void td_answer_encoder_keep_to_stripe(td_answer_encoder *encoder, td_stripe stripe) {
  encoder->stripe = stripe;
}

size_t td_answer_encoder_memory(const td_answer_encoder *encoder) {
  return encoder->output.capacity;
}

// Coding

static bool is_unchanged(const td_answer_encoder *self, const struct item *item, td_digest digest) {
  return item->is_to_hash &&
         (item->held.version == self->bundle->version || item->held.digest == digest.low);
}

static td_code code_item(void *subject, size_t number, td_workspace *workspace, td_error *error) {
  td_answer_encoder *self = subject;
  struct item *item = &self->items[number];
  if (!item->is_to_hash && !item->is_to_compress) return TD_OK;
  td_span data;
  TD_TRY(td_workspace_read(workspace, TD_DATA_BUFFER, self->bundle, item->slice, &data, error));
  uint8_t *block = self->output.data + item->start;
  td_digest digest = item->is_to_hash ? td_digest_of(data) : (td_digest){0};
  if (is_unchanged(self, item, digest)) {
    td_delta_write_head(TD_DELTA_PATCHED, digest, block);
    item->size = TD_DELTA_HEAD_SIZE;
    return TD_OK;
  }
  if (!item->is_to_compress) return TD_OK;
  td_coder *coder;
  TD_TRY(td_workspace_coder(workspace, &coder, error));
  td_dtype dtype = td_bundle_view(self->bundle, item->slice.index).dtype;
  size_t size = td_delta_compress(coder, dtype, data, block + TD_DELTA_HEAD_SIZE);
  if (size >= data.size - TD_DELTA_HEAD_SIZE) return TD_OK;
  td_delta_write_head(TD_DELTA_COMPRESSED, item->is_to_hash ? digest : td_digest_of(data), block);
  item->size = TD_DELTA_HEAD_SIZE + size;
  return TD_OK;
}

// Data that cannot be read is left bare, and the cursor then finds the cause. Only blocks that
// shrank show how fast the coder is, since it gives up on the others at once.
static void code_batch(td_answer_encoder *self, td_call *call) {
  uint64_t began = td_steady_now();
  (void)!td_store_run_blocks(call->service->store, self->output.allocator, self->count, code_item,
                             self, NULL);
  uint64_t compressed = 0;
  for (const struct item *item = self->items; item < self->items + self->count; item++)
    compressed += item->is_to_compress && item->size > TD_DELTA_HEAD_SIZE ? item->slice.size : 0;
  if (compressed >= LEAST_TIMED_SIZE)
    td_rate_add(&call->pace.coder, compressed, td_steady_now() - began);
}

// Planning

static td_held_block find_held(const td_answer_encoder *self, const td_slices *slices,
                               td_slice block) {
  if (slices->box.ranges) return (td_held_block){0};
  const Tensord__V1__BaseTensor *tensor =
      self->base_tensors ? self->base_tensors[slices->next_number - 1] : NULL;
  uint64_t number = block.offset / TD_DELTA_BLOCK_SIZE;
  return (td_held_block){self->request->base_version,
                         tensor && number < tensor->n_blocks ? tensor->blocks[number] : 0};
}

static bool wants_compression(const td_answer_encoder *self, const td_call *call, td_dtype dtype) {
  td_kind kind = td_dtype_info_of(dtype)->kind;
  if (kind != TD_KIND_FLOAT && kind != TD_KIND_COMPLEX) return false;
  return self->request->encoding == TENSORD__V1__ENCODING__ENCODING_COMPRESS ||
         (self->request->encoding == TENSORD__V1__ENCODING__ENCODING_AUTO &&
          td_pace_should_compress(&call->pace));
}

// Only the first block of a batch waits for its patch, so that those before it can be on their way.
static td_code plan_block(td_answer_encoder *self, td_call *call, td_slices *slices,
                          struct item *item) {
  *item = (struct item){.start = self->output.size};
  bool is_block = td_slices_take_block(slices, &item->slice);
  uint64_t start = slices->position - item->slice.size - item->slice.offset % TD_DELTA_BLOCK_SIZE;
  item->is_left_out = !td_stripe_has(self->stripe, start);
  td_dtype dtype = td_bundle_view(self->bundle, item->slice.index).dtype;
  if (item->is_left_out || !is_block || item->slice.size < TD_DELTA_LEAST_DATA_SIZE ||
      dtype == TD_STRING)
    return TD_OK;

  td_held_block held = item->held = find_held(self, slices, item->slice);
  td_code code = held.version || held.digest
                     ? td_deltas_find(call->service->store, self->bundle, item->slice, held,
                                      call->may_block && self->count == 0, &self->output)
                     : TD_NOT_FOUND;
  item->size = self->output.size - item->start;
  if (code == TD_WOULD_BLOCK && self->count == 0)
    return td_call_queue_shared_read(call, td_bundle_name(self->bundle));
  if (code != TD_NOT_FOUND) return code;

  bool is_to_hash = held.version == self->bundle->version || held.digest;
  bool is_to_compress = wants_compression(self, call, dtype);
  if (!is_to_hash && !is_to_compress) return TD_OK;
  if (!call->may_block) return TD_WOULD_BLOCK;
  size_t room = TD_DELTA_HEAD_SIZE + (is_to_compress ? item->slice.size : 0);
  if (td_bytes_reserve(&self->output, room, NULL)) return TD_OK;
  self->output.size += room;
  item->is_to_hash = is_to_hash;
  item->is_to_compress = is_to_compress;
  return TD_OK;
}

static td_code plan_batch(td_answer_encoder *self, td_call *call, td_slices slices) {
  if (self->written >= LEAST_TIMED_SIZE)
    td_rate_add(&call->pace.link, self->written, td_steady_now() - self->planned_at);
  self->written = self->output.size = self->count = self->next = 0;
  uint64_t bare = 0;
  uint64_t coded = 0;
  while (td_slices_left(&slices) > 0 && self->count < BATCH_COUNT && bare < BATCH_BARE_SIZE &&
         coded < BATCH_HASHED_SIZE && self->output.size < BATCH_OUTPUT_SIZE) {
    struct item *item = &self->items[self->count];
    if (plan_block(self, call, &slices, item)) break;
    self->count++;
    if (item->is_to_hash || item->is_to_compress)
      coded += item->slice.size;
    else if (item->size == 0 && !item->is_left_out)
      bare += item->slice.size;
  }
  if (coded > 0) code_batch(self, call);
  self->planned_at = td_steady_now();
  return self->count > 0 ? TD_OK : TD_WOULD_BLOCK;
}

td_code td_answer_encoder_next(td_answer_encoder *encoder, td_call *call, const td_slices *slices,
                               td_portion *out_portion) {
  if (encoder->next == encoder->count) TD_TRY(plan_batch(encoder, call, *slices));
  const struct item *item = &encoder->items[encoder->next++];
  *out_portion = (td_portion){.size = item->slice.size, .is_left_out = item->is_left_out};
  if (item->is_left_out) return TD_OK;
  if (item->size > 0) {
    out_portion->block = (td_span){encoder->output.data + item->start, item->size};
    td_call_count_block(call, item->slice.size, item->size);
  } else {
    while (encoder->next < encoder->count && encoder->items[encoder->next].size == 0 &&
           !encoder->items[encoder->next].is_left_out)
      out_portion->size += encoder->items[encoder->next++].slice.size;
  }
  encoder->written += item->size > 0 ? item->size : out_portion->size;
  return TD_OK;
}
