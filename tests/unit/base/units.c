#include "base/units.h"

#include "tests/support/unit.h"

static uint64_t parsed(td_code (*parse)(const char *, uint64_t *, td_error *), const char *text) {
  uint64_t value = 0;
  assert_ok(parse(text, &value, &last_error));
  return value;
}

static void test_sizes(void **state) {
  (void)state;
  assert_int_equal(parsed(td_parse_size, "4096"), 4096);
  assert_int_equal(parsed(td_parse_size, "512M"), 536870912);
  assert_int_equal(parsed(td_parse_size, "1.5 gib"), 1610612736);
  static const char *const bad[] = {"", "M", "-1", "1.", "4X", "1e3", "9999999999T", "1,5G"};
  for (size_t i = 0; i < TD_COUNT_OF(bad); i++)
    assert_fails(td_parse_size(bad[i], &(uint64_t){0}, &last_error), TD_INVALID_ARGUMENT, "512M");
}

static void test_durations(void **state) {
  (void)state;
  assert_int_equal(parsed(td_parse_duration, "250ms"), 250);
  assert_int_equal(parsed(td_parse_duration, "1.5"), 1500);
  assert_int_equal(parsed(td_parse_duration, "10m"), 600000);
  assert_int_equal(parsed(td_parse_duration, "0.0001s"), 1);
}

static void test_counts_do_not_wrap(void **state) {
  (void)state;
  assert_fails(td_parse_count("18446744073709551617", 0, 9, &(uint64_t){0}, &last_error),
               TD_INVALID_ARGUMENT, "from 0 to 9");
}

static void test_formatting(void **state) {
  (void)state;
  assert_string_equal(td_format_size(1023).text, "1023 B");
  assert_string_equal(td_format_size(1536).text, "1.5 KiB");
  assert_string_equal(td_format_size(TD_MIB - 1).text, "1.0 MiB");
  assert_string_equal(td_format_size(UINT64_MAX).text, "16.0 EiB");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_sizes),
      cmocka_unit_test(test_durations),
      cmocka_unit_test(test_counts_do_not_wrap),
      cmocka_unit_test(test_formatting),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
