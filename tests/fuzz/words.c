#include "tests/fuzz/words.h"

#include "tests/fuzz/fuzz.h"

// Each has its own allocation, so that AddressSanitizer sees a read past its end.
static void add_word(words *all, td_span word, td_arena *arena) {
  all->items[all->count] = td_arena_copy(arena, word.data, word.size, &last_error);
  assert_non_null(all->items[all->count++]);
}

words split_words(const char *first, td_span text, td_arena *arena) {
  words all = {.items = td_arena_allocate(arena, text.size + 2, sizeof(char *), &last_error)};
  assert_non_null(all.items);
  add_word(&all, td_span_of(first), arena);
  while (text.size > 0) {
    add_word(&all, td_span_take(&text, strnlen((const char *)text.data, text.size)), arena);
    if (text.size > 0) td_span_take(&text, 1);
  }
  all.items[all.count] = NULL;
  return all;
}
