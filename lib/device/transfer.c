#include "device/transfer.h"

#include <string.h>

#include "base/allocator.h"
#include "base/numbers.h"
#include "base/pool.h"
#include "base/text.h"
#include "format/stored.h"
#include "tensor/content.h"
#include "tensor/tensor.h"
#include "tensor/view.h"

enum { LEAST_TO_WRITE_BEHIND = 4 * TD_CHUNK_SIZE };

size_t td_chunk_size(td_pool *pool, size_t least) {
  return td_pool_used(pool) < td_pool_limit(pool) / 2 ? TD_CHUNK_SIZE : least;
}

// The overdraft lets a bundle move off a CPU device that is full.
static td_allocator *stage_allocator(const td_upload *upload) {
  return td_pool_overdraft_allocator(upload->bundle->device->context->options.pool);
}

td_code td_upload_begin(td_upload *upload, td_device *device, td_bundle *bundle, td_error *error) {
  bundle->device = device;
  *upload = (td_upload){.bundle = bundle,
                        .stage.capacity =
                            td_min(td_add(bundle->size, 1),
                                   td_chunk_size(device->context->options.pool, TD_BLOCK_SIZE))};
  TD_TRY(device->ops->reserve(bundle, error));
  upload->stage.data = td_allocate(stage_allocator(upload), upload->stage.capacity, error);
  if (!upload->stage.data) return TD_RESOURCE_EXHAUSTED;
  if (bundle->size >= LEAST_TO_WRITE_BEHIND && upload->stage.capacity == TD_CHUNK_SIZE)
    upload->behind = td_write_behind_create(bundle, stage_allocator(upload), TD_CHUNK_SIZE);
  return TD_OK;
}

td_code td_upload_flush(td_upload *upload, td_error *error) {
  td_bundle *bundle = upload->bundle;
  td_stage *stage = &upload->stage;
  if (upload->behind) TD_TRY(td_write_behind_wait(upload->behind, error));
  if (upload->behind && upload->flushed + stage->size < bundle->size)
    td_write_behind_start(upload->behind, stage, upload->flushed);
  else
    TD_TRY(bundle->device->ops->write(bundle, upload->flushed, stage->data, stage->size, error));
  upload->flushed += stage->size;
  stage->size = 0;
  return TD_OK;
}

void td_upload_fini(td_upload *upload) {
  if (!upload->bundle) return;
  td_write_behind_destroy(upload->behind);
  td_deallocate(stage_allocator(upload), upload->stage.data, upload->stage.capacity);
  td_bundle_release(upload->bundle);
  *upload = (td_upload){0};
}

td_code td_bundle_read(const td_bundle *bundle, size_t index, uint64_t offset, void *data,
                       size_t size, td_error *error) {
  if (index >= bundle->count || td_add(offset, size) > td_bundle_view(bundle, index).size)
    return td_fail(error, TD_OUT_OF_RANGE, "the bundle has no such bytes in a tensor %zu", index);
  if (size == 0) return TD_OK;
  if (bundle->storage)
    return bundle->device->ops->read(bundle, td_placement_of(bundle)->starts[index] + offset, data,
                                     size, error);
  memcpy(data, (const char *)td_bundle_view(bundle, index).data + offset, size);
  return TD_OK;
}

// Reads a bundle's stream in order. From a device it takes a chunk at a time, however small the
// tensors, since each read may have a whole block to check.
struct download {
  const td_bundle *source;
  size_t index;    // On a CPU, the next tensor;
  uint64_t offset; // on any other device, the place in the stream.
  td_span ready;
  uint8_t *chunk;
};

static td_code refill(struct download *self, td_error *error) {
  const td_bundle *source = self->source;
  if (!source->storage) {
    td_view view = td_bundle_view(source, self->index++);
    self->ready = (td_span){view.data, view.size};
    return TD_OK;
  }
  self->ready = (td_span){self->chunk, td_min(source->size - self->offset, TD_CHUNK_SIZE)};
  TD_TRY(source->device->ops->read(source, self->offset, self->chunk, self->ready.size, error));
  self->offset += self->ready.size;
  return TD_OK;
}

static td_code download(struct download *self, uint8_t *data, size_t size, td_error *error) {
  for (size_t done = 0; done < size;) {
    while (self->ready.size == 0)
      TD_TRY(refill(self, error));
    td_span piece = td_span_take(&self->ready, td_min(size - done, self->ready.size));
    memcpy(data + done, piece.data, piece.size);
    done += piece.size;
  }
  return TD_OK;
}

