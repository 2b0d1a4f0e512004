#include "daemon/tokens.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <sys/stat.h>

#include "base/limits.h"
#include "base/text.h"
#include "daemon/lines.h"

enum { MAX_TOKENS = 10000 };

td_pass td_make_pass(td_span token) {
  td_pass pass = {0};
  pass.has_token = token.size > 0 && SHA256(token.data, token.size, pass.digest);
  return pass;
}

td_rights td_tokens_rights(const td_tokens *tokens, const td_pass *pass) {
  const td_pass *known = (const td_pass *)tokens->passes.data;
  unsigned rights = TD_NO_RIGHTS;
  for (size_t i = 0; i < tokens->passes.size / sizeof *known; i++) {
    unsigned is_same = CRYPTO_memcmp(known[i].digest, pass->digest, TD_DIGEST_SIZE) == 0;
    rights |= known[i].rights & -is_same;
  }
  return pass->has_token ? (td_rights)rights : TD_NO_RIGHTS;
}

// No message may quote any part of the line.
static td_code add(void *context, char *line, unsigned number, td_error *error) {
  (void)number;
  td_tokens *tokens = context;
  char *rest;
  const char *kind = strtok_r(line, " ", &rest);
  const char *token = strtok_r(NULL, " ", &rest);
  bool may_write = strcmp(kind, "read-write") == 0;
  if (!token || strtok_r(NULL, " ", &rest) || (!may_write && strcmp(kind, "read-only") != 0))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "a line must be read-only or read-write, and then one token");
  size_t size = 0;
  while (isgraph((unsigned char)token[size]))
    size++;
  if (token[size] || size < TD_LEAST_TOKEN_SIZE || size > TD_MAX_TOKEN_SIZE)
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "a token has %d to %d visible ASCII characters; make one with "
                   "`openssl rand -hex 32`",
                   TD_LEAST_TOKEN_SIZE, TD_MAX_TOKEN_SIZE);
  if (tokens->passes.size == MAX_TOKENS * sizeof(td_pass))
    return td_fail(error, TD_INVALID_ARGUMENT, "there may be at most %d tokens", MAX_TOKENS);

  td_pass pass = td_make_pass(td_span_of(token));
  if (!pass.has_token) return td_fail(error, TD_INTERNAL, "cannot compute SHA-256");
  if (tokens->passes.size &&
      memmem(tokens->passes.data, tokens->passes.size, pass.digest, TD_DIGEST_SIZE))
    return td_fail(error, TD_INVALID_ARGUMENT, "an earlier line has the same token");
  pass.rights = may_write ? TD_READ_WRITE : TD_READ_ONLY;
  return td_bytes_append(&tokens->passes, &pass, sizeof pass, error);
}

td_code td_tokens_load(td_tokens *tokens, const char *path, td_logger *logger, td_error *error) {
  TD_TRY(td_read_lines(path, add, tokens, error));
  struct stat status;
  if (stat(path, &status) == 0 && status.st_mode & S_IROTH)
    td_log(logger, TD_LOG_WARNING, "every user can read the tokens in %s; run chmod o-r on it",
           td_quote(path).text);
  if (tokens->passes.size == 0)
    td_log(logger, TD_LOG_WARNING, "%s has no tokens", td_quote(path).text);
  return TD_OK;
}

void td_tokens_fini(td_tokens *tokens) {
  td_bytes_fini(&tokens->passes);
}
