#include "daemon/lines.h"

#include <errno.h>

#include "base/error.h"
#include "base/text.h"

enum { NO_BREAK_SPACE = 0xa0, BYTE_ORDER_MARK = 0xfeff };

static td_code fail_reading(const td_lines *lines, td_error *error) {
  return td_fail(error, TD_INVALID_ARGUMENT, "cannot read %s: %s", td_quote(lines->path).text,
                 strerror(errno));
}

td_code td_lines_open(td_lines *lines, const char *path, td_error *error) {
  *lines = (td_lines){.path = path, .file = fopen(path, "re")};
  return lines->file ? TD_OK : fail_reading(lines, error);
}

void td_lines_close(td_lines *lines) {
  fclose(lines->file);
  explicit_bzero(lines->text, sizeof lines->text);
}

td_code td_lines_blame(const td_lines *lines, td_error *error) {
  return td_wrap(error, TD_INVALID_ARGUMENT, "%s:%u", lines->path, lines->number);
}

static td_code read_line(td_lines *lines, size_t *out_size, td_error *error) {
  lines->number++;
  *out_size = 0;
  int byte;
  while ((byte = getc(lines->file)) != EOF && byte != '\n' && byte != '\r') {
    if (*out_size == TD_MAX_LINE_SIZE) {
      td_error_set(error, "a line may have at most %d bytes", TD_MAX_LINE_SIZE);
      return td_lines_blame(lines, error);
    }
    lines->text[(*out_size)++] = (char)byte;
  }
  if (byte == '\r' && (byte = getc(lines->file)) != '\n') ungetc(byte, lines->file);
  return ferror(lines->file) ? fail_reading(lines, error) : TD_OK;
}

// Rewrites the line in place. Returns false if what comes before its comment is not text.
static bool tidy(char *text, size_t size) {
  size_t kept = 0;
  for (size_t at = 0, length; at < size; at += length) {
    uint32_t character;
    length = td_utf8_decode(text + at, size - at, &character);
    if (length == 0 || (td_is_control(character) && character != '\t')) return false;
    if (character == '#' && (kept == 0 || text[kept - 1] == ' ')) break;
    if (character == ' ' || character == '\t' || character == NO_BREAK_SPACE) {
      if (kept > 0) text[kept++] = ' ';
    } else if (character != BYTE_ORDER_MARK) {
      memmove(text + kept, text + at, length);
      kept += length;
    }
  }
  while (kept > 0 && text[kept - 1] == ' ')
    kept--;
  text[kept] = '\0';
  return true;
}

td_code td_lines_next(td_lines *lines, char **out_line, td_error *error) {
  for (*out_line = NULL; !*out_line && !feof(lines->file);) {
    size_t size;
    TD_TRY(read_line(lines, &size, error));
    if (!tidy(lines->text, size)) {
      td_error_set(error, "this is not plain text in UTF-8");
      return td_lines_blame(lines, error);
    }
    if (*lines->text) *out_line = lines->text;
  }
  return TD_OK;
}
