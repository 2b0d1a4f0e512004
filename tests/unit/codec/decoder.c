#include "codec/decoder.h"

#include <string.h>

#include "tests/support/unit.h"

// Hex for the heads of some tensors.
#define UINT8_OF_2 "0804120412020802"
#define FLOAT_FILL_4_TIB                                                                           \
  "0801120912070880808080802"                                                                      \
  "02a040000803f"

static td_bytes op_with(const char *tensor_hex, size_t copies) {
  td_bytes tensor = {0};
  td_bytes op = {0};
  append_hex(&tensor, tensor_hex);
  append_hex(&op, "0807");
  for (size_t i = 0; i < copies; i++)
    append_field(&op, 2, tensor.data, tensor.size);
  append_field(&op, 3, "CPU:1", 5);
  td_bytes_fini(&tensor);
  return op;
}

// Feeds `first` bytes, and then the rest `step` at a time, through the window where there is one.
static td_code decode(td_decoder *decoder, const td_bytes *op, size_t first, size_t step,
                      td_op *out_op) {
  td_decoder_begin(decoder, op->size);
  for (size_t done = 0, size = first; done < op->size; done += size, size = step) {
    size_t room;
    void *window = td_decoder_window(decoder, &room);
    size = td_min(td_min(size, op->size - done), window ? room : SIZE_MAX);
    TD_TRY(td_decoder_feed(decoder,
                           window ? memcpy(window, op->data + done, size) : op->data + done, size,
                           &last_error));
  }
  return td_decoder_finish(decoder, out_op, &last_error);
}

static td_decoder *create_decoder(td_allocator *allocator) {
  td_decoder *decoder = NULL;
  assert_ok(td_decoder_create(allocator, &decoder, &last_error));
  return decoder;
}

static void assert_refused(void *pool, td_bytes op, td_code code, const char *cause) {
  td_decoder *decoder = create_decoder(td_pool_allocator(pool));
  assert_fails(decode(decoder, &op, op.size, 0, &(td_op){0}), code, cause);
  assert_fails(decode(decoder, &op, 1, op.size / 1000 + 1, &(td_op){0}), code, cause);
  td_decoder_destroy(decoder);
  td_bytes_fini(&op);
}

static void assert_answer(const json_t *vector, td_code code, td_tensor *const *tensor) {
  const char *stage = text_of(vector, "stage");
  td_code expected = !stage                       ? TD_OK
                     : strcmp(stage, "wire") == 0 ? TD_INTERNAL
                                                  : TD_INVALID_ARGUMENT;
  if (code != expected) fail_msg("%s: %s", text_of(vector, "name"), last_error.message);
  if (code != TD_OK) return;
  td_view view = td_tensor_view(*tensor);
  assert_view_is(&view, vector);
  assert_int_equal((uintptr_t)view.data % 64, 0);
}

static void test_vectors_give_tensorflows_answer_however_they_are_split(void **state) {
  json_t *vectors = load_vectors("tensor_proto.jsonl");
  assert_true(json_array_size(vectors) > 100);
  td_decoder *decoder = create_decoder(td_pool_allocator(*state));
  for (size_t i = 0; i < json_array_size(vectors); i++) {
    const json_t *vector = json_array_get(vectors, i);
    td_bytes op = op_with(text_of(vector, "proto_hex"), 1);
    const size_t steps[] = {1, 3, op.size};
    for (size_t first = 1; first <= op.size; first++) {
      for (size_t s = 0; s < TD_COUNT_OF(steps); s++) {
        td_op decoded = {0};
        td_code code = decode(decoder, &op, first, steps[s], &decoded);
        assert_answer(vector, code, decoded.tensors);
        if (code != TD_OK) continue;
        assert_int_equal(decoded.id, 7);
        assert_string_equal(decoded.device, "CPU:1");
      }
    }
    td_bytes_fini(&op);
  }
  td_decoder_destroy(decoder);
  json_decref(vectors);
}

