#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/memory/allocator.h"
#include "base/memory/arena.h"
#include "base/numbers.h"
#include "base/text.h"
#include "format/safetensors/safetensors.h"
#include "tensor/dtype.h"
#include "tensor/packing.h"
#include "tensor/view.h"

struct writing {
  const td_file_writer *writer;
  td_arena arena;
  uint64_t *offsets;
  bool is_reordered;
  json_t *names; // The set of the tensors' own names.
  json_t *root;
  td_bytes dump;
  td_bytes header;
};

// Jansson would refuse such a text too, but its failure would look like a lack of memory.
static td_code check_text(const char *what, const char *text, td_error *error) {
  if (td_is_utf8(text, strlen(text))) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "the %s %s is not UTF-8", what, td_quote(text).text);
}

static td_code add_metadata(json_t *root, const td_contents *contents, td_error *error) {
  json_t *metadata = json_object();
  if (json_object_set_new(root, TD_SAFETENSORS_METADATA, metadata))
    return td_fail_header_memory(error);
  for (size_t i = 0; i < contents->metadata_count; i++) {
    td_metadata entry = contents->metadata[i];
    TD_TRY(check_text("metadata's key", entry.key, error));
    TD_TRY(check_text("metadata's value", entry.value, error));
    if (json_object_set_new(metadata, entry.key, json_string(entry.value)))
      return td_fail_header_memory(error);
  }
  return TD_OK;
}

// Layout

static bool is_new_file(int fd) {
  struct stat status;
  return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && lseek(fd, 0, SEEK_CUR) == 0 &&
         !(fcntl(fd, F_GETFL) & O_APPEND);
}

// The data keeps its order unless that leaves a tensor unaligned. A pipe needs it in order anyway.
static td_code lay_out(struct writing *self, td_error *error) {
  const td_contents *contents = self->writer->contents;
  td_view *in_file = td_arena_allocate(&self->arena, contents->count, sizeof *in_file, error);
  self->offsets = td_arena_allocate(&self->arena, contents->count, sizeof *self->offsets, error);
  if (!in_file || !self->offsets) return TD_RESOURCE_EXHAUSTED;
  bool is_aligned = true;
  for (uint64_t i = 0, end = 0; i < contents->count; end += in_file[i++].size) {
    const td_view *view = &contents->tensors[i];
    in_file[i] = (td_view){.dtype = td_safetensors_holds_as_is(view) ? view->dtype : TD_UINT8,
                           .size = td_safetensors_size(view)};
    self->offsets[i] = end;
    is_aligned &= end % td_dtype_size(in_file[i].dtype) == 0;
  }
  self->is_reordered = !is_aligned && is_new_file(self->writer->out->fd);
  if (self->is_reordered) td_safetensors_lay_out(in_file, contents->count, self->offsets);
  return TD_OK;
}

// The header

// Releases `value`. Returns false for lack of memory.
static bool add_note(json_t *entry, const char *key, json_t *value) {
  if (!json_object_get(entry, TD_SAFETENSORS_NOTE))
    json_object_set_new(entry, TD_SAFETENSORS_NOTE, json_object());
  return json_object_set_new(json_object_get(entry, TD_SAFETENSORS_NOTE), key, value) == 0;
}

// Returns false for lack of memory.
static bool add_entry(const struct writing *self, size_t index, const char *name, const char *key) {
  const td_view *view = &self->writer->contents->tensors[index];
  td_view bytes = {
      .dtype = TD_UINT8, .rank = 1, .dims = (int64_t[]){(int64_t)view->size}, .size = view->size};
  bool is_held = td_safetensors_holds(view);
  json_t *entry = td_safetensors_entry(is_held ? view : &bytes, self->offsets[index]);
  bool ok = json_object_set_new(self->root, key, entry) == 0;
  if (ok && key != name) ok = add_note(entry, "name", json_string(name));
  if (ok && (!is_held || view->dtype == TD_FLOAT4_E2M1FN)) // That one would be read as pairs.
    ok = add_note(entry, "dtype", json_string(td_dtype_name(view->dtype))) &&
         add_note(entry, "shape", td_safetensors_shape(view));
  return ok && (!self->is_reordered || add_note(entry, "index", json_integer((json_int_t)index)));
}

