// Writing a checkpoint, with one data file.
#include <fcntl.h>

#include "base/crc32c.h"
#include "base/numbers.h"
#include "format/buffered.h"
#include "format/checkpoint_files.h"

enum { WRITE_BACK_SIZE = 8 << 20 };

struct writing {
  const td_effort *effort;
  td_error *error;
  td_arena arena;
  td_entry *entries;
  size_t count;
  td_bytes table;
  int folder;
  td_draft data;
  td_draft index;
  uint64_t written_back;
  td_printer out;
};

// The disk starts while the rest is being copied, which shortens the sync.
static void start_write_back(struct writing *self) {
  uint64_t size = (self->out.offset - self->written_back) / WRITE_BACK_SIZE * WRITE_BACK_SIZE;
  if (size == 0) return;
  sync_file_range(self->out.fd, (off_t)self->written_back, (off_t)size, SYNC_FILE_RANGE_WRITE);
  self->written_back += size;
}

static td_code write_summed(struct writing *self, td_span bytes, uint32_t *crc) {
  while (bytes.size > 0) {
    td_span step = td_span_take(&bytes, td_min(bytes.size, TD_EFFORT_STEP));
    TD_TRY(td_effort_check(self->effort, self->error));
    *crc = td_crc32c(*crc, step.data, step.size);
    TD_TRY(td_printer_write(&self->out, step.data, step.size, self->error));
    start_write_back(self);
  }
  return TD_OK;
}

static td_code write_data(struct writing *self, const td_view *view, td_entry *entry) {
  entry->offset = self->out.total;
  td_string_parts parts = {.text = {view->data, view->size}};
  if (view->dtype == TD_STRING) {
    parts = td_string_parts_of(view);
    TD_TRY(td_printer_write(&self->out, parts.lengths.data, parts.lengths.size, self->error));
    TD_TRY(td_printer_write(&self->out, &parts.between, sizeof parts.between, self->error));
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
  td_entry entry = {.key = saved->name, .dtype = view.dtype};
  if (!td_region_is_whole(&saved->region)) {
    td_entry *listing = &self->entries[self->count++];
    *listing = entry;
    TD_TRY(td_entry_set_region(listing, &saved->region, &self->arena, self->error));
    TD_TRY(td_slice_key(saved->name, &saved->region, &self->arena, &entry.key, self->error));
  }
  td_region own = td_region_whole(&view);
  TD_TRY(td_entry_set_region(&entry, &own, &self->arena, self->error));
  TD_TRY(write_data(self, &view, &entry));
  self->entries[self->count++] = entry;
  return TD_OK;
}

static td_code write_drafts(struct writing *self, const td_saved *tensors, size_t count) {
  td_error *error = self->error;
  self->entries = td_arena_allocate(&self->arena, count, 2 * sizeof *self->entries, error);
  if (!self->entries) return TD_RESOURCE_EXHAUSTED;
  TD_TRY(td_draft_create(&self->data, self->folder, error));
  self->out.fd = self->data.fd;
  for (size_t i = 0; i < count; i++)
    TD_TRY(add_tensor(self, &tensors[i]));
  TD_TRY(td_printer_flush(&self->out, error));
  TD_TRY(td_index_encode(self->entries, self->count, 1, &self->arena, &self->table, error));
  TD_TRY(td_sync(self->data.fd, error));
  return td_draft_index(&self->index, self->folder, td_bytes_span(&self->table), error);
}

static td_code write_files(struct writing *self, td_prefix prefix, const td_saved *tensors,
                           size_t count) {
  td_error *error = self->error;
  td_path data;
  td_path index;
  TD_TRY(td_data_path(prefix.path, 0, 1, &data, error));
  TD_TRY(td_index_path(prefix.path, &index, error));
  TD_TRY(td_confined_open_parent(prefix.root, index.text, true, &self->folder, error));
  TD_TRY(write_drafts(self, tensors, count));
  TD_TRY(td_draft_publish(&self->data, &data, error));
  TD_TRY(td_draft_publish(&self->index, &index, error));
  return td_sync(self->folder, error);
}

td_code td_checkpoint_write(td_prefix prefix, const td_saved *tensors, size_t count,
                            const td_effort *effort, td_error *error) {
  struct writing self = {effort, error, .arena.allocator = effort->allocator,
                         .table.allocator = effort->allocator, .folder = -1};
  td_code code = write_files(&self, prefix, tensors, count);
  td_draft_fini(&self.data);
  td_draft_fini(&self.index);
  td_close(self.folder);
  td_bytes_fini(&self.table);
  td_arena_fini(&self.arena);
  return code;
}
