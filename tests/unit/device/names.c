#include <string.h>

#include "tensord/store.h"
#include "tests/support/unit.h"

static void test_names_resolve_as_tf_device_does(void **state) {
  td_store_options options = {.struct_size = sizeof options, .pool = *state, .cpu_devices = 2};
  td_store *store;
  assert_ok(td_store_create(&options, &store, &last_error));
  json_t *vectors = load_vectors("device_names.jsonl");
  assert_int_equal(json_array_size(vectors), 67);
  for (size_t i = 0; i < json_array_size(vectors); i++) {
    const json_t *vector = json_array_get(vectors, i);
    const char *name = text_of(vector, "device_name");
    const char *expected = text_of(vector, "tf_device_resolves_to");
    // The decoder refuses a name with a NUL, and TensorFlow's wrapping of indexes is a fault.
    if (strlen(name) < json_string_length(json_object_get(vector, "device_name"))) continue;
    if (strstr(name, "4294967297")) expected = NULL;

    td_device *device;
    td_code code = td_store_find_device(store, name, &device, &last_error);
    if ((code == TD_OK) != (expected != NULL)) fail_msg("\"%s\": %s", name, td_code_name(code));
    if (code == TD_OK)
      assert_string_equal(td_device_name(device), expected);
    else
      assert_fails(code, TD_INVALID_ARGUMENT, "/job:worker/replica:0/task:0 has CPU:0, CPU:1");
  }
  json_decref(vectors);
  td_store_destroy(store);
}

static void test_a_job_name_must_be_one_that_tensorflow_can_parse(void **state) {
  static const char *const jobs[] = {"my-job", "2nd", "", "a/b"};
  for (size_t i = 0; i < TD_COUNT_OF(jobs); i++) {
    td_store_options options = {.struct_size = sizeof options, .pool = *state, .job = jobs[i]};
    assert_fails(td_store_create(&options, &(td_store *){NULL}, &last_error), TD_INVALID_ARGUMENT,
                 "job name");
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      pool_test(test_names_resolve_as_tf_device_does),
      pool_test(test_a_job_name_must_be_one_that_tensorflow_can_parse),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
