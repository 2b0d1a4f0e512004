#include "daemon/config_file.h"

#include <ini.h>

#include "base/error.h"
#include "base/text.h"
#include "daemon/lines.h"

struct reading {
  td_lines lines;
  const td_flag *table;
  void *settings;
  td_arena *arena;
  unsigned set_on[TD_MAX_FLAGS]; // The line of each flag.
  td_code code;
  td_error *error;
};

static td_code set(struct reading *self, const char *key, const char *value, td_error *error) {
  const td_flag *flag = self->table;
  while (flag->name && strcmp(flag->name, key) != 0)
    flag++;
  if (!flag->name)
    return td_fail(error, TD_INVALID_ARGUMENT, "unknown key %s; the keys are the flags' names",
                   td_quote(key).text);
  unsigned *set_on = &self->set_on[flag - self->table];
  if (*set_on && flag->kind != TD_FLAG_LIST)
    return td_fail(error, TD_INVALID_ARGUMENT, "%s is set on line %u too", key, *set_on);
  *set_on = self->lines.number;

  size_t size = strlen(value);
  size_t quotes = size >= 2 && strchr("\"'", value[0]) && value[size - 1] == value[0];
  if (size == 2 * quotes) return td_fail(error, TD_INVALID_ARGUMENT, "%s needs a value", key);
  const char *kept = td_arena_copy(self->arena, value + quotes, size - 2 * quotes, error);
  if (!kept) return TD_RESOURCE_EXHAUSTED;
  td_code code = td_flag_set(flag, kept, self->settings, error);
  return code ? td_wrap(error, code, "%s", key) : TD_OK;
}

static int on_pair(void *context, const char *section, const char *key, const char *value) {
  (void)section;
  struct reading *self = context;
  if (set(self, key, value, self->error)) self->code = td_lines_blame(&self->lines, self->error);
  return self->code == TD_OK;
}

// Ends the file at the first fault.
static char *next_line(char *buffer, int capacity, void *context) {
  struct reading *self = context;
  char *line = NULL;
  if (self->code == TD_OK) self->code = td_lines_next(&self->lines, &line, self->error);
  if (!line) return NULL;
  if (line[0] != ';' && (line[0] == '[' || !strchr(line, '='))) {
    td_error_set(self->error, "a line must read like: key = value");
    self->code = td_lines_blame(&self->lines, self->error);
    return NULL;
  }
  snprintf(buffer, (size_t)capacity, "%s", line);
  return buffer;
}

td_code td_config_file_read(const char *path, const td_flag *table, void *settings, td_arena *arena,
                            td_error *error) {
  struct reading self = {.table = table, .settings = settings, .arena = arena, .error = error};
  TD_TRY(td_lines_open(&self.lines, path, error));
  ini_max_line = TD_MAX_LINE_SIZE + 3; // inih's 200 would cut a long path in two.
  int status = ini_parse_stream(next_line, &self, on_pair, &self);
  td_lines_close(&self.lines);
  if (self.code || status == 0) return self.code;
  return td_fail(error, TD_INVALID_ARGUMENT, "%s: a line must read like: key = value", path);
}
