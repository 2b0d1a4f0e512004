// Reading a small text file that a person wrote, a line at a time.
#ifndef TD_DAEMON_LINES_H
#define TD_DAEMON_LINES_H

#include <stdio.h>

#include "tensord/status.h"

enum { TD_MAX_LINE_SIZE = 4096 };

typedef struct td_lines {
  const char *path;
  FILE *file;
  unsigned number; // Of the last line given.
  char text[TD_MAX_LINE_SIZE + 1];
} td_lines;

// Every failure is TD_INVALID_ARGUMENT, and no message quotes the file's text.
TD_MUST_USE td_code td_lines_open(td_lines *lines, const char *path, td_error *error);
void td_lines_close(td_lines *lines);

// Gives the next line that says anything, or NULL at the end. It has no byte-order mark, no line
// end of any system's, no spaces at its ends, and no comment: a # at the start or after a space.
TD_MUST_USE td_code td_lines_next(td_lines *lines, char **out_line, td_error *error);

// Puts the file's name and the line's number ahead of the message.
td_code td_lines_blame(const td_lines *lines, td_error *error);

#endif
