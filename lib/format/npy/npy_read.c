// An array that is not laid out as a tensor is converted into the reader's scratch file, one step
// after another: to row-major, to little-endian, and from padded strings to packed ones.
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "base/text.h"
#include "format/buffered.h"
#include "format/npy/npy.h"
#include "format/npy/transpose.h"
#include "tensor/dtype.h"

struct array {
  td_npy_header header;
  uint64_t count;
  td_extent data; // Where the last conversion left the data.
  uint64_t size;
  td_input *scratch;
};

static td_code to_row_major(struct array *array, td_error *error) {
  td_extent from = array->data;
  TD_TRY(td_input_make_seekable(from.input, error));
  TD_TRY(td_input_require(from.input, from.offset + array->size, error));
  TD_TRY(td_scratch_extend(array->scratch, array->size, &array->data, error));
  return td_transpose(from, array->data, array->header.dims, array->header.rank,
                      array->header.item_size, error);
}

static void swap_bytes(uint8_t *data, size_t size, size_t width) {
  for (uint8_t *scalar = data; scalar < data + size; scalar += width) {
    uint64_t value = td_load_big_endian(scalar, width);
    memcpy(scalar, &value, width);
  }
}

static td_code to_little_endian(struct array *array, size_t width, td_error *error) {
  td_extent from = array->data;
  TD_TRY(td_scratch_extend(array->scratch, array->size, &array->data, error));
  uint8_t piece[TD_BUFFER_SIZE];
  for (uint64_t done = 0, size; done < array->size; done += size) {
    size = td_min(sizeof piece, array->size - done);
    TD_TRY(td_input_read(from.input, from.offset + done, piece, size, error));
    swap_bytes(piece, size, width);
    TD_TRY(td_write_fully(array->scratch->fd, array->data.offset + done, piece, size, error));
  }
  return TD_OK;
}

// Converts in place, which works because no character is longer in UTF-8 than in UTF-32.
static td_code to_utf8(char *item, size_t *size, td_error *error) {
  size_t written = 0;
  for (size_t offset = 0; offset < *size; offset += sizeof(uint32_t)) {
    uint32_t character;
    memcpy(&character, item + offset, sizeof character);
    size_t length = td_utf8_encode(character, item + written);
    if (length == 0)
      return td_fail(error, TD_INVALID_ARGUMENT,
                     "a string holds U+%04" PRIX32 ", which UTF-8 cannot encode", character);
    written += length;
  }
  *size = written;
  return TD_OK;
}

// Writes either the strings' lengths or their bytes.
static td_code pack_pass(const struct array *array, bool is_lengths, char *item,
                         td_buffered_writer *output, td_error *error) {
  td_buffered_reader source = {.next = array->data, .left = array->size};
  for (uint64_t i = 0; i < array->count; i++) {
    size_t size = array->header.item_size;
    TD_TRY(td_buffered_read(&source, item, size, error));
    if (array->header.is_utf32) TD_TRY(to_utf8(item, &size, error));
    while (size > 0 && item[size - 1] == '\0')
      size--;
    uint8_t length[TD_MAX_VARINT_SIZE];
    size_t length_size = (size_t)(td_varint_store(length, size) - length);
    TD_TRY(is_lengths ? td_buffered_write(output, length, length_size, error)
                      : td_buffered_write(output, item, size, error));
  }
  return td_buffered_writer_flush(output, error);
}

static td_code pack_strings(struct array *array, td_error *error) {
  TD_TRY(td_input_make_seekable(array->data.input, error));
  td_extent packed;
  TD_TRY(td_scratch_extend(array->scratch, 0, &packed, error));
  char *item = td_allocate(NULL, array->header.item_size, error);
  if (!item) return TD_RESOURCE_EXHAUSTED;
  td_buffered_writer output = {.fd = array->scratch->fd, .offset = packed.offset};
  td_code code = pack_pass(array, true, item, &output, error);
  if (code == TD_OK) code = pack_pass(array, false, item, &output, error);
  td_deallocate(NULL, item, array->header.item_size);
  TD_TRY(code);
  array->size = output.offset - packed.offset;
  return td_scratch_extend(array->scratch, array->size, &array->data, error);
}

// Strings of width 0 take no room in the file, however many it claims. Packed, each is one zero
// byte, so a hole in the scratch file holds them all at once.
static td_code pack_empty_strings(struct array *array, td_error *error) {
  array->size = array->count;
  TD_TRY(td_scratch_extend(array->scratch, array->size, &array->data, error));
  if (ftruncate(array->scratch->fd, (off_t)array->scratch->size) == 0) return TD_OK;
  return td_fail_errno(error, errno, "cannot hold its %" PRIu64 " empty strings", array->count);
}

static td_code convert(struct array *array, td_error *error) {
  const td_npy_header *header = &array->header;
  if (header->item_size == 0) return pack_empty_strings(array, error);
  size_t width =
      header->is_utf32 ? sizeof(uint32_t) : td_scalar_size(td_dtype_info_of(header->dtype));
  if (header->is_fortran_order && header->rank > 1 && array->size > 0)
    TD_TRY(to_row_major(array, error));
  if (header->is_big_endian && width > 1) TD_TRY(to_little_endian(array, width, error));
  return header->dtype == TD_STRING ? pack_strings(array, error) : TD_OK;
}

td_code td_npy_load_array(td_reader *reader, td_input *input, size_t index, const char *name,
                          td_error *error) {
  struct array array = {.scratch = &reader->scratch};
  td_npy_header *header = &array.header;
  TD_TRY(td_npy_header_read(input, header, error));
  td_view view = {.name = name, .dtype = header->dtype, .rank = header->rank, .dims = header->dims};
  TD_TRY(td_view_measure(&view, &array.count, &view.size, error));
  array.data = (td_extent){input, header->size};
  array.size = td_multiply(array.count, header->item_size);
  TD_TRY(td_input_require(input, td_add(header->size, array.size), error));
  if (array.count > 0) TD_TRY(convert(&array, error));

  view.size = array.size;
  reader->tensors[index] = view;
  reader->extents[index] = array.data;
  return td_reader_keep(reader, &reader->tensors[index], error);
}

td_code td_npy_load(td_reader *reader, td_error *error) {
  TD_TRY(td_reader_allocate(reader, 1, error));
  return td_npy_load_array(reader, &reader->input, 0, NULL, error);
}
