#include "format/writer.h"

#include <errno.h>
#include <fcntl.h>

#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "format/npy/npy.h"
#include "format/npy/npz.h"
#include "format/pb.h"
#include "format/safetensors/safetensors.h"
#include "tensor/view.h"

td_code td_file_writer_copy(const td_file_writer *writer, td_buffered_writer *to, uint64_t size,
                            td_error *error) {
  for (uint64_t done = 0, piece; writer->pull && done < size; done += piece) {
    piece = td_min(size - done, TD_PIECE_SIZE);
    TD_TRY(writer->pull(writer->context, writer->piece, piece, error));
    TD_TRY(td_buffered_write(to, writer->piece, piece, error));
  }
  return TD_OK;
}

td_code td_file_writer_check_single(const td_file_writer *writer, const char *extension,
                                    td_error *error) {
  if (writer->contents->count == 1) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "a %s file holds one tensor, not %zu; choose one, or use .safetensors", extension,
                 writer->contents->count);
}

td_code td_file_write(int fd, td_format format, const td_contents *contents, td_pull *pull,
                      void *context, td_error *error) {
  static td_code (*const writers[])(const td_file_writer *, td_error *) = {
      [TD_FORMAT_NPY] = td_npy_write,
      [TD_FORMAT_SAFETENSORS] = td_safetensors_write,
      [TD_FORMAT_PB] = td_pb_write,
      [TD_FORMAT_NPZ] = td_npz_write,
  };
  if ((size_t)format >= TD_COUNT_OF(writers) || !writers[format])
    return td_fail(error, TD_INVALID_ARGUMENT, "there is no format %d", (int)format);
  for (size_t i = 0; i < contents->count; i++) {
    td_code code = td_view_check(&contents->tensors[i], error);
    if (code) return td_wrap(error, code, "%s", td_tensor_label(contents->tensors[i].name, i).text);
  }
  td_buffered_writer out = {.fd = fd, .offset = TD_CURRENT_POSITION};
  td_file_writer writer = {&out, contents, pull, context, td_allocate(NULL, TD_PIECE_SIZE, error)};
  if (!writer.piece) return TD_RESOURCE_EXHAUSTED;
  td_code code = writers[format](&writer, error);
  td_deallocate(NULL, writer.piece, TD_PIECE_SIZE);
  return code ? code : td_buffered_writer_flush(&out, error);
}

td_code td_file_check(td_format format, const td_contents *contents, td_error *error) {
  int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  if (nowhere < 0) return td_fail_errno(error, errno, "cannot open /dev/null");
  td_code code = td_file_write(nowhere, format, contents, NULL, NULL, error);
  td_close(nowhere);
  return code;
}
