// Reading a small text file that a person wrote, a line at a time.
#ifndef TD_DAEMON_LINES_H
#define TD_DAEMON_LINES_H

#include "tensord/status.h"

// Gets a line that says anything. It has no byte-order mark, no line end of any system's, no spaces
// at its ends, and no comment: a # or ; at the start, or after a space.
typedef td_code td_line_visitor(void *context, char *line, unsigned number, td_error *error);

// Every failure is TD_INVALID_ARGUMENT, and names the file and the line. None of ours quotes it.
TD_MUST_USE td_code td_read_lines(const char *path, td_line_visitor *visit, void *context,
                                  td_error *error);

#endif