// Kernels trust a tensor's content, and what has been on SHM or a GPU has no checksum to vouch for
// it. With no download under way, it reads just this tensor.
static td_code load_tensor(const td_bundle *bundle, size_t index, struct download *from,
                           td_allocator *allocator, td_tensor **out_tensor, td_error *error) {
  if (!bundle->storage) {
    *out_tensor = td_tensor_retain(bundle->slots[index].tensor);
    return TD_OK;
  }
  td_view view = td_bundle_view(bundle, index);
  if (view.size == 0) return td_tensor_adopt(allocator, &view, NULL, out_tensor, error);
  void *data = td_data_allocate(allocator, view.size, error);
  if (!data) return TD_RESOURCE_EXHAUSTED;
  view.data = data;
  td_code code = from ? download(from, data, view.size, error)
                      : td_bundle_read(bundle, index, 0, data, view.size, error);
  if (code == TD_OK && td_content_check_all(&view, error))
    code = td_wrap(error, TD_DATA_LOSS, "%s", td_tensor_label(view.name, index).text);
  if (code == TD_OK) return td_tensor_adopt(allocator, &view, data, out_tensor, error);
  td_data_deallocate(allocator, data, view.size);
  return code;
}

td_code td_bundle_load(const td_bundle *bundle, size_t index, td_allocator *allocator,
                       td_tensor **out_tensor, td_error *error) {
  return load_tensor(bundle, index, NULL, allocator, out_tensor, error);
}

static td_code copy_to_host(struct download *from, td_bundle *copy, td_error *error) {
  for (size_t i = 0; i < copy->count; i++) {
    td_tensor *tensor;
    TD_TRY(load_tensor(from->source, i, from, copy->allocator, &tensor, error));
    td_bundle_fill_slot(copy, i, tensor);
  }
  return TD_OK;
}

static td_code copy_to_device(struct download *from, td_bundle *copy, td_error *error) {
  for (size_t i = 0; i < copy->count; i++) {
    td_view view = td_bundle_view(from->source, i);
    TD_TRY(td_bundle_describe_slot(copy, i, &view, error));
  }
  td_upload upload;
  td_code code = td_upload_begin(&upload, copy->device, td_bundle_retain(copy), error);
  while (code == TD_OK && upload.flushed < copy->size) {
    upload.stage.size = td_min(upload.stage.capacity, copy->size - upload.flushed);
    code = download(from, upload.stage.data, upload.stage.size, error);
    if (code == TD_OK) code = td_upload_flush(&upload, error);
  }
  td_upload_fini(&upload);
  return code;
}

td_code td_bundle_copy(const td_bundle *source, td_device *device, const char *name,
                       td_bundle **out_bundle, td_error *error) {
  td_bundle *copy;
  TD_TRY(td_bundle_create_like(td_device_allocator(device), source, name, &copy, error));
  copy->device = device;
  td_allocator *overdraft = td_pool_overdraft_allocator(device->context->options.pool);
  size_t chunk_size = source->storage ? td_min(source->size, TD_CHUNK_SIZE) : 0;
  struct download from = {.source = source, .chunk = td_allocate(overdraft, chunk_size, error)};
  td_code code =
      !from.chunk ? TD_RESOURCE_EXHAUSTED
                  : (td_device_is_host(device) ? copy_to_host : copy_to_device)(&from, copy, error);
  td_deallocate(overdraft, from.chunk, chunk_size);
  if (code)
    td_bundle_release(copy);
  else
    *out_bundle = copy;
  return code;
}

td_code td_bundle_check_known(const td_bundle *bundle, td_error *error) {
  if (!bundle->storage || !td_placement_of(bundle)->is_damaged) return TD_OK;
  td_location location;
  bundle->device->ops->locate(bundle, &location);
  return td_fail(error, TD_DATA_LOSS,
                 "bundle %s is damaged, and its file is kept as %s; send it again or remove it",
                 td_quote(td_bundle_name(bundle)).text, td_quote(location.path).text);
}

td_code td_bundle_check(const td_bundle *bundle, bool is_thorough, td_error *error) {
  TD_TRY(td_bundle_check_known(bundle, error));
  const td_device_ops *ops = bundle->device->ops;
  return ops->check ? ops->check(bundle, is_thorough, error) : TD_OK;
}