// A tensor that cannot go by its name goes by its index, with a suffix if that is another's name.
static td_code add_tensor(const struct writing *self, size_t index, td_error *error) {
  const char *name = self->writer->contents->tensors[index].name;
  if (!name) name = "";
  TD_TRY(check_text("name", name, error));
  char number[2 * sizeof "18446744073709551615"];
  snprintf(number, sizeof number, "%zu", index);
  bool is_usable = *name && strcmp(name, TD_SAFETENSORS_METADATA) != 0;
  for (size_t suffix = 1; !is_usable && json_object_get(self->names, number); suffix++)
    snprintf(number, sizeof number, "%zu_%zu", index, suffix);
  if (is_usable && json_object_get(self->root, name))
    return td_fail(error, TD_INVALID_ARGUMENT, "the name %s is taken", td_quote(name).text);
  return add_entry(self, index, name, is_usable ? name : number) ? TD_OK
                                                                 : td_fail_header_memory(error);
}

static td_code add_tensors(const struct writing *self, td_error *error) {
  const td_contents *contents = self->writer->contents;
  for (size_t i = 0; i < contents->count; i++) {
    const char *name = contents->tensors[i].name;
    if (name && json_object_set_new_nocheck(self->names, name, json_null()))
      return td_fail_header_memory(error);
  }
  for (size_t i = 0; i < contents->count; i++) {
    td_code code = add_tensor(self, i, error);
    if (code) return td_wrap(error, code, "%s", td_tensor_label(contents->tensors[i].name, i).text);
  }
  return TD_OK;
}

static td_code append_restoring_nuls(td_bytes *header, td_span json, td_error *error) {
  size_t length = strlen(TD_NUL_STAND_IN);
  for (const uint8_t *at; (at = memmem(json.data, json.size, TD_NUL_STAND_IN, length));) {
    td_span before = td_span_take(&json, (size_t)(at - json.data));
    td_span_take(&json, length);
    TD_TRY(td_bytes_append(header, before.data, before.size, error));
    TD_TRY(td_bytes_append(header, TD_ESCAPED_NUL, strlen(TD_ESCAPED_NUL), error));
  }
  return td_bytes_append(header, json.data, json.size, error);
}

static td_code make_header(struct writing *self, td_error *error) {
  const td_contents *contents = self->writer->contents;
  if (contents->metadata_count > 0) TD_TRY(add_metadata(self->root, contents, error));
  TD_TRY(add_tensors(self, error));
  TD_TRY(td_json_append(&self->dump, json_incref(self->root), error));
  TD_TRY(td_bytes_append(&self->header, &(uint64_t){0}, sizeof(uint64_t), error));
  TD_TRY(append_restoring_nuls(&self->header, td_bytes_span(&self->dump), error));
  return td_safetensors_close_header(&self->header, TD_ALIGNMENT, error);
}

// The data

static td_code write_packed(const td_file_writer *writer, const td_view *view, td_error *error) {
  unsigned bits = td_dtype_info_of(view->dtype)->bits;
  for (uint64_t left = view->size, count; writer->pull && left > 0; left -= count) {
    count = td_min(left, TD_PIECE_SIZE);
    TD_TRY(writer->pull(writer->context, writer->piece, count, error));
    td_pack_bits(bits, writer->piece, count, writer->piece);
    TD_TRY(td_buffered_write(writer->out, writer->piece, count * bits / 8, error));
  }
  return TD_OK;
}

static td_code write_file(struct writing *self, td_error *error) {
  const td_file_writer *writer = self->writer;
  td_buffered_writer *out = writer->out;
  TD_TRY(lay_out(self, error));
  TD_TRY(make_header(self, error));
  TD_TRY(td_buffered_write(out, self->header.data, self->header.size, error));
  for (uint64_t i = 0, end = 0; i < writer->contents->count; i++) {
    const td_view *view = &writer->contents->tensors[i];
    if (self->offsets[i] != end) {
      TD_TRY(td_buffered_writer_flush(out, error));
      out->offset = self->header.size + self->offsets[i];
    }
    TD_TRY(td_safetensors_holds_packed(view) ? write_packed(writer, view, error)
                                             : td_file_writer_copy(writer, out, view->size, error));
    end = self->offsets[i] + td_safetensors_size(view);
  }
  TD_TRY(td_buffered_writer_flush(out, error));
  if (self->is_reordered) lseek(out->fd, (off_t)out->total, SEEK_SET);
  return TD_OK;
}

td_code td_safetensors_write(const td_file_writer *writer, td_error *error) {
  struct writing self = {.writer = writer, .names = json_object(), .root = json_object()};
  td_code code = self.names && self.root ? write_file(&self, error) : td_fail_header_memory(error);
  td_bytes_fini(&self.header);
  td_bytes_fini(&self.dump);
  json_decref(self.root);
  json_decref(self.names);
  td_arena_fini(&self.arena);
  return code;
}
