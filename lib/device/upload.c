#include "device/upload.h"

#include "base/assert.h"
#include "base/error.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "device/transfer.h"
#include "format/safetensors/stored.h"
#include "tensor/view.h"

enum { LEAST_TO_WRITE_BEHIND = 4 * TD_CHUNK_SIZE, LEAST_SLICE_IN_PLACE = 1 << 10 };

struct td_stager {
  td_upload *upload;
  td_allocator *allocator;
  td_stage stage;
  uint64_t flushed; // The position of the stage in the upload.
  uint8_t *buffers[2];
  size_t buffer_size;
  // The task writes `behind`, the buffer that is not the stage, on one of the devices' threads.
  td_task task;
  td_span behind;
  pthread_mutex_t lock; // Guards the members below.
  pthread_cond_t has_written;
  bool is_writing;
  bool is_destroyed;
  td_code code;
  td_error error;
  void (*on_done)(void *subject);
  void *subject;
};

// Writing

static td_code check_piece(td_upload *upload, const td_slices *after, td_span piece,
                           td_error *error) {
  td_view view = td_box_view(upload->bundle, &after->box);
  if (!td_content_needs_check(view.dtype)) return TD_OK;
  td_content_check *check = &upload->check;
  td_code code =
      after->box_offset == piece.size ? td_content_check_begin(check, &view, error) : TD_OK;
  if (code == TD_OK) code = td_content_check_feed(check, piece.data, piece.size, error);
  if (code == TD_OK && after->box_offset == view.size) code = td_content_check_end(check, error);
  return code ? td_wrap(error, code, "%s", td_tensor_label(view.name, after->box.index).text)
              : TD_OK;
}

// Moves `slices` past the data.
static td_code check_data(td_upload *upload, td_slices *slices, td_span data, td_error *error) {
  TD_ASSERT(data.size <= td_slices_left(slices));
  while (data.size > 0) {
    td_span piece = td_span_take(&data, td_slices_skip(slices, data.size));
    TD_TRY(check_piece(upload, slices, piece, error));
  }
  return TD_OK;
}

static td_code write_data(td_upload *upload, td_span data, td_error *error) {
  upload->has_failed = true;
  td_slices checked = upload->slices;
  TD_TRY(check_data(upload, &checked, data, error));
  td_bundle *bundle = upload->bundle;
  while (data.size > 0) {
    td_slice run = td_slices_take_run(&upload->slices, data.size);
    TD_TRY(bundle->device->ops->write(bundle, run, td_span_take(&data, run.size).data, error));
  }
  upload->has_failed = false;
  return TD_OK;
}

static void finish_destroying(td_stager *self) {
  if (self->on_done) self->on_done(self->subject);
  td_deallocate(self->allocator, self->buffers[0], self->buffer_size);
  td_deallocate(self->allocator, self->buffers[1], self->buffer_size);
  td_deallocate(self->allocator, self, sizeof *self);
}

static void write_behind(void *stager) {
  td_stager *self = stager;
  td_code code = write_data(self->upload, self->behind, &self->error);
  pthread_mutex_lock(&self->lock);
  self->code = code;
  self->is_writing = false;
  bool is_destroyed = self->is_destroyed;
  pthread_cond_signal(&self->has_written);
  pthread_mutex_unlock(&self->lock);
  if (is_destroyed) finish_destroying(self);
}

void td_stager_wait(td_stager *stager) {
  pthread_mutex_lock(&stager->lock);
  while (stager->is_writing)
    pthread_cond_wait(&stager->has_written, &stager->lock);
  pthread_mutex_unlock(&stager->lock);
}

// The stage

// At the end of the data the stage is one that is never full. Content that needs a check comes in
// chunks, so that no flush takes long.
static td_stage final_place(td_stager *self) {
  td_slices next = self->upload->slices;
  if (td_slices_left(&next) == 0) return (td_stage){(uint8_t *)self, 0, 1};
  td_slice slice = td_slices_take(&next, UINT64_MAX);
  td_view tensor = td_bundle_view(next.bundle, slice.index);
  if (td_content_needs_check(tensor.dtype)) slice.size = td_min(slice.size, TD_CHUNK_SIZE);
  return (td_stage){(uint8_t *)tensor.data + slice.offset, 0, slice.size};
}

