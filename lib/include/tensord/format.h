// Tensor files: .npy, .npz, .safetensors, and a serialized TensorProto (.pb).
//
// Data streams through in pieces. What must be rearranged first, such as a Fortran-order array,
// goes through an unnamed file in $TMPDIR (or /var/tmp). Only a TensorProto that lists typed
// values, rather than holding `tensor_content`, is decoded in memory, where it may fill about
// 2 GiB more than its file has. Any thread may call the functions that take no reader.
#ifndef TENSORD_FORMAT_H
#define TENSORD_FORMAT_H

#include "tensord/view.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum td_format {
  TD_FORMAT_NPY = 1,
  TD_FORMAT_SAFETENSORS = 2,
  TD_FORMAT_PB = 3,
  TD_FORMAT_NPZ = 4,
} td_format;

// What a file holds, without the data.
typedef struct td_contents {
  const td_view *tensors;
  size_t count;
  const td_metadata *metadata;
  size_t metadata_count;
} td_contents;

// For one thread at a time.
typedef struct td_reader td_reader;

// Reads the description of the file at `fd`'s position, whose format it tells by its content. `fd`
// may be a pipe, and must stay open as long as the reader. Fails with TD_INVALID_ARGUMENT for a
// file that is damaged or holds what no tensor can. The caller closes the result, and then `fd`.
TD_API TD_MUST_USE td_code td_reader_open(int fd, td_reader **out_reader, td_error *error);

// Accepts NULL.
TD_API void td_reader_close(td_reader *reader);

// The result is valid as long as the reader. The tensors are in the order in which
// td_file_write was given them, or else in that of their data.
TD_API td_contents td_reader_contents(const td_reader *reader);

// Copies `size` bytes of tensor `index`, from `offset` on, laid out as td_view describes. Read the
// tensors in order, each from its start to its end: a pipe cannot go back. Any true bool becomes 1.
// Strings are not checked; td_tensor_create and the daemon do that. Fails with TD_OUT_OF_RANGE for
// bytes that the tensor lacks, TD_FAILED_PRECONDITION for a pipe out of order, and
// TD_INVALID_ARGUMENT for damage.
TD_API TD_MUST_USE td_code td_reader_read(td_reader *reader, size_t index, uint64_t offset,
                                          void *data, size_t size, td_error *error);

// Fills `data` with the next `size` bytes of the tensors, which follow one another with no gaps. It
// runs on the thread of td_file_write, and gets that call's `error`.
typedef td_code td_pull(void *context, void *data, size_t size, td_error *error);

// Fails as td_file_write would if the format cannot hold such tensors. Only their data can then
// still be at fault: a string that ends with NUL, for numpy.
TD_API TD_MUST_USE td_code td_file_check(td_format format, const td_contents *contents,
                                         td_error *error);

// Writes a file at `fd`, which may be a pipe, and leaves it at the end. Only safetensors keeps
// metadata, and holds any tensors so that a td_reader gives them back unchanged; other readers see
// a dtype that the format lacks as bytes. To them, a tensor that has no name goes by its index
// there, and by "arr_" and its index in .npz. Fails with TD_INVALID_ARGUMENT if the format cannot
// hold the tensors exactly, or as `pull` or the system did; a part of the file may then have been
// written.
TD_API TD_MUST_USE td_code td_file_write(int fd, td_format format, const td_contents *contents,
                                         td_pull *pull, void *context, td_error *error);

#ifdef __cplusplus
}
#endif

#endif
