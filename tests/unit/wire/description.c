#include "wire/description.h"

#include "tests/support/unit.h"

enum { ROUNDS = 2000, MOST_ENTRIES = 3, LONGEST_TEXT = 20000 };

static uint64_t random_number(uint64_t *seed) {
  *seed = *seed * 6364136223846793005 + 1442695040888963407;
  unsigned bits = (unsigned)(*seed >> 33) % 80;
  return bits < 64 ? *seed >> bits : 0;
}

static ProtobufCBinaryData random_text(uint64_t *seed) {
  static uint8_t text[LONGEST_TEXT + 8];
  size_t size = random_number(seed) % (random_number(seed) % 4 ? 140 : LONGEST_TEXT);
  text[size] = (uint8_t)*seed;
  return (ProtobufCBinaryData){size, text + *seed % 8};
}

// It goes by the descriptor, so a field that is added to tensord.proto gets a value too.
static void fill_single_fields(ProtobufCMessage *message, uint64_t *seed) {
  const ProtobufCMessageDescriptor *descriptor = message->descriptor;
  for (size_t i = 0; i < descriptor->n_fields; i++) {
    const ProtobufCFieldDescriptor *field = &descriptor->fields[i];
    void *value = (char *)message + field->offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) continue;
    if (field->type == PROTOBUF_C_TYPE_BYTES)
      *(ProtobufCBinaryData *)value = random_text(seed);
    else if (field->type == PROTOBUF_C_TYPE_UINT64)
      *(uint64_t *)value = random_number(seed);
    else
      *(int32_t *)value = (int32_t)random_number(seed);
  }
}

static void compare(const Tensord__V1__Reply *reply) {
  td_outbox ours = {0};
  td_outbox theirs = {0};
  assert_ok(td_outbox_add_description(&ours, reply, &last_error));
  assert_ok(td_outbox_add_message(&theirs, &reply->base, &last_error));
  assert_true(ours.bytes.size <= ours.bytes.capacity);
  assert_int_equal(ours.bytes.size, theirs.bytes.size);
  assert_memory_equal(ours.bytes.data, theirs.bytes.data, theirs.bytes.size);
  td_outbox_fini(&ours);
  td_outbox_fini(&theirs);
}

static void test_a_description_is_what_protobuf_c_would_write(void **state) {
  (void)state;
  for (uint64_t round = 0, seed = 1; round < ROUNDS; round++) {
    int64_t dims[40];
    for (size_t i = 0; i < TD_COUNT_OF(dims); i++)
      dims[i] = (int64_t)random_number(&seed);
    Tensord__V1__TensorInfo tensors[MOST_ENTRIES], *tensor_pointers[MOST_ENTRIES];
    Tensord__V1__MetadataEntry entries[MOST_ENTRIES], *entry_pointers[MOST_ENTRIES];
    for (size_t i = 0; i < MOST_ENTRIES; i++) {
      tensord__v1__tensor_info__init(tensor_pointers[i] = &tensors[i]);
      fill_single_fields(&tensors[i].base, &seed);
      tensors[i].shape = dims;
      tensors[i].n_shape = random_number(&seed) % TD_COUNT_OF(dims);
      tensord__v1__metadata_entry__init(entry_pointers[i] = &entries[i]);
      fill_single_fields(&entries[i].base, &seed);
    }
    Tensord__V1__BundleInfo bundle = TENSORD__V1__BUNDLE_INFO__INIT;
    fill_single_fields(&bundle.base, &seed);
    bundle.is_removed = bundle.has_expired = bundle.is_new = false; // Only a watch sets these.
    bundle.position = 0;
    bundle.tensors = tensor_pointers;
    bundle.n_tensors = round % (MOST_ENTRIES + 1);
    bundle.metadata = entry_pointers;
    bundle.n_metadata = round / 7 % (MOST_ENTRIES + 1);
    Tensord__V1__Reply reply = TENSORD__V1__REPLY__INIT;
    reply.bundle = &bundle;
    reply.continued = round % 3 == 0;
    compare(&reply);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_a_description_is_what_protobuf_c_would_write),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
