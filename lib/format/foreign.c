#include "format/foreign.h"

#include <ctype.h>
#include <fcntl.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/text.h"
#include "format/npy/npy.h"
#include "protobuf/encoding.h"

enum { MOST_PATTERNS = 5 };

// In a pattern, ? is a varint, * a varint and that many bytes, @ a letter, ~ a NUL, + any byte but
// a NUL, . any byte, # any 256 bytes, and ^ any white space, or none. Protobuf has no magic
// numbers, so those patterns follow the first fields of the message, as far as it takes to differ
// from a FunctionDef and from a usual TensorProto.
// clang-format off
static const struct {
  const char *patterns[MOST_PATTERNS];
  const char *member; // How the name of a member ends, if the file may be a zip archive.
  const char *text;
} signatures[] = {
  [TD_FOREIGN_SAFETENSORS] = {{"...~~~~~{"}, NULL,
    "a .safetensors file, which has tensors and no graph; `tensorctl send` places those"},
  [TD_FOREIGN_NPY] = {{TD_NPY_MAGIC}, NULL,
    "a .npy file, which has a tensor and no graph; `tensorctl send` places that"},
  [TD_FOREIGN_WEB_PAGE] = {{"^<!", "^<html", "^<?xml"}, NULL,
    "a web page; the download may have failed"},
  [TD_FOREIGN_GZIP] = {{"\x1f\x8b"}, NULL,
    "compressed with gzip; pipe it through zcat"},
  [TD_FOREIGN_ZSTD] = {{"\x28\xb5\x2f\xfd"}, NULL,
    "compressed with zstd; pipe it through zstdcat"},
  [TD_FOREIGN_XZ] = {{"\3757zXZ~"}, NULL,
    "compressed with xz; pipe it through xzcat"},
  [TD_FOREIGN_BZIP2] = {{"BZh.1AY&SY"}, NULL,
    "compressed with bzip2; pipe it through bzcat"},
  [TD_FOREIGN_TAR] = {{"#.ustar~00", "#.ustar  ~"}, NULL,
    "a tar archive; unpack it with `tar -xf`, and name a file or a folder that it had"},
  // A reader of tensors takes any zip archive for a .npz, and so goes by its members instead.
  [TD_FOREIGN_ZIP] = {{"PK\3\4"}, NULL,
    "a zip archive, such as a .keras model or a PyTorch checkpoint; to import a Keras model, freeze "
    "a tf.function of it with convert_variables_to_constants_v2()"},
  [TD_FOREIGN_LFS_POINTER] = {{"version https://git-lfs"}, NULL,
    "a Git LFS pointer, not the data; fetch that with `git lfs pull`"},
  [TD_FOREIGN_PICKLE] = {{"\x80\x02+", "\x80\x03+", "\x80\x04+", "\x80\x05+"}, "/data.pkl",
    "a pickle, such as a PyTorch checkpoint; read it with torch.load(), and save its tensors "
    "with safetensors.torch.save_file()"},
  [TD_FOREIGN_GGUF] = {{"GGUF"}, NULL,
    "a GGUF file; read it with gguf.GGUFReader, and save its tensors with "
    "safetensors.numpy.save_file()"},
  // The second follows a user block of the usual size, as in MATLAB's files of version 7.3.
  [TD_FOREIGN_HDF5] = {{"\x89HDF", "##\x89HDF\r\n\x1a\n"}, NULL,
    "an HDF5 file; read it with h5py or Keras, and save its arrays with numpy.savez()"},
  [TD_FOREIGN_MATLAB] = {{"MATLAB 5"}, NULL,
    "a MATLAB file; read it with scipy.io.loadmat(), and save its arrays with numpy.savez()"},
  [TD_FOREIGN_KERAS] = {{NULL}, "model.weights.h5",
    "a .keras model; read it with keras.saving.load_model(), and save its get_weights() with "
    "numpy.savez()"},
  [TD_FOREIGN_TFLITE] = {{"+~~~TFL3"}, NULL,
    "a TensorFlow Lite model; read its tensors with an Interpreter's get_tensor(), and save them "
    "with numpy.savez()"},
  // A node's name and its op.
  [TD_FOREIGN_GRAPH] = {{"\n?\n*\x12?@", "\n?\n*\x12?_"}, NULL,
    "a TensorFlow graph (a GraphDef); `tensorctl import` makes a function of it"},
  // The list of the ops that it uses.
  [TD_FOREIGN_META_GRAPH] = {{"\n?\x12?\n?\n"}, NULL,
    "a checkpoint's graph (a MetaGraphDef); to send the variables, name the checkpoint's .index"},
  // A version, and a MetaGraphDef.
  [TD_FOREIGN_SAVED_MODEL] = {{"\x08\x01\x12?\n"}, NULL,
    "a SavedModel's graph; send its folder if that has variables/variables.index, or freeze it "
    "with convert_variables_to_constants_v2() for `tensorctl import`"},
  // Three hashes.
  [TD_FOREIGN_FINGERPRINT] = {{"\x08?\x10?\x18"}, NULL,
    "a SavedModel's fingerprint; to send the variables, name its folder"},
  [TD_FOREIGN_TEXT_GRAPH] = {{"node {"}, NULL,
    "a TensorFlow graph as text (a .pbtxt); save it with tf.io.write_graph(..., as_text=False) "
    "for `tensorctl import`"},
  [TD_FOREIGN_CHECKPOINT_LIST] = {{"model_checkpoint_path:"}, NULL,
    "TensorFlow's list of a folder's checkpoints; name the .index of one of them"},
  // A version, and then the producer's name or the graph.
  [TD_FOREIGN_ONNX_MODEL] = {{"\x08?\x12+@", "\x08?\x12*\x1a", "\x08?\x12~\x3a", "\x08?\x3a"}, NULL,
    "an ONNX model; convert each of its graph.initializer with onnx.numpy_helper.to_array(), and "
    "save them with numpy.savez()"},
  // Any dimensions, and then a dtype.
  [TD_FOREIGN_ONNX_TENSOR] = {
    {"\x08?\x10", "\x08?\x08?\x10", "\x08?\x08?\x08", "\x10?\x42", "\x10?\x4a"}, NULL,
    "an ONNX tensor, which is not TensorFlow's TensorProto; convert it with "
    "onnx.numpy_helper.to_array(), and save that with numpy.save()"},
};
// clang-format on

