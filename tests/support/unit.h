// cmocka, and the helpers that unit tests share. They run from the top of the repository.
#ifndef TD_TESTS_UNIT_H
#define TD_TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <jansson.h>

#include "base/bytes.h"
#include "base/error.h"
#include "base/numbers.h"
#include "tensord/tensor.h"

// For the tests' calls to fill. The two checks below show it when they fail.
extern td_error last_error;

#define assert_ok(call) check_code(call, TD_OK, "", __FILE__, __LINE__)
#define assert_fails(call, code, cause) check_code(call, code, cause, __FILE__, __LINE__)
void check_code(td_code actual, td_code expected, const char *cause, const char *file, int line);

// Gives the lines of a file in tests/vectors as an array.
json_t *load_vectors(const char *name);
const char *text_of(const json_t *object, const char *key);

// Compares with a vector's "dtype", "shape", and "content_hex" or "strings_hex".
void assert_view_is(const td_view *view, const json_t *expected);

void append(td_bytes *bytes, const void *data, size_t size);
void append_hex(td_bytes *bytes, const char *hex);
void append_varint(td_bytes *bytes, uint64_t value);
// A length-delimited protobuf field.
void append_field(td_bytes *bytes, uint32_t number, const void *data, size_t size);

// A seeded generator. Returns a number below `bound`.
uint64_t random_below(uint64_t *state, uint64_t bound);

// A uint8 vector with `size` copies of `value`.
td_tensor *filled_tensor(td_allocator *allocator, size_t size, uint8_t value);

// Setup and teardown for a test whose state is a pool of POOL_LIMIT, which it must leave empty.
enum { POOL_LIMIT = 64 << 20 };
int pool_setup(void **state);
int pool_teardown(void **state);
#define pool_test(test) cmocka_unit_test_setup_teardown(test, pool_setup, pool_teardown)

// Fails the allocation after `successes` of them, and counts what is outstanding.
typedef struct failing_allocator {
  td_allocator base;
  size_t successes;
  size_t outstanding;
  bool has_failed;
} failing_allocator;

failing_allocator failing_after(size_t successes);

#endif
