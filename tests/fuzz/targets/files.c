// A user's file: .npy, .npz, .safetensors or .pb. It is read from a file, and from a pipe.
// What it holds must then be the same after a trip through a .safetensors file.
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "codec/tensor_proto.h"
#include "format/safetensors/header.h"
#include "tensor/view.h"
#include "tests/fuzz/any_checksum.h"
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

struct source {
  td_reader *reader;
  size_t index;
  uint64_t offset;
};

// A writer never asks for two tensors' bytes at once.
static td_code pull(void *context, void *data, size_t size, td_error *error) {
  struct source *self = context;
  const td_view *tensors = td_reader_contents(self->reader).tensors;
  for (; self->offset == tensors[self->index].size; self->index++)
    self->offset = 0;
  self->offset += size;
  return td_reader_read(self->reader, self->index, self->offset - size, data, size, error);
}

static void assert_same_tensor(td_reader *a, td_reader *b, size_t index) {
  const td_view *view = &td_reader_contents(a).tensors[index];
  const td_view *other = &td_reader_contents(b).tensors[index];
  assert_string_equal(view->name, other->name);
  assert_true(td_view_same_layout(view, other));
  if (td_safetensors_holds_packed(view)) return; // Packing drops a byte's spare bits.
  uint8_t pieces[2][PIPE_BUF];
  size_t size = td_min(view->size, PIPE_BUF);
  assert_ok(td_reader_read(a, index, 0, pieces[0], size, &last_error));
  assert_ok(td_reader_read(b, index, 0, pieces[1], size, &last_error));
  assert_memory_equal(pieces[0], pieces[1], size);
}

static void write_and_compare(td_reader *reader) {
  td_contents old = td_reader_contents(reader);
  for (size_t i = 0; i < old.count; i++) {
    if (old.tensors[i].size > TD_MIB) return;
  }
  int fd;
  assert_ok(td_scratch_open(&fd, &last_error));
  td_reader *again = NULL;
  if (succeeded(td_file_write(fd, TD_FORMAT_SAFETENSORS, &old, pull,
                              &(struct source){.reader = reader}, &last_error))) {
    assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
    assert_ok(td_reader_open(fd, &again, &last_error));
    td_contents new = td_reader_contents(again);
    assert_int_equal(new.count, old.count);
    assert_int_equal(new.metadata_count, old.metadata_count);
    for (size_t i = 0; i < old.count; i++)
      assert_same_tensor(reader, again, i);
    for (size_t i = 0; i < old.metadata_count; i++) {
      assert_string_equal(new.metadata[i].key, old.metadata[i].key);
      assert_string_equal(new.metadata[i].value, old.metadata[i].value);
    }
  }
  td_reader_close(again);
  close(fd);
}

static void copy_to_safetensors(const char *path) {
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  td_reader *reader;
  assert_ok(td_reader_open(fd, &reader, &last_error));
  write_and_compare(reader);
  td_reader_close(reader);
  close(fd);
}

// A .pb may fill up to 2 GiB, which would take all of our time.
static bool is_large_fill(td_span input) {
  td_tensor_proto proto;
  return !td_tensor_proto_parse(input, &proto, NULL) && !td_tensor_proto_measure(&proto, NULL) &&
         proto.layout.size > TD_MIB;
}

void fuzz(td_span input) {
  if (is_large_fill(input)) return;
  td_path path = fuzz_file("file", input);
  bool is_good = read_all(open(path.text, O_RDONLY | O_CLOEXEC));
  if (is_good) copy_to_safetensors(path.text);
  if (input.size > PIPE_BUF) return;
  int ends[2];
  assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
  assert_int_equal(write(ends[1], input.data, input.size), input.size);
  close(ends[1]);
  // Only a file's size is known ahead, so a pipe may fail later.
  assert_true(read_all(ends[0]) || !is_good);
}