// Takes what one symbol of a pattern stands for.
static bool take(td_span *start, char symbol) {
  if (symbol == '^') {
    while (start->size > 0 && isspace(*start->data))
      td_span_take(start, 1);
    return true;
  }
  if (start->size == 0) return false;
  if (symbol == '?' || symbol == '*') {
    uint64_t value;
    size_t size = td_varint_load(start->data, td_min(start->size, TD_MAX_VARINT_SIZE), &value);
    if (size == 0) return false;
    td_span_take(start, td_min(td_add(size, symbol == '*' ? value : 0), start->size));
    return true;
  }
  if (symbol == '#') return td_span_take(start, td_min(256, start->size)).size == 256;
  uint8_t byte = *td_span_take(start, 1).data;
  if (symbol == '.') return true;
  if (symbol == '@') return isalpha(byte);
  if (symbol == '+') return byte != 0;
  return byte == (symbol == '~' ? 0 : (uint8_t)symbol);
}

static bool matches(td_span start, const char *pattern) {
  while (*pattern && take(&start, *pattern))
    pattern++;
  return !*pattern;
}

td_foreign td_recognize(td_span start) {
  for (td_foreign kind = 0; kind < TD_COUNT_OF(signatures); kind++) {
    for (size_t i = 0; i < MOST_PATTERNS && signatures[kind].patterns[i]; i++) {
      if (matches(start, signatures[kind].patterns[i])) return kind;
    }
  }
  return TD_NOT_FOREIGN;
}

td_foreign td_recognize_file(int fd) {
  uint8_t start[TD_SIGNATURE_SIZE];
  size_t size;
  if (td_read_fully(fd, 0, start, sizeof start, &size, NULL)) return TD_NOT_FOREIGN;
  return td_recognize((td_span){start, size});
}

td_foreign td_recognize_path(const char *path) {
  int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  td_foreign kind = fd < 0 ? TD_NOT_FOREIGN : td_recognize_file(fd);
  td_close(fd);
  return kind;
}

td_foreign td_recognize_member(const char *name) {
  for (td_foreign kind = 0; kind < TD_COUNT_OF(signatures); kind++) {
    if (signatures[kind].member && td_ends_with(name, signatures[kind].member)) return kind;
  }
  return TD_NOT_FOREIGN;
}

const char *td_foreign_text(td_foreign kind) {
  return signatures[kind].text;
}

td_code td_refuse_foreign(td_foreign kind, td_error *error) {
  return kind ? td_fail(error, TD_INVALID_ARGUMENT, "this is %s", td_foreign_text(kind)) : TD_OK;
}

td_code td_blame_lfs_pointer(int fd, td_code code, td_error *error) {
  if (code == TD_OK || td_recognize_file(fd) != TD_FOREIGN_LFS_POINTER) return code;
  return td_fail(error, code, "the file is %s", td_foreign_text(TD_FOREIGN_LFS_POINTER));
}
