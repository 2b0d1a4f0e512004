// Here TD_DATA_LOSS means damage to one record, which costs only that record's bundle.
#include <inttypes.h>
#include <search.h>
#include <string.h>
#include <unistd.h>

#include "base/limits.h"
#include "base/memory/allocator.h"
#include "base/memory/arena.h"
#include "base/numbers.h"
#include "store/restart/snapshot.h"
#include "tensor/content.h"
#include "tensor/tensor.h"
#include "tensor/view.h"

// The limits on a bundle's tensors, names and metadata keep a description below this.
enum { MAX_DESCRIPTION_SIZE = INT32_MAX };

struct reader {
  int fd;
  uint64_t file_size;
  td_allocator *allocator;
  void *shared; // A tsearch tree of the shared tensors that have been loaded.
  td_error *error;
  // These hold the record being read.
  td_arena arena;
  const td_snapshot_record *record;
  const td_snapshot_tensor **tensors;
  td_bundle *bundle;
};

struct shared {
  uint64_t offset;
  td_tensor *tensor;
};

static int compare_shared(const void *left, const void *right) {
  uint64_t a = ((const struct shared *)left)->offset;
  uint64_t b = ((const struct shared *)right)->offset;
  return (a > b) - (a < b);
}

static void forget_shared(void *entry) {
  td_tensor_release(((struct shared *)entry)->tensor);
  td_deallocate(NULL, entry, sizeof(struct shared));
}

static td_code remember_shared(struct reader *self, uint64_t offset, td_tensor *tensor) {
  struct shared *entry = td_allocate(NULL, sizeof *entry, self->error);
  if (!entry) return TD_RESOURCE_EXHAUSTED;
  *entry = (struct shared){offset, td_tensor_retain(tensor)};
  if (tsearch(entry, &self->shared, compare_shared)) return TD_OK;
  forget_shared(entry);
  return td_fail(self->error, TD_RESOURCE_EXHAUSTED, "out of memory");
}

static td_code require(struct reader *self, uint64_t offset, uint64_t size) {
  if (td_add(offset, size) <= self->file_size) return TD_OK;
  return td_fail(self->error, TD_DATA_LOSS, "the file is cut short");
}

static td_code read_at(struct reader *self, uint64_t offset, void *data, size_t size) {
  size_t got;
  TD_TRY(require(self, offset, size));
  TD_TRY(td_read_fully(self->fd, offset, data, size, &got, self->error));
  return got == size ? TD_OK : td_fail(self->error, TD_INTERNAL, "it shrank while it was read");
}

// The description

static td_code read_description(struct reader *self, uint64_t offset) {
  td_snapshot_record head;
  TD_TRY(read_at(self, offset, &head, sizeof head));
  if (head.offset != offset || head.description_size < sizeof head ||
      head.description_size > td_min(head.size, MAX_DESCRIPTION_SIZE) ||
      head.size % sizeof(uint64_t) != 0)
    return TD_DATA_LOSS;
  TD_TRY(require(self, offset, head.description_size));
  td_snapshot_record *record =
      td_arena_allocate(&self->arena, head.description_size, 1, self->error);
  if (!record) return TD_RESOURCE_EXHAUSTED;
  *record = head;
  TD_TRY(read_at(self, offset + sizeof head, record + 1, head.description_size - sizeof head));
  self->record = record;
  return record->checksum == td_snapshot_record_checksum(record) ? TD_OK : TD_DATA_LOSS;
}

static bool take_tensor(td_span *rest, const td_snapshot_tensor **out_tensor) {
  if (rest->size < sizeof **out_tensor) return false;
  *out_tensor = (const void *)td_span_take(rest, sizeof **out_tensor).data;
  uint64_t size = (uint64_t)(*out_tensor)->rank * sizeof(int64_t);
  return td_span_take(rest, td_min(size, rest->size)).size == size;
}

