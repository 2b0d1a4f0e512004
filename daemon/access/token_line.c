#include "daemon/access/token_line.h"

#include <ctype.h>

#include "base/error.h"
#include "base/limits.h"
#include "base/numbers.h"
#include "base/units.h"
#include "tensor/names.h"

#define SUBJECT "subject="

struct parser {
  td_token_line *line;
  td_access access; // As the line's first word gives it.
  char *rest;
  bool is_quoted; // Whether the last value was.
  td_error *error;
};

static td_code refuse(const struct parser *self, const char *cause) {
  return td_fail(self->error, TD_INVALID_ARGUMENT, "%s", cause);
}

static char *take_word(struct parser *self) {
  char *word = self->rest;
  self->rest += strcspn(word, " ");
  if (*self->rest) *self->rest++ = '\0';
  self->rest += strspn(self->rest, " ");
  return word;
}

static bool take_key(struct parser *self, const char *key) {
  bool is_next = td_starts_with(self->rest, key);
  if (is_next) self->rest += strlen(key);
  return is_next;
}

static td_code take_value(struct parser *self, char **out_value) {
  self->is_quoted = take_key(self, "\"");
  if (self->is_quoted) {
    *out_value = strsep(&self->rest, "\"");
    if (!self->rest || *take_word(self))
      return refuse(self, "a value that starts with a double quote must end with one");
  } else {
    *out_value = take_word(self);
  }
  return **out_value ? TD_OK : refuse(self, "a value must not be empty");
}

// The options

static td_code set_name(struct parser *self, const char *value) {
  size_t size = 0;
  while (isalnum((unsigned char)value[size]) || (value[size] && strchr("._-@", value[size])))
    size++;
  if (value[size] || size > TD_MAX_PRINCIPAL_NAME_SIZE)
    return td_fail(self->error, TD_INVALID_ARGUMENT,
                   "a name has at most %d ASCII letters, digits and characters of ._-@",
                   TD_MAX_PRINCIPAL_NAME_SIZE);
  if (self->line->name) return refuse(self, "name= is given twice");
  self->line->name = value;
  return TD_OK;
}

static td_code set_quota(struct parser *self, const char *value) {
  if (self->line->quota) return refuse(self, "quota= is given twice");
  if (td_parse_size(value, &self->line->quota, NULL) == TD_OK && self->line->quota) return TD_OK;
  return refuse(self, "a quota is a size above 0, such as 512M or 4G");
}

// A list or a pattern would otherwise pass for a prefix that no name has.
static td_code add_grant(struct parser *self, const char *prefix, td_access access) {
  td_token_line *line = self->line;
  if (!self->is_quoted && strcmp(prefix, "*") == 0)
    prefix = "";
  else if (!self->is_quoted && strpbrk(prefix, "*,'"))
    return refuse(self, "a prefix is no pattern or list: write prefix=a/ prefix=b/, and put one "
                        "that has a space or any of *,' in double quotes");
  else if (td_check_bundle_name(prefix, NULL))
    return refuse(self, "no bundle's name can start with this prefix");
  if (line->grant_count == TD_MAX_GRANTS)
    return td_fail(self->error, TD_INVALID_ARGUMENT, "a line may have at most %d prefixes",
                   TD_MAX_GRANTS);
  line->grants[line->grant_count++] = (td_grant){prefix, access};
  return TD_OK;
}

static td_code add_prefix(struct parser *self, const char *value) {
  return add_grant(self, value, self->access);
}

static td_code add_read_prefix(struct parser *self, const char *value) {
  return add_grant(self, value, TD_TO_READ);
}

static const struct option {
  const char *key;
  td_code (*apply)(struct parser *self, const char *value);
} options[] = {{"name=", set_name},
               {"prefix=", add_prefix},
               {"read-prefix=", add_read_prefix},
               {"quota=", set_quota}};

static const struct option *take_option(struct parser *self) {
  for (size_t i = 0; i < TD_COUNT_OF(options); i++) {
    if (take_key(self, options[i].key)) return &options[i];
  }
  return NULL;
}

// The line

static td_code refuse_shape(const struct parser *self) {
  return refuse(self, "a line must be read-only or read-write, then one token or subject=, and "
                      "then any of name=, prefix=, read-prefix= and quota=");
}

// An option where the token was forgotten must not become a token that anyone can guess.
static td_code read_token(struct parser *self) {
  if (!*self->rest || take_option(self)) return refuse_shape(self);
  const char *token = self->line->token = take_word(self);
  size_t size = 0;
  while (isgraph((unsigned char)token[size]))
    size++;
  if (!token[size] && size >= TD_LEAST_TOKEN_SIZE && size <= TD_MAX_TOKEN_SIZE) return TD_OK;
  return td_fail(self->error, TD_INVALID_ARGUMENT,
                 "a token has %d to %d visible ASCII characters; make one with "
                 "`openssl rand -hex 32`",
                 TD_LEAST_TOKEN_SIZE, TD_MAX_TOKEN_SIZE);
}

static td_code read_subject(struct parser *self) {
  char *subject;
  TD_TRY(take_value(self, &subject));
  self->line->subject = subject;
  if (strchr(subject, '=') && *subject != '/' && !strstr(subject, " = ")) return TD_OK;
  return refuse(self, "write a subject as `openssl x509 -noout -subject -nameopt RFC2253` does, "
                      "such as subject=CN=worker,O=Example");
}

td_code td_token_line_parse(char *text, td_token_line *out_line, td_error *error) {
  *out_line = (td_token_line){0};
  struct parser self = {.line = out_line, .rest = text, .error = error};
  const char *kind = take_word(&self);
  self.access = strcmp(kind, "read-write") == 0 ? TD_TO_WRITE : TD_TO_READ;
  if (self.access == TD_TO_READ && strcmp(kind, "read-only") != 0) return refuse_shape(&self);
  TD_TRY(take_key(&self, SUBJECT) ? read_subject(&self) : read_token(&self));
  out_line->has_options = *self.rest;
  while (*self.rest) {
    const struct option *option = take_option(&self);
    char *value;
    if (!option) return refuse_shape(&self);
    TD_TRY(take_value(&self, &value));
    TD_TRY(option->apply(&self, value));
  }
  if (out_line->grant_count == 0)
    out_line->grants[out_line->grant_count++] = (td_grant){"", self.access};
  return TD_OK;
}
