// UTF-8, and making other people's text safe to show.
#ifndef TD_BASE_TEXT_H
#define TD_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/span.h"

// Returns the size of the character at `text`, or 0 if the bytes there are not a valid character.
size_t td_utf8_decode(const char *text, size_t size, uint32_t *out_character);

// Writes at most 4 bytes and returns their count, or 0 if `character` is no Unicode scalar value.
size_t td_utf8_encode(uint32_t character, char *out_text);

// Returns the size of the longest prefix that is valid UTF-8.
size_t td_utf8_span(const char *text, size_t size);

static inline bool td_is_utf8(const char *text, size_t size) {
  return td_utf8_span(text, size) == size;
}

// Returns whether every byte is from 1 to 127.
bool td_is_plain_ascii(td_span text);

static inline bool td_is_control(uint32_t character) {
  return character < 0x20 || (character >= 0x7f && character < 0xa0);
}

// Copies as much of `text` as fits, with a terminator. Bytes that are not UTF-8, or that could
// control a terminal, become \xNN. Returns the number of bytes of `text` that were copied.
size_t td_escape(const char *text, size_t size, char *out_text, size_t capacity);

// A short text that is returned by value, so that a call can be one of printf's arguments:
// `td_quote(name).text`.
typedef struct td_phrase {
  char text[256];
} td_phrase;

// Escapes, shortens and quotes.
td_phrase td_quote(const char *text);
td_phrase td_quote_bytes(const char *text, size_t size);

static inline td_phrase td_quote_span(td_span text) {
  return td_quote_bytes((const char *)text.data, text.size);
}

static inline bool td_starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

// Returns the length of the longest prefix that the two texts share.
static inline size_t td_common_length(const char *a, const char *b) {
  size_t length = 0;
  while (a[length] && a[length] == b[length])
    length++;
  return length;
}

static inline bool td_ends_with(const char *text, const char *suffix) {
  size_t length = strlen(text);
  return length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0;
}

// For qsort, on an array of strings.
static inline int td_compare_strings(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static inline bool td_is_empty(const char *text) {
  return !text || !*text;
}

#endif