static bool take_text(td_span *rest, const char **out_text) {
  size_t length = strnlen((const char *)rest->data, rest->size);
  if (length == rest->size) return false;
  *out_text = (const char *)td_span_take(rest, length + 1).data;
  return true;
}

// Creates the bundle, with its slots empty.
static td_code parse_description(struct reader *self) {
  const td_snapshot_record *record = self->record;
  td_span rest = {(const uint8_t *)(record + 1), record->description_size - sizeof *record};
  td_bundle_parts parts = {.count = record->tensor_count, .metadata_count = record->metadata_count};
  if (parts.count + parts.metadata_count > rest.size || record->version == 0 ||
      record->version > INT64_MAX || record->expires > INT64_MAX || record->older >= TD_MAX_KEEP ||
      record->marks > TD_SNAPSHOT_ITEM)
    return TD_DATA_LOSS;
  self->tensors = td_arena_allocate(&self->arena, parts.count, sizeof(void *), self->error);
  const char **names = td_arena_allocate(&self->arena, parts.count, sizeof *names, self->error);
  td_metadata *metadata =
      td_arena_allocate(&self->arena, parts.metadata_count, sizeof *metadata, self->error);
  if (!self->tensors || !names || !metadata) return TD_RESOURCE_EXHAUSTED;

  bool ok = true;
  for (size_t i = 0; ok && i < parts.count; i++)
    ok = take_tensor(&rest, &self->tensors[i]);
  ok = ok && take_text(&rest, &parts.name);
  for (size_t i = 0; ok && i < parts.count; i++)
    ok = take_text(&rest, &names[i]);
  for (size_t i = 0; ok && i < parts.metadata_count; i++)
    ok = take_text(&rest, &metadata[i].key) && take_text(&rest, &metadata[i].value);
  if (!ok) return TD_DATA_LOSS;
  parts.tensor_names = names;
  parts.metadata = metadata;
  td_code code = td_bundle_create(self->allocator, &parts, &self->bundle, self->error);
  if (code) return code == TD_INVALID_ARGUMENT ? TD_DATA_LOSS : code;
  self->bundle->version = record->version;
  self->bundle->expires = record->expires;
  self->bundle->keep = record->marks == TD_SNAPSHOT_ITEM ? 0 : record->older + 1U;
  self->bundle->is_evictable = record->marks == TD_SNAPSHOT_EVICTABLE;
  const char *origin_device;
  if (!take_text(&rest, &origin_device)) return TD_OK;
  return td_bundle_set_origin_device(self->bundle, origin_device, self->error);
}

// The data

static td_code read_content(struct reader *self, const td_snapshot_tensor *entry, td_view view,
                            void *data) {
  view.data = data;
  TD_TRY(read_at(self, entry->offset, data, view.size));
  if (td_hash(data, view.size, 0) != entry->checksum)
    return td_fail(self->error, TD_DATA_LOSS, "its data does not match its checksum");
  return td_content_check_all(&view, self->error) ? TD_DATA_LOSS : TD_OK;
}

static td_code read_tensor(struct reader *self, const td_snapshot_tensor *entry,
                           td_tensor **out_tensor) {
  td_view view = {.dtype = (td_dtype)entry->dtype,
                  .rank = entry->rank,
                  .dims = (const int64_t *)(entry + 1),
                  .size = entry->size};
  if (td_view_check(&view, self->error)) return TD_DATA_LOSS;
  if (view.size == 0) return td_tensor_adopt(self->allocator, &view, NULL, out_tensor, self->error);
  TD_TRY(require(self, entry->offset, view.size));
  void *data = td_data_allocate(self->allocator, view.size, self->error);
  if (!data) return TD_RESOURCE_EXHAUSTED;
  td_code code = read_content(self, entry, view, data);
  if (code == TD_OK) return td_tensor_adopt(self->allocator, &view, data, out_tensor, self->error);
  td_data_deallocate(self->allocator, data, view.size);
  return code;
}

