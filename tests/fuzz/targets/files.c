// A user's file: .npy, .npz, .safetensors or .pb. It is read from a file, and from a pipe.
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>
#include <zlib.h>

#include "codec/tensor_proto.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/reading.h"

// In place of zlib's, for libzip: every member's checksum is 0.
__attribute__((visibility("default"))) uLong crc32(uLong crc, const Bytef *buf, uInt len) {
  (void)crc;
  (void)buf;
  (void)len;
  return 0;
}

static td_code read_piece(void *reader, size_t index, uint64_t offset, void *data, size_t size,
                          td_error *error) {
  return td_reader_read(reader, index, offset, data, size, error);
}

// Returns whether it could be opened.
static bool read_all(int fd) {
  td_reader *reader = NULL;
  bool is_open = succeeded(td_reader_open(fd, &reader, &last_error));
  if (is_open) read_tensors(td_reader_contents(reader), read_piece, reader);
  td_reader_close(reader);
  assert_int_equal(close(fd), 0);
  return is_open;
}

// A .pb may fill up to 2 GiB, which would take all of our time.
static bool is_large_fill(td_span input) {
  td_tensor_proto proto;
  return !td_tensor_proto_parse(input, &proto, NULL) && !td_tensor_proto_measure(&proto, NULL) &&
         proto.layout.size > TD_MIB;
}

void fuzz(td_span input) {
  if (is_large_fill(input)) return;
  bool is_good = read_all(open(fuzz_file("file", input).text, O_RDONLY | O_CLOEXEC));
  if (input.size > PIPE_BUF) return;
  int ends[2];
  assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
  assert_int_equal(write(ends[1], input.data, input.size), input.size);
  close(ends[1]);
  // Only a file's size is known ahead, so a pipe may fail later.
  assert_true(read_all(ends[0]) || !is_good);
}
