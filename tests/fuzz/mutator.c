// Most inputs are nested protobuf, where a blind insertion breaks every length around it. So this
// goes down into a field, changes that, and writes the lengths anew. What is not protobuf, and a
// part of what is, gets libFuzzer's own mutations.
#include <stdlib.h>

#include "tests/fuzz/fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

enum { MAX_DEPTH = 16, MAX_GROWTH = 256, BLIND_ONE_IN = 16, OTHER_ONE_IN = 6 };

static const int64_t edges[] = {
    0,       1,       2,         3,  4,  7,         9,         -1,        -2,
    64,      256,     1 << 16,   -3, 5,  INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN,
    1 << 21, 1 << 30, 1LL << 31, 10, 19, 1LL << 32, 1LL << 40, 1LL << 62};

typedef struct choice {
  td_span whole;
  td_field field;
} choice;

// The larger a field, the likelier it is chosen. Returns false if this is no message.
static bool choose(td_span message, uint64_t *seed, choice *out_choice) {
  size_t total = 0;
  while (message.size > 0) {
    choice next = {.whole = message};
    if (td_field_next(&message, 0, &next.field, NULL)) return false;
    next.whole.size -= message.size;
    total += next.whole.size;
    if (random_below(seed, total) < next.whole.size) *out_choice = next;
  }
  return total > 0;
}

static void mutate_blindly(td_span old, td_bytes *out) {
  size_t capacity = old.size + MAX_GROWTH;
  uint8_t *copy = malloc(capacity);
  if (!copy) abort();
  if (old.data) memcpy(copy, old.data, old.size);
  append(out, copy, LLVMFuzzerMutate(copy, old.size, capacity));
  free(copy);
}

static void mutate(td_span old, unsigned depth, uint64_t *seed, td_bytes *out);

// NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it.
static void mutate_field(choice chosen, unsigned depth, uint64_t *seed, td_bytes *out) {
  td_field field = chosen.field;
  if (random_below(seed, OTHER_ONE_IN) == 0) {
    for (uint64_t copies = 2 * random_below(seed, 2); copies > 0; copies--)
      append(out, chosen.whole.data, chosen.whole.size);
  } else if (field.type == TD_WIRE_BYTES) {
    td_bytes inner = {0};
    mutate(field.bytes, depth + 1, seed, &inner);
    append_field(out, field.number, inner.data, inner.size);
    td_bytes_fini(&inner);
  } else if (field.type == TD_WIRE_VARINT && random_below(seed, 2)) {
    append_varint(out, (uint64_t)field.number << 3);
    append_varint(out, (uint64_t)edges[random_below(seed, TD_COUNT_OF(edges))]);
  } else {
    mutate_blindly(chosen.whole, out);
  }
}

// NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it.
static void mutate(td_span old, unsigned depth, uint64_t *seed, td_bytes *out) {
  choice chosen = {0};
  if (depth == MAX_DEPTH || random_below(seed, BLIND_ONE_IN) == 0 || !choose(old, seed, &chosen)) {
    mutate_blindly(old, out);
    return;
  }
  td_span before = td_span_take(&old, (size_t)(chosen.whole.data - old.data));
  td_span_take(&old, chosen.whole.size);
  append(out, before.data, before.size);
  mutate_field(chosen, depth, seed, out);
  append(out, old.data, old.size);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  td_bytes fresh = {0};
  mutate((td_span){data, size}, 0, &(uint64_t){seed}, &fresh);
  bool fits = fresh.size > 0 && fresh.size <= capacity;
  if (fits) memcpy(data, fresh.data, fresh.size);
  size = fits ? fresh.size : LLVMFuzzerMutate(data, size, capacity);
  td_bytes_fini(&fresh);
  return size;
}