static td_code load_tensor(struct reader *self, size_t index) {
  const td_snapshot_tensor *entry = self->tensors[index];
  struct shared key = {.offset = entry->offset};
  struct shared **earlier = entry->is_shared ? tfind(&key, &self->shared, compare_shared) : NULL;
  td_tensor *tensor = earlier ? td_tensor_retain((*earlier)->tensor) : NULL;
  if (!earlier) TD_TRY(read_tensor(self, entry, &tensor));
  td_bundle_fill_slot(self->bundle, index, tensor);
  return entry->is_shared && !earlier ? remember_shared(self, entry->offset, tensor) : TD_OK;
}

static td_code load_and_visit(struct reader *self, td_snapshot_visitor *visit, void *context) {
  td_code code = TD_OK;
  for (size_t i = 0; code == TD_OK && i < self->bundle->count; i++)
    code = load_tensor(self, i);
  if (code && code != TD_DATA_LOSS) return code;
  td_error damage;
  if (code) damage = *self->error;
  return visit(context, self->bundle, self->record->cpu, code ? &damage : NULL, self->error);
}

// The file

// Moves on to the next word that holds its own offset, as a record's first does, or to the end.
static td_code skip_damage(struct reader *self, uint64_t *inout_offset) {
  uint64_t words[512];
  for (*inout_offset += sizeof *words; *inout_offset + sizeof *words <= self->file_size;) {
    size_t count = td_min((self->file_size - *inout_offset) / sizeof *words, TD_COUNT_OF(words));
    TD_TRY(read_at(self, *inout_offset, words, count * sizeof *words));
    for (size_t i = 0; i < count; i++, *inout_offset += sizeof *words) {
      if (words[i] == *inout_offset) return TD_OK;
    }
  }
  return TD_OK;
}

static td_code read_records(struct reader *self, td_snapshot_visitor *visit, void *context,
                            uint64_t *out_count) {
  for (uint64_t offset = sizeof(td_snapshot_header); offset < self->file_size;) {
    td_arena_clear(&self->arena);
    td_code code = read_description(self, offset);
    if (code == TD_OK) code = parse_description(self);
    if (code) {
      TD_TRY(code == TD_DATA_LOSS ? skip_damage(self, &offset) : code);
      continue;
    }
    code = load_and_visit(self, visit, context);
    td_bundle_release(self->bundle);
    TD_TRY(code);
    ++*out_count;
    offset = td_add(offset, self->record->size);
  }
  return TD_OK;
}

static td_code read_file(struct reader *self, td_snapshot_visitor *visit, void *context,
                         bool *out_is_whole) {
  td_snapshot_header header;
  td_code code = read_at(self, 0, &header, sizeof header);
  if (code && code != TD_DATA_LOSS) return code;
  bool is_sound = code == TD_OK && header.checksum == td_snapshot_header_checksum(&header);
  if (is_sound && (header.format < TD_FIRST_SNAPSHOT_FORMAT || header.format > TD_SNAPSHOT_FORMAT))
    return td_fail(self->error, TD_UNIMPLEMENTED,
                   "it has format %" PRIu64 ", which needs a newer tensord", header.format);
  uint64_t count = 0;
  TD_TRY(read_records(self, visit, context, &count));
  *out_is_whole = is_sound && count == header.bundle_count;
  return TD_OK;
}

td_code td_snapshot_read(int fd, td_allocator *allocator, td_snapshot_visitor *visit, void *context,
                         bool *out_is_whole, td_error *error) {
  off_t size = lseek(fd, 0, SEEK_END);
  if (size < 0) return td_fail_errno(error, errno, "cannot seek");
  td_error cause;
  struct reader self = {
      .fd = fd, .file_size = (uint64_t)size, .allocator = allocator, .error = &cause};
  td_code code = read_file(&self, visit, context, out_is_whole);
  tdestroy(self.shared, forget_shared);
  td_arena_fini(&self.arena);
  return code ? td_fail(error, code, "%s", cause.message) : TD_OK;
}
