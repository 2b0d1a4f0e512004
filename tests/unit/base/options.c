#include "base/options.h"

#include "tests/support/unit.h"

struct older {
  size_t struct_size;
  uint64_t first;
};

struct newer {
  size_t struct_size;
  uint64_t first;
  uint64_t second;
};

static void test_an_older_caller_gets_defaults(void **state) {
  (void)state;
  struct newer ours = {.second = 9};
  assert_ok(td_options_copy(&(struct older){sizeof(struct older), 7}, &ours, sizeof ours, NULL));
  assert_int_equal(ours.first, 7);
  assert_int_equal(ours.second, 0);
}

static void test_a_newer_caller_is_refused_only_if_it_uses_what_is_new(void **state) {
  (void)state;
  struct newer given = {sizeof given, 7, 0};
  struct older ours;
  assert_ok(td_options_copy(&given, &ours, sizeof ours, NULL));
  given.second = 1;
  assert_fails(td_options_copy(&given, &ours, sizeof ours, &last_error), TD_UNIMPLEMENTED, "newer");
  given.struct_size = 0;
  assert_fails(td_options_copy(&given, &ours, sizeof ours, &last_error), TD_INVALID_ARGUMENT,
               "struct_size");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_an_older_caller_gets_defaults),
      cmocka_unit_test(test_a_newer_caller_is_refused_only_if_it_uses_what_is_new),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
