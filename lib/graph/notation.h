// The words and values of a signature, a piece at a time. Each call skips the spaces ahead of it.
#ifndef TD_GRAPH_NOTATION_H
#define TD_GRAPH_NOTATION_H

#include "base/arena.h"
#include "base/span.h"
#include "graph/def.h"

typedef struct td_text_scanner {
  const char *at;
  td_arena *arena;
  td_error *error;
} td_text_scanner;

// Takes `text` if it comes next.
bool td_scan(td_text_scanner *scanner, const char *text);

bool td_scan_is_at_end(td_text_scanner *scanner);

// Letters, digits and underscores; perhaps none.
td_span td_scan_word(td_text_scanner *scanner);

// Fails, saying what should have come next.
TD_MUST_USE td_code td_scan_fail(td_text_scanner *scanner, const char *expected);

TD_MUST_USE td_code td_scan_expect(td_text_scanner *scanner, const char *text);

// In any of the spellings of td_attr_parse. Returns TD_NO_DTYPE for another word.
td_dtype td_dtype_of_word(td_span word);

TD_MUST_USE td_code td_scan_value(td_text_scanner *scanner, td_attr_kind kind,
                                  td_attr_value *out_value);

// A value, or a list of them, of the attribute's type.
TD_MUST_USE td_code td_scan_attr(td_text_scanner *scanner, const td_attr_def *def,
                                 td_attr *out_attr);

#endif
