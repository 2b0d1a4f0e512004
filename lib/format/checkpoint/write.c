// Writing a checkpoint, with one data file.
#include <fcntl.h>

#include "base/file.h"
#include "base/numbers.h"
#include "format/buffered.h"
#include "format/checkpoint/crc32c.h"
#include "format/checkpoint/save.h"
#include "tensor/dtype.h"

enum { WRITE_BACK_SIZE = 8 << 20 };

struct writing {
  td_save save;
  td_error *error;
  td_checkpoint_entry *entries;
  size_t count;
  uint64_t written_back;
  td_buffered_writer out;
};

// Has the disk start writing while the rest is still being copied, which shortens the final sync.
static void start_write_back(struct writing *self) {
  uint64_t size = (self->out.offset - self->written_back) / WRITE_BACK_SIZE * WRITE_BACK_SIZE;
  if (size == 0) return;
  sync_file_range(self->out.fd, (off_t)self->written_back, (off_t)size, SYNC_FILE_RANGE_WRITE);
  self->written_back += size;
}

static td_code write_summed(struct writing *self, td_span bytes, uint32_t *crc) {
  while (bytes.size > 0) {
    td_span step = td_span_take(&bytes, td_min(bytes.size, TD_WORK_STEP_SIZE));
    TD_TRY(td_work_context_check(self->save.work, self->error));
    *crc = td_crc32c(*crc, step.data, step.size);
    TD_TRY(td_buffered_write(&self->out, step.data, step.size, self->error));
    start_write_back(self);
  }
  return TD_OK;
}

static td_code write_data(struct writing *self, const td_view *view, td_checkpoint_entry *entry) {
  entry->offset = self->out.total;
  td_string_parts parts = {.text = {view->data, view->size}};
  if (view->dtype == TD_STRING) {
    parts = td_string_parts_of(view);
    TD_TRY(td_buffered_write(&self->out, parts.lengths.data, parts.lengths.size, self->error));
    TD_TRY(td_buffered_write(&self->out, &parts.between, sizeof parts.between, self->error));
  }
  TD_TRY(write_summed(self, parts.text, &parts.crc));
  entry->size = self->out.total - entry->offset;
  entry->masked_crc = td_crc32c_mask(parts.crc);
  return TD_OK;
}

static td_code add_tensor(struct writing *self, const td_saved *saved) {
  if (saved->name.size == 0)
    return td_fail(self->error, TD_INVALID_ARGUMENT, "each tensor in a checkpoint needs a name");
  td_view view = td_tensor_view(saved->tensor);
  if (view.dtype >= (td_dtype)TD_TENSORFLOW_DTYPE_END)
    return td_fail(self->error, TD_INVALID_ARGUMENT, "tensor %s: TensorFlow has no dtype %s",
                   td_quote_span(saved->name).text, td_dtype_name(view.dtype));
  td_checkpoint_entry entry = {.key = saved->name, .dtype = view.dtype};
  if (!td_region_is_whole(&saved->region)) {
    td_checkpoint_entry *listing = &self->entries[self->count++];
    *listing = entry;
    TD_TRY(td_checkpoint_entry_set_region(listing, &saved->region, &self->save.arena, self->error));
    TD_TRY(td_slice_key(saved->name, &saved->region, &self->save.arena, &entry.key, self->error));
  }
  td_region own = td_region_whole(&view);
  TD_TRY(td_checkpoint_entry_set_region(&entry, &own, &self->save.arena, self->error));
  TD_TRY(write_data(self, &view, &entry));
  self->entries[self->count++] = entry;
  return TD_OK;
}

static td_code write_files(struct writing *self, const td_saved *tensors, size_t count) {
  td_error *error = self->error;
  self->entries = td_arena_allocate(&self->save.arena, count, 2 * sizeof *self->entries, error);
  if (!self->entries) return TD_RESOURCE_EXHAUSTED;
  td_path data;
  TD_TRY(td_save_create_data(&self->save, &data, &self->out.fd));
  for (size_t i = 0; i < count; i++)
    TD_TRY(add_tensor(self, &tensors[i]));
  TD_TRY(td_buffered_writer_flush(&self->out, error));
  TD_TRY(td_sync(self->out.fd, error));
  td_save_contents contents = {self->entries, self->count, (const char *[]){data.text},
                               .file_count = 1};
  return td_save_commit(&self->save, &contents);
}

td_code td_checkpoint_write(td_prefix prefix, const td_saved *tensors, size_t count,
                            const td_work_context *work, td_error *error) {
  struct writing self = {.error = error, .out.fd = -1};
  td_code code = td_save_init(&self.save, prefix, work, error);
  if (code == TD_OK) code = write_files(&self, tensors, count);
  td_close(self.out.fd);
  td_save_fini(&self.save);
  return code;
}
