#include "format/pb.h"

#include "base/bytes.h"
#include "base/numbers.h"
#include "codec/schema.h"
#include "codec/tensor_proto.h"
#include "format/strings.h"
#include "tensor/dtype.h"

// A short list of values can fill any shape, so decoding has a limit: this much, and what the
// file's own bytes need, in a buffer that doubles and again in the tensor.
#define FILL_LIMIT (2 * TD_GIB)
enum { COPIES_OF_FILE = 4 };

// The file, split into `tensor_content`, which stays in the file, and the other fields, which are
// read into memory.
struct split {
  td_bytes rest;
  td_extent content;
  uint64_t content_size;
};

static td_code split_file(td_input *input, struct split *split, td_error *error) {
  int open_groups = 0;
  for (uint64_t offset = 0, size; offset < input->size; offset += size) {
    uint8_t head[TD_MAX_FIELD_HEAD_SIZE];
    size_t head_size = td_min(sizeof head, input->size - offset);
    td_field field;
    TD_TRY(td_input_read(input, offset, head, head_size, error));
    TD_TRY(td_field_head((td_span){head, head_size}, &field, &head_size, error));
    size = head_size + (field.type == TD_WIRE_BYTES ? field.value : 0);
    if (head_size == 0 || size > input->size - offset) return td_truncated(error);

    open_groups += (field.type == TD_WIRE_GROUP_START) - (field.type == TD_WIRE_GROUP_END);
    if (open_groups == 0 && td_field_is(&field, TD_TENSOR_CONTENT, TD_WIRE_BYTES)) {
      split->content = (td_extent){input, offset + head_size};
      split->content_size = field.value;
      continue;
    }
    TD_TRY(td_bytes_reserve(&split->rest, size, error));
    TD_TRY(td_input_read(input, offset, split->rest.data + split->rest.size, size, error));
    split->rest.size += size;
  }
  return TD_OK;
}

// For the message at each depth, the varint fields and the length-delimited fields that it may
// have, as one bit for each field number.
static const struct {
  uint32_t varints;
  uint32_t runs;
} allowed_fields[] = {
    {1 << TD_TENSOR_DTYPE | 1 << TD_TENSOR_VERSION, 1 << TD_TENSOR_SHAPE},
    [TD_SHAPE_DEPTH] = {1 << TD_SHAPE_UNKNOWN_RANK, 1 << TD_SHAPE_DIM},
    [TD_DIM_DEPTH] = {1 << TD_DIM_SIZE, 1 << TD_DIM_NAME},
};

// NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than a dimension.
static td_code check_fields(td_span message, unsigned depth, uint32_t list, td_error *error) {
  while (message.size > 0) {
    td_field field;
    TD_TRY(td_field_next(&message, depth, &field, error));
    uint32_t allowed = field.type == TD_WIRE_VARINT  ? allowed_fields[depth].varints
                       : field.type == TD_WIRE_BYTES ? allowed_fields[depth].runs
                                                     : 0;
    if (field.number == list &&
        (field.type == TD_WIRE_BYTES || field.type == td_schema_list_type(list)))
      continue;
    if (field.number > 31 || !(allowed >> field.number & 1))
      return td_fail(error, TD_INTERNAL, "it has a field %u that does not belong", field.number);
    if (field.type == TD_WIRE_BYTES && depth < TD_DIM_DEPTH)
      TD_TRY(check_fields(field.bytes, depth + 1, 0, error));
  }
  return TD_OK;
}

// TensorFlow skips unknown fields, and so would read many other protobuf files, such as a
// saved_model.pb, as a tensor of zeros. Nothing else in a file tells its type, so this check
// refuses unknown fields.
static td_code check_is_tensor_proto(const td_tensor_proto *proto, td_error *error) {
  if (proto->layout.dtype == TD_NO_DTYPE) return td_fail(error, TD_INTERNAL, "it has no dtype");
  TD_TRY(td_dtype_check(proto->layout.dtype, error));
  return check_fields(proto->message, 0, td_dtype_info_of(proto->layout.dtype)->field, error);
}

static td_code load(td_reader *reader, struct split *split, td_error *error) {
  td_tensor_proto proto;
  td_code code = split_file(&reader->input, split, error);
  if (code == TD_OK)
    code = td_tensor_proto_parse((td_span){split->rest.data, split->rest.size}, &proto, error);
  if (code == TD_OK) code = check_is_tensor_proto(&proto, error);
  if (code == TD_INTERNAL)
    return td_wrap(error, TD_INVALID_ARGUMENT,
                   "this is no .npy, .npz or .safetensors file, and no TensorProto either");
  TD_TRY(code);

  proto.content.size = split->content_size;
  TD_TRY(td_tensor_proto_measure(&proto, error));
  TD_TRY(td_reader_allocate(reader, 1, error));
  reader->tensors[0] = proto.layout;
  reader->extents[0] = split->content;
  TD_TRY(td_reader_keep(reader, &reader->tensors[0], error));
  if (td_tensor_proto_uses_content(&proto)) return TD_OK;
  return td_tensor_proto_build(&proto, split->rest.allocator, NULL, &reader->decoded, error);
}

td_code td_pb_load(td_reader *reader, td_error *error) {
  TD_TRY(td_input_make_seekable(&reader->input, error));
  uint64_t limit = td_add(FILL_LIMIT, td_multiply(COPIES_OF_FILE, reader->input.size));
  TD_TRY(td_pool_create(limit, &reader->pool, error));
  struct split split = {.rest.allocator = td_pool_allocator(reader->pool)};
  td_code code = load(reader, &split, error);
  td_bytes_fini(&split.rest);
  td_pool_trim(reader->pool, 0);
  return code;
}

static td_code write_head(td_buffered_writer *out, const td_view *view, td_error *error) {
  uint8_t head[TD_MAX_TENSOR_HEAD_SIZE];
  return td_buffered_write(out, head, td_tensor_encode_head(view, head, sizeof head), error);
}

// tf.make_ndarray cannot read strings from `tensor_content`.
static td_code list_strings(td_spooled_strings *strings, const td_view *view, td_error *error) {
  td_buffered_writer *out = strings->writer->out;
  TD_TRY(write_head(out, &(td_view){.dtype = TD_STRING, .rank = view->rank, .dims = view->dims},
                    error));
  for (uint64_t i = 0, length; i < strings->lengths.count; i++) {
    uint8_t head[TD_MAX_FIELD_HEAD_SIZE];
    TD_TRY(td_spooled_next(strings, &length, error));
    uint8_t *end = td_head_store(head, td_dtype_info_of(TD_STRING)->field, TD_WIRE_BYTES, length);
    TD_TRY(td_buffered_write(out, head, (size_t)(end - head), error));
    TD_TRY(td_spooled_copy(strings, length, &(uint8_t){0}, error));
  }
  return TD_OK;
}

td_code td_pb_write(const td_file_writer *writer, td_error *error) {
  TD_TRY(td_file_writer_check_single(writer, ".pb", error));
  const td_view *view = writer->contents->tensors;
  if (view->dtype >= (td_dtype)TD_TENSORFLOW_DTYPE_END)
    return td_fail(error, TD_INVALID_ARGUMENT, "TensorFlow has no dtype %s; use .safetensors",
                   td_dtype_name(view->dtype));
  if (view->dtype == TD_STRING && writer->pull)
    return td_write_strings(writer, view, list_strings, error);
  TD_TRY(write_head(writer->out, view, error));
  return td_file_writer_copy(writer, writer->out, view->size, error);
}