// A buffer has a byte to spare, so that small data needs only the last flush.
static td_code allocate_buffers(td_stager *self, td_pool *pool, td_error *error) {
  uint64_t size = td_slices_left(&self->upload->slices);
  self->buffer_size = td_min(td_add(size, 1), td_chunk_size(pool, TD_BLOCK_SIZE));
  self->buffers[0] = td_allocate(self->allocator, self->buffer_size, error);
  if (!self->buffers[0]) return TD_RESOURCE_EXHAUSTED;
  if (size >= LEAST_TO_WRITE_BEHIND && self->buffer_size == TD_CHUNK_SIZE)
    self->buffers[1] = td_allocate(self->allocator, self->buffer_size, NULL);
  self->stage = (td_stage){self->buffers[0], 0, self->buffer_size};
  return TD_OK;
}

// Tiny slices cost much for each byte, so they are collected in a buffer for a worker to scatter.
static bool can_write_in_place(const td_upload *upload) {
  td_boxes boxes = upload->slices.boxes;
  for (size_t i = 0; boxes.items && i < boxes.count; i++) {
    if (boxes.items[i].slice_size < td_min(boxes.items[i].size, LEAST_SLICE_IN_PLACE)) return false;
  }
  return upload->bundle->device->is_in_memory;
}

// The overdraft lets a bundle move off a CPU device that is full.
td_code td_stager_create(td_upload *upload, td_stager **out_stager, td_error *error) {
  td_pool *pool = upload->bundle->device->context->options.pool;
  td_allocator *allocator = td_pool_overdraft_allocator(pool);
  td_stager *self = td_allocate(allocator, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (td_stager){.upload = upload,
                      .allocator = allocator,
                      .flushed = upload->slices.position,
                      .task = {.run = write_behind, .subject = self},
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .has_written = PTHREAD_COND_INITIALIZER};
  if (can_write_in_place(upload)) {
    self->stage = final_place(self);
  } else if (allocate_buffers(self, pool, error)) {
    finish_destroying(self);
    return TD_RESOURCE_EXHAUSTED;
  }
  *out_stager = self;
  return TD_OK;
}

void td_stager_destroy(td_stager *stager, void (*on_done)(void *subject), void *subject) {
  pthread_mutex_lock(&stager->lock);
  stager->on_done = on_done;
  stager->subject = subject;
  stager->is_destroyed = true;
  bool is_writing = stager->is_writing;
  pthread_mutex_unlock(&stager->lock);
  if (!is_writing) finish_destroying(stager);
}

td_stage *td_stager_stage(td_stager *stager) {
  return &stager->stage;
}

bool td_stager_is_in_place(const td_stager *stager) {
  return !stager->buffers[0];
}

size_t td_stager_size(const td_stager *stager) {
  return stager->buffer_size * (stager->buffers[1] ? 2 : 1);
}

uint64_t td_stager_lack(const td_stager *stager) {
  return stager->upload->slices.boxes.size - stager->flushed - stager->stage.size;
}

void td_stager_fill(td_stager *stager, td_span *data) {
  TD_ASSERT(data->size <= td_stager_lack(stager));
  td_stage *stage = &stager->stage;
  td_span piece = td_span_take(data, td_min(data->size, stage->capacity - stage->size));
  if (piece.data != stage->data + stage->size)
    memcpy(stage->data + stage->size, piece.data, piece.size);
  stage->size += piece.size;
}

td_code td_stager_flush(td_stager *stager, td_error *error) {
  td_stage *stage = &stager->stage;
  td_device *device = stager->upload->bundle->device;
  td_span data = {stage->data, stage->size};
  if (stager->buffers[1]) td_stager_wait(stager);
  if (stager->code) return td_fail(error, stager->code, "%s", stager->error.message);
  if (stager->buffers[1] && td_stager_lack(stager) > 0) {
    stager->behind = data;
    stager->is_writing = true;
    stage->data = stager->buffers[stage->data == stager->buffers[0]];
    td_device_context *context = device->context;
    td_task_queue_post(device->is_on_disk ? &context->disk_writers : &context->writers,
                       &stager->task);
  } else {
    TD_TRY(write_data(stager->upload, data, error));
  }
  stager->flushed += data.size;
  stage->size = 0;
  if (td_stager_is_in_place(stager)) *stage = final_place(stager);
  return TD_OK;
}

td_code td_stager_pass(td_stager *stager, td_span data, td_error *error) {
  TD_ASSERT(!td_stager_is_in_place(stager));
  if (stager->stage.size > 0) TD_TRY(td_stager_flush(stager, error));
  td_stager_wait(stager);
  if (stager->code) return td_fail(error, stager->code, "%s", stager->error.message);
  td_code code = check_data(stager->upload, &stager->upload->slices, data, error);
  stager->upload->has_failed = code != TD_OK;
  stager->flushed += data.size;
  return code;
}
