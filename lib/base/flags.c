#include "base/flags.h"

#include <getopt.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/units.h"

enum { FIRST_LONG_KEY = 256, HELP_COLUMN = 28 };

// The tables, as getopt_long wants them.
struct syntax {
  const td_flag *flags[TD_MAX_FLAGS];
  struct option options[TD_MAX_FLAGS + 1];
  char letters[2 * TD_MAX_FLAGS + 3];
  int count;
};

static void add_flag(struct syntax *syntax, const td_flag *flag) {
  bool has_value = flag->kind != TD_FLAG_SWITCH;
  int key = flag->letter ? flag->letter : FIRST_LONG_KEY + syntax->count;
  syntax->flags[syntax->count] = flag;
  syntax->options[syntax->count++] = (struct option){flag->name, has_value, NULL, key};
  if (!flag->letter) return;
  char *end = strchr(syntax->letters, '\0');
  end[0] = flag->letter;
  end[1] = has_value ? ':' : '\0';
}

static const td_flag *find_flag(const struct syntax *syntax, int key) {
  for (int i = 0; i < syntax->count; i++) {
    if (syntax->options[i].val == key) return syntax->flags[i];
  }
  return NULL;
}

static td_code set_number(const td_flag *flag, const char *value, uint64_t *field,
                          td_error *error) {
  uint64_t most = flag->most ? flag->most : INT64_MAX;
  if (flag->kind == TD_FLAG_COUNT) return td_parse_count(value, flag->least, most, field, error);
  TD_TRY((flag->kind == TD_FLAG_SIZE ? td_parse_size : td_parse_duration)(value, field, error));
  if (*field >= flag->least && *field <= most) return TD_OK;
  uint64_t bound = *field < flag->least ? flag->least : most;
  td_phrase text = td_format_size(bound);
  if (flag->kind == TD_FLAG_DURATION)
    snprintf(text.text, sizeof text.text, "%g s", (double)bound / 1000);
  return td_fail(error, TD_INVALID_ARGUMENT, "%s is out of range; the %s is %s",
                 td_quote(value).text, *field < flag->least ? "least" : "most", text.text);
}

td_code td_flag_set(const td_flag *flag, const char *value, void *settings, td_error *error) {
  if (flag->check) TD_TRY(flag->check(value, error));
  void *field = (char *)settings + flag->offset;
  td_flag_list *list = field;
  switch (flag->kind) {
  case TD_FLAG_SWITCH:
    *(bool *)field = strcasecmp(value, "true") == 0;
    if (*(bool *)field || strcasecmp(value, "false") == 0) return TD_OK;
    return td_fail(error, TD_INVALID_ARGUMENT, "%s is neither true nor false",
                   td_quote(value).text);
  case TD_FLAG_TEXT:
    *(const char **)field = value;
    return TD_OK;
  case TD_FLAG_LIST:
    if (list->count == TD_MAX_FLAG_REPEATS)
      return td_fail(error, TD_INVALID_ARGUMENT, "given more than %d times", TD_MAX_FLAG_REPEATS);
    list->items[list->count++] = value;
    return TD_OK;
  default:
    return set_number(flag, value, field, error);
  }
}

// The message omits the flag's value, which might be a secret.
static td_code fail_unknown(const char *argument, td_error *error) {
  return td_fail(error, TD_INVALID_ARGUMENT, "unknown flag %s",
                 td_quote_bytes(argument, strcspn(argument, "=")).text);
}

static td_code fail_syntax(const struct syntax *syntax, int key, const char *argument,
                           td_error *error) {
  const td_flag *flag = find_flag(syntax, optopt);
  if (flag)
    return td_fail(error, TD_INVALID_ARGUMENT, "--%s %s value", flag->name,
                   key == ':' ? "needs a" : "takes no");
  char letter[] = {'-', (char)optopt, '\0'};
  return fail_unknown(optopt ? letter : argument, error);
}

// Refuses an abbreviated flag. getopt_long accepts any prefix of a name, and so would take the
// secret in `--token SECRET` for the path of a token file.
static td_code check_spelled_out(const td_flag *flag, char **argv, td_error *error) {
  const char *argument = argv[optind - (optarg && optarg == argv[optind - 1] ? 2 : 1)];
  return strcspn(argument + 2, "=") == strlen(flag->name) ? TD_OK : fail_unknown(argument, error);
}

td_code td_flags_parse(const td_flag *const *tables, td_flag_order order, int argc, char **argv,
                       void *settings, int *out_first_operand, td_error *error) {
  struct syntax syntax = {.letters = "+:"};
  const char *letters = syntax.letters + (order == TD_FLAGS_ANYWHERE);
  for (; *tables; tables++) {
    for (const td_flag *flag = *tables; flag->name && syntax.count < TD_MAX_FLAGS; flag++)
      add_flag(&syntax, flag);
  }
  optind = 0;
  for (int key, long_index = -1;
       (key = getopt_long(argc, argv, letters, syntax.options, &long_index)) != -1;
       long_index = -1) {
    const td_flag *flag = find_flag(&syntax, key);
    if (!flag) return fail_syntax(&syntax, key, argv[optind - 1], error);
    if (long_index >= 0) TD_TRY(check_spelled_out(flag, argv, error));
    td_code code =
        td_flag_set(flag, flag->kind == TD_FLAG_SWITCH ? "true" : optarg, settings, error);
    if (code) return td_wrap(error, code, "--%s", flag->name);
  }
  *out_first_operand = optind;
  return TD_OK;
}

static bool is_same_text(const char *a, const char *b) {
  return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool is_same_list(const td_flag_list *a, const td_flag_list *b) {
  bool is_same = a->count == b->count;
  for (size_t i = 0; is_same && i < a->count; i++)
    is_same = is_same_text(a->items[i], b->items[i]);
  return is_same;
}

bool td_flag_is_same(const td_flag *flag, const void *settings, const void *others) {
  const void *a = (const char *)settings + flag->offset;
  const void *b = (const char *)others + flag->offset;
  if (flag->kind == TD_FLAG_TEXT)
    return is_same_text(*(const char *const *)a, *(const char *const *)b);
  if (flag->kind == TD_FLAG_LIST) return is_same_list(a, b);
  return memcmp(a, b, flag->kind == TD_FLAG_SWITCH ? sizeof(bool) : sizeof(uint64_t)) == 0;
}

void td_flags_print(const td_flag *table, FILE *stream) {
  for (const td_flag *flag = table; flag->name; flag++) {
    int width = flag->letter ? fprintf(stream, "  -%c, ", flag->letter) : fprintf(stream, "      ");
    width += fprintf(stream, "--%s %s", flag->name, flag->value_name ? flag->value_name : "");
    fprintf(stream, "%*s %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", flag->help);
  }
}
