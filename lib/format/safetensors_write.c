#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/allocator.h"
#include "base/bytes.h"
#include "base/numbers.h"
#include "format/safetensors.h"
#include "tensor/dtype.h"
#include "tensor/view.h"

static td_code fail_memory(td_error *error) {
  return td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory for the safetensors header");
}

// Laying tensors out by falling item size aligns each of them, though the format allows no gaps.
// A pipe has to take them in the order they come.
static void lay_out(const td_contents *contents, bool may_reorder, uint64_t *out_offsets) {
  uint64_t end = 0;
  for (size_t item_size = may_reorder ? sizeof(uint64_t) : 1; item_size > 0; item_size /= 2) {
    for (size_t i = 0; i < contents->count; i++) {
      if (may_reorder && td_dtype_size(contents->tensors[i].dtype) != item_size) continue;
      out_offsets[i] = end;
      end += contents->tensors[i].size;
    }
  }
}

static td_code add_tensor(json_t *root, const td_view *view, size_t index, uint64_t offset,
                          td_error *error) {
  const td_dtype_info *info = td_dtype_info_of(view->dtype);
  if (!info->safetensors)
    return td_fail(error, TD_INVALID_ARGUMENT, "safetensors has no dtype %s; use %s", info->name,
                   info->numpy || view->dtype == TD_STRING ? ".npy or .pb" : ".pb");
  char number[sizeof "18446744073709551615"];
  snprintf(number, sizeof number, "%zu", index);
  const char *name = td_is_empty(view->name) ? number : view->name;
  if (json_object_get(root, name) || strcmp(name, TD_SAFETENSORS_METADATA) == 0)
    return td_fail(error, TD_INVALID_ARGUMENT, "the name %s is taken", td_quote(name).text);

  json_t *shape = json_array();
  int failed = 0;
  for (size_t i = 0; i < view->rank; i++)
    failed |= json_array_append_new(shape, json_integer(view->dims[i]));
  failed |= json_object_set_new(root, name,
                                json_pack("{s:s, s:o, s:[II]}", "dtype", info->safetensors, "shape",
                                          shape, "data_offsets", (json_int_t)offset,
                                          (json_int_t)offset + (json_int_t)view->size));
  return failed ? fail_memory(error) : TD_OK;
}

static td_code add_all(json_t *root, const td_contents *contents, const uint64_t *offsets,
                       td_error *error) {
  if (contents->metadata_count > 0) {
    json_t *metadata = json_object();
    int failed = json_object_set_new(root, TD_SAFETENSORS_METADATA, metadata);
    for (size_t i = 0; !failed && i < contents->metadata_count; i++)
      failed = json_object_set_new(metadata, contents->metadata[i].key,
                                   json_string(contents->metadata[i].value));
    if (failed) return fail_memory(error);
  }
  for (size_t i = 0; i < contents->count; i++) {
    td_code code = add_tensor(root, &contents->tensors[i], i, offsets[i], error);
    if (code) return td_wrap(error, code, "%s", td_tensor_label(contents->tensors[i].name, i).text);
  }
  return TD_OK;
}

static int append_json(const char *text, size_t size, void *header) {
  return td_bytes_append(header, text, size, NULL) == TD_OK ? 0 : -1;
}

// The header is padded with spaces, so that the data starts aligned.
static td_code format_header(json_t *root, td_bytes *header, td_error *error) {
  uint64_t size = 0;
  TD_TRY(td_bytes_append(header, &size, sizeof size, error));
  if (json_dump_callback(root, append_json, header, JSON_COMPACT) != 0) return fail_memory(error);
  while (header->size % TD_ALIGNMENT)
    TD_TRY(td_bytes_append(header, " ", 1, error));
  size = header->size - sizeof size;
  memcpy(header->data, &size, sizeof size);
  if (size <= TD_SAFETENSORS_MAX_HEADER) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "the names need a longer header than safetensors has");
}

static bool is_new_file(int fd) {
  struct stat status;
  return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && lseek(fd, 0, SEEK_CUR) == 0 &&
         !(fcntl(fd, F_GETFL) & O_APPEND);
}

static td_code write_file(const td_writer *writer, uint64_t *offsets, json_t *root,
                          td_bytes *header, td_error *error) {
  const td_contents *contents = writer->contents;
  bool may_reorder = is_new_file(writer->fd);
  lay_out(contents, may_reorder, offsets);
  TD_TRY(add_all(root, contents, offsets, error));
  TD_TRY(format_header(root, header, error));
  TD_TRY(td_write_fully(writer->fd, TD_CURRENT_POSITION, header->data, header->size, error));
  for (size_t i = 0; i < contents->count; i++)
    TD_TRY(td_writer_copy(writer, writer->fd,
                          may_reorder ? header->size + offsets[i] : TD_CURRENT_POSITION,
                          contents->tensors[i].size, error));
  if (may_reorder) lseek(writer->fd, 0, SEEK_END);
  return TD_OK;
}

td_code td_safetensors_write(const td_writer *writer, td_error *error) {
  size_t offsets_size = writer->contents->count * sizeof(uint64_t);
  uint64_t *offsets = td_allocate_zeroed(NULL, offsets_size, error);
  json_t *root = json_object();
  td_bytes header = {0};
  td_code code =
      offsets && root ? write_file(writer, offsets, root, &header, error) : fail_memory(error);
  td_bytes_fini(&header);
  json_decref(root);
  td_deallocate(NULL, offsets, offsets_size);
  return code;
}
