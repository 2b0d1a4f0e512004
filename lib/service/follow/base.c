#include "service/follow/base.h"

#include "base/error.h"
#include "service/message.h"
#include "store/deltas/workspace.h"

struct hashing {
  const td_following *following;
  const td_bundle *base;
  td_slice *blocks;
  uint64_t *digests; // The low halves.
};

static td_code hash_block(void *subject, size_t number, td_workspace *workspace, td_error *error) {
  struct hashing *self = subject;
  if (self->following->is_stopping) return td_fail(error, TD_CANCELLED, "the follower is stopping");
  td_span data;
  TD_TRY(
      td_workspace_read(workspace, TD_DATA_BUFFER, self->base, self->blocks[number], &data, error));
  self->digests[number] = td_digest_of(data).low;
  return TD_OK;
}

td_code td_following_digest_base(td_following *following, const td_bundle *base, td_arena *arena,
                                 Tensord__V1__FetchRequest *request, td_error *error) {
  size_t most = base->count + base->size / TD_DELTA_BLOCK_SIZE;
  struct hashing self = {following, base, td_arena_allocate(arena, most, sizeof(td_slice), error),
                         td_arena_allocate(arena, most, sizeof(uint64_t), error)};
  Tensord__V1__BaseTensor **tensors =
      td_messages_create(&tensord__v1__base_tensor__descriptor, base->count, arena, error);
  if (!self.blocks || !self.digests || !tensors) return TD_RESOURCE_EXHAUSTED;
  size_t count = 0;
  for (size_t i = 0; i < base->count; i++) {
    td_view view = td_bundle_view(base, i);
    tensors[i]->name = td_text_field(view.name);
    tensors[i]->index = i;
    tensors[i]->blocks = self.digests + count;
    tensors[i]->n_blocks = td_delta_block_count(view.size);
    count += tensors[i]->n_blocks;
  }
  td_slices slices;
  td_slices_init(&slices, base, td_boxes_all(base), 0);
  for (size_t i = 0; i < count; i++)
    td_slices_take_block(&slices, &self.blocks[i]);
  const td_service *service = following->service;
  TD_TRY(td_store_run_blocks(service->store, td_request_allocator(service, 0), count, hash_block,
                             &self, error));
  request->base_tensors = tensors;
  request->n_base_tensors = base->count;
  return TD_OK;
}
