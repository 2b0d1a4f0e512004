// Files that people take for the ones that tensord reads, and what to tell them about each.
#ifndef TD_FORMAT_FOREIGN_H
#define TD_FORMAT_FOREIGN_H

#include "base/error.h"
#include "base/span.h"

enum { TD_SIGNATURE_SIZE = 520 }; // How much of a file's start a signature may need.

// A file is of the first kind whose signature fits.
typedef enum td_foreign {
  TD_NOT_FOREIGN,
  // Files of tensors are foreign where a function or a graph is wanted.
  TD_FOREIGN_SAFETENSORS,
  TD_FOREIGN_NPY,
  // Wrappings, and what a failed download leaves.
  TD_FOREIGN_WEB_PAGE,
  TD_FOREIGN_GZIP,
  TD_FOREIGN_ZSTD,
  TD_FOREIGN_XZ,
  TD_FOREIGN_BZIP2,
  TD_FOREIGN_TAR,
  TD_FOREIGN_ZIP,
  // A file of any kind from here on is most likely a model, or leads to one.
  TD_FOREIGN_LFS_POINTER,
  TD_FOREIGN_PICKLE,
  TD_FOREIGN_GGUF,
  TD_FOREIGN_HDF5,
  TD_FOREIGN_MATLAB,
  TD_FOREIGN_KERAS,
  TD_FOREIGN_TFLITE,
  TD_FOREIGN_GRAPH,
  TD_FOREIGN_META_GRAPH,
  TD_FOREIGN_SAVED_MODEL,
  TD_FOREIGN_FINGERPRINT,
  TD_FOREIGN_TEXT_GRAPH,
  TD_FOREIGN_CHECKPOINT_LIST,
  TD_FOREIGN_ONNX_MODEL,
  TD_FOREIGN_ONNX_TENSOR,
} td_foreign;

// These tell a file's kind by its start, or by the name of one member if it is a zip archive. A
// file that cannot be read at an offset, such as a pipe, is TD_NOT_FOREIGN.
td_foreign td_recognize(td_span start);
td_foreign td_recognize_file(int fd);
td_foreign td_recognize_path(const char *path);
td_foreign td_recognize_member(const char *name);

// Returns a text such as "a GGUF file; convert it with ...".
const char *td_foreign_text(td_foreign kind);

// Fails with TD_INVALID_ARGUMENT and that text, unless the kind is TD_NOT_FOREIGN.
TD_MUST_USE td_code td_refuse_foreign(td_foreign kind, td_error *error);

// Returns `code`, the result of reading the file. If that failed and the file is a Git LFS pointer,
// the error says so instead.
TD_MUST_USE td_code td_blame_lfs_pointer(int fd, td_code code, td_error *error);

#endif
