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

static inline bool td_span_is(td_span span, const char *text) {
  return span.size == strlen(text) && (span.size == 0 || memcmp(span.data, text, span.size) == 0);
}

static inline td_span td_span_take(td_span *span, size_t size) {
  td_span taken = {span->data, size};
  span->data += size;
  span->size -= size;
  return taken;
}

#endif
