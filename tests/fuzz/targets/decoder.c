// A SendTensorOp. The decoder must give one answer however the bytes are split, and that must agree
// with what protobuf-c reads in them.
#include <stdlib.h>

#include "tensord/codec.h"
#include "tensorflow/send_tensor.pb-c.h"
#include "tests/fuzz/fuzz.h"

typedef Tensorflow__TensorProto proto;
typedef Tensorflow__Eager__SendTensorOp message;

enum { MOST_COMPARED = 256 }; // Elements at the start of a fill.

// Without a seed, it is fed all at once.
static td_code decode(td_decoder *decoder, td_span input, uint64_t *seed, td_op *out_op) {
  td_decoder_begin(decoder, input.size);
  while (input.size > 0) {
    size_t room;
    void *window = seed ? td_decoder_window(decoder, &room) : NULL;
    size_t size =
        seed ? next_piece(seed, window ? td_min(room, input.size) : input.size) : input.size;
    const void *piece = td_span_take(&input, size).data;
    TD_TRY(
        td_decoder_feed(decoder, window ? memcpy(window, piece, size) : piece, size, &last_error));
  }
  return td_decoder_finish(decoder, out_op, &last_error);
}

static void assert_same_bytes(const void *a, size_t a_size, const void *b, size_t b_size) {
  assert_true(td_span_equals((td_span){a, a_size}, (td_span){b, b_size}));
}

static void assert_same_ops(const td_op *a, const td_op *b) {
  assert_int_equal(a->id, b->id);
  assert_string_equal(a->device, b->device);
  assert_int_equal(a->count, b->count);
  for (size_t i = 0; i < a->count; i++) {
    td_view x = td_tensor_view(a->tensors[i]);
    td_view y = td_tensor_view(b->tensors[i]);
    assert_int_equal(x.dtype, y.dtype);
    assert_same_bytes(x.dims, x.rank * sizeof *x.dims, y.dims, y.rank * sizeof *y.dims);
    assert_same_bytes(x.data, x.size, y.data, y.size);
  }
}

// What protobuf-c reads

typedef struct list {
  const void *items;
  size_t count;
  size_t stride;
} list;

#define LIST(name) ((list){tensor->name, tensor->n_##name, sizeof *tensor->name})
#define PAIRS(name) ((list){tensor->name, tensor->n_##name / 2, 2 * sizeof *tensor->name})

static list list_of(const proto *tensor, td_dtype dtype) {
  if (dtype == TD_FLOAT32) return LIST(float_val);
  if (dtype == TD_FLOAT64) return LIST(double_val);
  if (dtype == TD_COMPLEX64) return PAIRS(scomplex_val);
  if (dtype == TD_COMPLEX128) return PAIRS(dcomplex_val);
  if (dtype == TD_COMPLEX32) return PAIRS(half_val);
  if (dtype == TD_INT64) return LIST(int64_val);
  if (dtype == TD_UINT32) return LIST(uint32_val);
  if (dtype == TD_UINT64) return LIST(uint64_val);
  if (dtype == TD_BOOL) return LIST(bool_val);
  if (dtype == TD_FLOAT16 || dtype == TD_BFLOAT16) return LIST(half_val);
  if (strncmp(td_dtype_name(dtype), "float", strlen("float")) == 0)
    return (list){tensor->float8_val.data, tensor->float8_val.len, 1};
  return LIST(int_val);
}

static void assert_numbers(const td_view *view, const proto *tensor) {
  static const uint8_t zero[2 * sizeof(double)];
  list values = list_of(tensor, view->dtype);
  if (values.count == 0) values = (list){zero, 1, 0};
  size_t size = td_dtype_size(view->dtype);
  for (size_t i = 0; i < td_min(view->size / size, MOST_COMPARED); i++) {
    const uint8_t *item =
        (const uint8_t *)values.items + td_min(i, values.count - 1) * values.stride;
    const uint8_t *found = (const uint8_t *)view->data + i * size;
    size_t half = view->dtype == TD_COMPLEX32 ? size / 2 : 0; // Each half has an int32 of its own.
    assert_memory_equal(found, item, size - half);
    assert_memory_equal(found + size - half, item + values.stride / 2, half);
  }
}

static void assert_strings(const td_view *view, uint64_t count, const proto *tensor) {
  td_string strings[MOST_COMPARED];
  if (count > MOST_COMPARED) return;
  assert_ok(td_strings_unpack(view, strings, &last_error));
  for (size_t i = 0; i < count; i++) {
    ProtobufCBinaryData listed = {0};
    if (tensor->n_string_val) listed = tensor->string_val[td_min(i, tensor->n_string_val - 1)];
    assert_same_bytes(strings[i].data, strings[i].size, listed.data, listed.len);
  }
}