// TensorFlow wrote the vectors named content/..., so encoding must give their very bytes.
static void test_whole_tensor_protos_decode_and_encode(void **state) {
  (void)state;
  json_t *vectors = load_vectors("tensor_proto.jsonl");
  for (size_t i = 0; i < json_array_size(vectors); i++) {
    const json_t *vector = json_array_get(vectors, i);
    td_bytes proto = {0};
    append_hex(&proto, text_of(vector, "proto_hex"));
    td_tensor *tensor = NULL;
    assert_answer(vector, td_tensor_decode(NULL, proto.data, proto.size, &tensor, &last_error),
                  &tensor);
    if (strncmp(text_of(vector, "name"), "content/", 8) == 0) {
      td_view view = td_tensor_view(tensor);
      uint8_t head[64];
      assert_int_equal(td_tensor_encode_head(&view, head, sizeof head), proto.size - view.size);
      assert_memory_equal(head, proto.data, proto.size - view.size);
    }
    td_tensor_release(tensor);
    td_bytes_fini(&proto);
  }
  json_decref(vectors);
}

static void test_damaged_ops_give_one_answer_however_they_are_split(void **state) {
  json_t *vectors = load_vectors("tensor_proto.jsonl");
  td_decoder *whole = create_decoder(td_pool_allocator(*state));
  td_decoder *split = create_decoder(td_pool_allocator(*state));
  uint64_t seed = 1;
  for (size_t round = 0; round < 20000; round++) {
    td_bytes op =
        op_with(text_of(json_array_get(vectors, round % json_array_size(vectors)), "proto_hex"), 2);
    op.data[random_below(&seed, op.size)] = (uint8_t)random_below(&seed, 256);
    td_op a = {0};
    td_op b = {0};
    td_code code = decode(whole, &op, op.size, 0, &a);
    td_code split_code = decode(split, &op, 1, 1 + random_below(&seed, 9), &b);
    if (code != TD_RESOURCE_EXHAUSTED && split_code != TD_RESOURCE_EXHAUSTED)
      assert_int_equal(split_code, code);
    for (size_t i = 0; !code && !split_code && i < a.count; i++) {
      td_view view = td_tensor_view(a.tensors[i]);
      assert_int_equal(td_tensor_view(b.tensors[i]).size, view.size);
      if (view.size)
        assert_int_equal(memcmp(td_tensor_view(b.tensors[i]).data, view.data, view.size), 0);
    }
    td_bytes_fini(&op);
  }
  td_decoder_destroy(whole);
  td_decoder_destroy(split);
  json_decref(vectors);
}

static void test_each_allocation_may_fail(void **state) {
  (void)state;
  td_bytes op = op_with(UINT8_OF_2 "22020102", 40);
  append_hex(&op, "120a" UINT8_OF_2 "3809");
  bool has_failed = true;
  for (size_t successes = 0; has_failed; successes++) {
    failing_allocator allocator = failing_after(successes);
    td_decoder *decoder = NULL;
    td_code code = td_decoder_create(&allocator.base, &decoder, &last_error);
    if (code == TD_OK) code = decode(decoder, &op, 20, 7, &(td_op){0});
    td_decoder_destroy(decoder);
    has_failed = allocator.has_failed;
    assert_fails(code, has_failed ? TD_RESOURCE_EXHAUSTED : TD_OK, "injected");
    assert_int_equal(allocator.outstanding, 0);
  }
  td_bytes_fini(&op);
}

static void test_a_huge_fill_is_refused_before_it_is_allocated(void **state) {
  assert_refused(*state, op_with(FLOAT_FILL_4_TIB, 1), TD_RESOURCE_EXHAUSTED, "4.0 TiB");
}

