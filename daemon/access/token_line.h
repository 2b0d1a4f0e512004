// One line of the tokens file, whose syntax docs/security.md gives.
#ifndef TD_DAEMON_ACCESS_TOKEN_LINE_H
#define TD_DAEMON_ACCESS_TOKEN_LINE_H

#include "service/principal.h"

enum { TD_MAX_GRANTS = 64, TD_MAX_PRINCIPAL_NAME_SIZE = 64 };

// The texts point into the line.
typedef struct td_token_line {
  const char *token; // Either this or `subject` is NULL.
  const char *subject;
  const char *name; // NULL if the line gives none.
  uint64_t quota;
  bool has_options;
  size_t grant_count;
  td_grant grants[TD_MAX_GRANTS];
} td_token_line;

// Takes apart a line from td_read_lines. Fails with TD_INVALID_ARGUMENT. No message quotes any
// part of the line, since any word may be a secret that is out of place.
TD_MUST_USE td_code td_token_line_parse(char *text, td_token_line *out_line, td_error *error);

#endif
