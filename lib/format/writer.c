#include "format/writer.h"

#include "base/allocator.h"
#include "base/numbers.h"
#include "format/npy.h"
#include "format/pb.h"
#include "format/safetensors.h"
#include "tensor/view.h"

td_code td_writer_copy(const td_writer *writer, int fd, uint64_t offset, uint64_t size,
                       td_error *error) {
  for (uint64_t done = 0, piece; done < size; done += piece) {
    piece = td_min(size - done, TD_PIECE_SIZE);
    TD_TRY(writer->pull(writer->context, writer->piece, piece, error));
    TD_TRY(td_write_fully(fd, td_add(offset, done), writer->piece, piece, error));
  }
  return TD_OK;
}

td_code td_writer_check_single(const td_writer *writer, const char *extension, td_error *error) {
  if (writer->contents->count == 1) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "a %s file holds one tensor, not %zu; choose one, or use .safetensors", extension,
                 writer->contents->count);
}

td_code td_file_write(int fd, td_format format, const td_contents *contents, td_pull *pull,
                      void *context, td_error *error) {
  static td_code (*const writers[])(const td_writer *, td_error *) = {
      [TD_FORMAT_NPY] = td_npy_write,
      [TD_FORMAT_SAFETENSORS] = td_safetensors_write,
      [TD_FORMAT_PB] = td_pb_write,
  };
  if ((size_t)format >= TD_COUNT_OF(writers) || !writers[format])
    return td_fail(error, TD_INVALID_ARGUMENT, "there is no format %d", (int)format);
  for (size_t i = 0; i < contents->count; i++) {
    td_code code = td_view_check(&contents->tensors[i], error);
    if (code) return td_wrap(error, code, "%s", td_tensor_label(contents->tensors[i].name, i).text);
  }
  td_writer writer = {fd, contents, pull, context, td_allocate(NULL, TD_PIECE_SIZE, error)};
  if (!writer.piece) return TD_RESOURCE_EXHAUSTED;
  td_code code = writers[format](&writer, error);
  td_deallocate(NULL, writer.piece, TD_PIECE_SIZE);
  return code;
}