// As the protobuf specification asks, protobuf-c joins the dimensions of two shape fields.
static void assert_tensor(td_view view, const proto *tensor) {
  assert_int_equal(view.dtype, tensor->dtype);
  size_t rank = tensor->tensor_shape ? tensor->tensor_shape->n_dim : 0;
  assert_int_equal(view.rank, rank);
  uint64_t count = 1;
  for (size_t i = 0; i < rank; i++) {
    assert_int_equal(view.dims[i], tensor->tensor_shape->dim[i]->size);
    count *= (uint64_t)view.dims[i];
  }
  ProtobufCBinaryData content = tensor->tensor_content;
  if (view.dtype != TD_STRING) assert_int_equal(view.size, count * td_dtype_size(view.dtype));
  if (count > 0 && content.len > 0)
    assert_same_bytes(view.data, view.size, content.data, content.len);
  else if (view.dtype == TD_STRING)
    assert_strings(&view, count, tensor);
  else
    assert_numbers(&view, tensor);
}

static bool has_wide_tag(const ProtobufCMessage *any) {
  bool is_wide = false;
  for (unsigned i = 0; i < any->n_unknown_fields; i++)
    is_wide |= any->unknown_fields[i].tag > UINT32_MAX >> 3;
  return is_wide;
}

// TensorFlow drops the bits of a tag beyond 32, and so may know a field that protobuf-c does not.
static bool is_comparable(const message *theirs) {
  bool is_wide = has_wide_tag(&theirs->base);
  for (size_t i = 0; i < theirs->n_tensors; i++) {
    const Tensorflow__TensorShapeProto *shape = theirs->tensors[i]->tensor_shape;
    is_wide |= has_wide_tag(&theirs->tensors[i]->base) || (shape && has_wide_tag(&shape->base));
    for (size_t axis = 0; shape && axis < shape->n_dim; axis++)
      is_wide |= has_wide_tag(&shape->dim[axis]->base);
  }
  return !is_wide;
}

static void assert_op(const td_op *op, const message *theirs) {
  assert_int_equal(op->id, theirs->op_id);
  assert_same_bytes(op->device, strlen(op->device), theirs->device_name.data,
                    theirs->device_name.len);
  assert_int_equal(op->count, theirs->n_tensors);
  for (size_t i = 0; i < op->count; i++) {
    assert_sound(op->tensors[i]);
    assert_tensor(td_tensor_view(op->tensors[i]), theirs->tensors[i]);
  }
}

// protobuf-c lets more pass than TensorFlow does, but what it writes of the fields that it knows is
// well-formed, provided that the texts are.
static void assert_rewrite_is_well_formed(td_decoder *decoder, message *theirs) {
  message plain = *theirs;
  plain.base.n_unknown_fields = 0;
  for (size_t i = 0; i < plain.n_tensors; i++) {
    const Tensorflow__TensorShapeProto *shape = plain.tensors[i]->tensor_shape;
    if (plain.tensors[i]->base.n_unknown_fields || (shape && shape->base.n_unknown_fields)) return;
    for (size_t axis = 0; shape && axis < shape->n_dim; axis++) {
      if (shape->dim[axis]->base.n_unknown_fields || shape->dim[axis]->name.len) return;
    }
  }
  plain.device_name.len = 0;
  uint8_t *bytes = malloc(protobuf_c_message_get_packed_size(&plain.base) + 1);
  td_span rewrite = {bytes, protobuf_c_message_pack(&plain.base, bytes)};
  assert_int_not_equal(decode(decoder, rewrite, NULL, &(td_op){0}), TD_INTERNAL);
  free(bytes);
}

void fuzz(td_span input) {
  td_decoder *whole;
  td_decoder *split;
  assert_ok(td_decoder_create(td_pool_allocator(fuzz_pool()), &whole, &last_error));
  assert_ok(td_decoder_create(td_pool_allocator(fuzz_pool()), &split, &last_error));
  td_op op = {.device = ""};
  td_op split_op = op;
  td_code code = decode(whole, input, NULL, &op);
  bool is_decoded = succeeded(code);
  td_code split_code = decode(split, input, &(uint64_t){input.size}, &split_op);
  if (code != TD_RESOURCE_EXHAUSTED && split_code != TD_RESOURCE_EXHAUSTED)
    assert_int_equal(split_code, code);
  if (succeeded(split_code) && is_decoded) assert_same_ops(&op, &split_op);

  // It refuses groups, and known fields of another wire type, which TensorFlow skips.
  message *theirs = tensorflow__eager__send_tensor_op__unpack(NULL, input.size, input.data);
  if (theirs && is_decoded && is_comparable(theirs)) assert_op(&op, theirs);
  if (theirs && code == TD_INTERNAL) assert_rewrite_is_well_formed(whole, theirs);
  tensorflow__eager__send_tensor_op__free_unpacked(theirs, NULL);
  td_decoder_destroy(whole);
  td_decoder_destroy(split);
}
