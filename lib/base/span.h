// Bytes that belong to someone else.
#ifndef TD_BASE_SPAN_H
#define TD_BASE_SPAN_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct td_span {
  const uint8_t *data;
  size_t size;
} td_span;

static inline td_span td_span_of(const char *text) {
  return (td_span){(const uint8_t *)text, strlen(text)};
}

static inline bool td_span_equals(td_span a, td_span b) {
  return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool td_span_is(td_span span, const char *text) {
  return td_span_equals(span, td_span_of(text));
}

static inline td_span td_span_take(td_span *span, size_t size) {
  td_span taken = {span->data, size};
  span->data += size;
  span->size -= size;
  return taken;
}

// Takes what comes before `separator`, or everything, and drops the separator.
static inline td_span td_span_take_until(td_span *span, char separator) {
  const uint8_t *found = span->size ? memchr(span->data, separator, span->size) : NULL;
  td_span part = td_span_take(span, found ? (size_t)(found - span->data) : span->size);
  if (found) td_span_take(span, 1);
  return part;
}

#endif