static void test_a_large_fill_pauses_the_decoder(void **state) {
  td_bytes op = op_with("0804120712050880808004"
                        "3809",
                        1); // 8 Mi copies of 9.
  td_decoder *decoder = create_decoder(td_pool_allocator(*state));
  td_decoder_begin(decoder, op.size);
  td_span input = {op.data, op.size};
  assert_ok(td_decoder_consume(decoder, &input, &last_error));
  assert_true(td_decoder_is_paused(decoder));
  assert_true(td_pool_used(*state) < TD_MIB);

  assert_ok(td_decoder_resume(decoder, &last_error));
  assert_ok(td_decoder_consume(decoder, &input, &last_error));
  td_op decoded;
  assert_ok(td_decoder_finish(decoder, &decoded, &last_error));
  td_tensor *expected = filled_tensor(NULL, 8 * TD_MIB, 9);
  assert_int_equal(
      memcmp(td_tensor_view(decoded.tensors[0]).data, td_tensor_view(expected).data, 8 * TD_MIB),
      0);
  td_tensor_release(expected);
  td_decoder_destroy(decoder);
  td_bytes_fini(&op);
}

static void test_malformed_protobuf_outranks_an_earlier_bad_tensor(void **state) {
  td_bytes op = op_with(UINT8_OF_2 "220101", 1);
  append_hex(&op, "120100");
  assert_refused(*state, op, TD_INTERNAL, "number 0");
}

static void test_nesting_has_a_limit(void **state) {
  td_bytes groups = {0};
  for (size_t i = 0; i < 101; i++)
    append_hex(&groups, "9303");
  assert_refused(*state, groups, TD_INTERNAL, "nesting");

  // A variant holds tensors, which hold variants.
  td_bytes inner = {0};
  for (uint32_t depth = 0; depth <= 102; depth++) {
    td_bytes outer = {0};
    append_field(&outer, depth == 102 ? 2 : depth % 2 ? 15 : 3, inner.data, inner.size);
    td_bytes_fini(&inner);
    inner = outer;
  }
  assert_refused(*state, inner, TD_INTERNAL, "nesting");
}

static void test_a_length_may_pass_32_bits(void **state) {
  td_bytes head = {0};
  append_hex(&head, "12"
                    "878080808020"
                    "22"
                    "808080808020"); // Content of 2^40 bytes.
  td_decoder *decoder = create_decoder(td_pool_allocator(*state));
  td_decoder_begin(decoder, head.size + (UINT64_C(1) << 40));
  assert_fails(td_decoder_feed(decoder, head.data, head.size, &last_error), TD_RESOURCE_EXHAUSTED,
               "1.0 TiB");
  td_decoder_destroy(decoder);
  td_bytes_fini(&head);
}

static void test_misuse_is_an_error(void **state) {
  (void)state;
  td_decoder *decoder = create_decoder(NULL);
  assert_fails(td_decoder_feed(decoder, "x", 1, &last_error), TD_FAILED_PRECONDITION, "begun");
  td_decoder_begin(decoder, 2);
  assert_fails(td_decoder_feed(decoder, "\x08\1\x08", 3, &last_error), TD_OUT_OF_RANGE, "after");
  td_decoder_begin(decoder, 2);
  assert_fails(td_decoder_finish(decoder, &(td_op){0}, &last_error), TD_INTERNAL, "truncated");
  td_decoder_destroy(decoder);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      pool_test(test_vectors_give_tensorflows_answer_however_they_are_split),
      cmocka_unit_test(test_whole_tensor_protos_decode_and_encode),
      pool_test(test_damaged_ops_give_one_answer_however_they_are_split),
      cmocka_unit_test(test_each_allocation_may_fail),
      pool_test(test_a_huge_fill_is_refused_before_it_is_allocated),
      pool_test(test_a_large_fill_pauses_the_decoder),
      pool_test(test_malformed_protobuf_outranks_an_earlier_bad_tensor),
      pool_test(test_nesting_has_a_limit),
      pool_test(test_a_length_may_pass_32_bits),
      cmocka_unit_test(test_misuse_is_an_error),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
