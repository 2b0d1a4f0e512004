#include "daemon/access/tokens.h"

#include <openssl/sha.h>
#include <search.h>
#include <stdio.h>

#include "base/hash.h"
#include "base/memory/allocator.h"
#include "base/text.h"
#include "daemon/access/secret.h"
#include "daemon/access/token_line.h"
#include "daemon/config/lines.h"

enum { MAX_LINES = 10000 };

// The first line that gives a name is kept under that too, so that later ones can be compared.
enum kind { TOKEN, SUBJECT, NAME };

struct key {
  uint8_t kind;
  uint8_t digest[TD_DIGEST_SIZE];
};

struct item {
  struct key key;
  td_token token;
};

static int compare_keys(const void *a, const void *b) {
  return memcmp(a, b, sizeof(struct key));
}

static void destroy_item(void *item) {
  td_principal_release(((struct item *)item)->token.principal);
  td_deallocate(NULL, item, sizeof(struct item));
}

static td_code make_key(enum kind kind, td_span text, struct key *out_key, td_error *error) {
  out_key->kind = (uint8_t)kind;
  if (SHA256(text.data, text.size, out_key->digest)) return TD_OK;
  return td_fail(error, TD_INTERNAL, "cannot compute SHA-256");
}

static const td_token *find(const td_tokens *tokens, const struct key *key) {
  struct item *const *found = tfind(key, &tokens->items, compare_keys);
  return found ? &(*found)->token : NULL;
}

td_credentials td_make_credentials(td_span token) {
  td_credentials credentials = {0};
  credentials.has_token = token.size > 0 && SHA256(token.data, token.size, credentials.digest);
  return credentials;
}

const td_token *td_tokens_find(const td_tokens *tokens, const td_credentials *credentials) {
  struct key key = {.kind = TOKEN};
  memcpy(key.digest, credentials->digest, TD_DIGEST_SIZE);
  return credentials->has_token ? find(tokens, &key) : NULL;
}

const td_token *td_tokens_find_subject(const td_tokens *tokens, td_span subject) {
  struct key key;
  return make_key(SUBJECT, subject, &key, NULL) ? NULL : find(tokens, &key);
}

// Loading

static td_code insert(td_tokens *tokens, const struct key *key, td_token token, td_error *error) {
  struct item *item = td_allocate(NULL, sizeof *item, error);
  if (!item) return TD_RESOURCE_EXHAUSTED;
  *item = (struct item){*key, token};
  td_principal_retain(token.principal);
  if (tsearch(item, &tokens->items, compare_keys)) return TD_OK;
  destroy_item(item);
  return td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory");
}

static td_code note_name(td_tokens *tokens, td_token token, td_error *error) {
  struct key key;
  TD_TRY(make_key(NAME, td_span_of(token.principal->name), &key, error));
  const td_token *first = find(tokens, &key);
  if (!first) return insert(tokens, &key, token, error);
  if (first->principal->quota == token.principal->quota) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "an earlier line has the same name and another quota; lines of one name share "
                 "their quota, so give it on each");
}

// A line that gives no name goes by its number, and has an account only if it has a quota.
static td_code create_principal(td_token_line *line, unsigned number, const struct key *key,
                                const td_principal **out_principal, td_error *error) {
  char numbered[sizeof "line 4294967295"];
  snprintf(numbered, sizeof numbered, "line %u", number);
  td_principal_plan plan = {.name = line->name ? line->name : numbered,
                            .quota = line->quota,
                            .grants = line->grants,
                            .grant_count = line->grant_count};
  if (line->name || line->quota)
    plan.account =
        (line->name ? td_hash(line->name, strlen(line->name), 0) : td_hash(key, sizeof *key, 1)) |
        1;
  return td_principal_create(&plan, out_principal, error);
}

static td_code add_line(void *context, char *text, unsigned number, td_error *error) {
  td_tokens *tokens = context;
  td_token_line line;
  struct key key;
  TD_TRY(td_token_line_parse(text, &line, error));
  if (tokens->line_count++ == MAX_LINES)
    return td_fail(error, TD_INVALID_ARGUMENT, "there may be at most %d tokens and subjects",
                   MAX_LINES);
  TD_TRY(line.token ? make_key(TOKEN, td_span_of(line.token), &key, error)
                    : make_key(SUBJECT, td_span_of(line.subject), &key, error));
  if (find(tokens, &key))
    return td_fail(error, TD_INVALID_ARGUMENT, "an earlier line has the same %s",
                   line.token ? "token" : "subject");
  tokens->has_subjects |= !line.token;
  tokens->has_options |= line.token && line.has_options;
  td_token token = {.has_options = line.has_options};
  TD_TRY(create_principal(&line, number, &key, &token.principal, error));
  td_code code = insert(tokens, &key, token, error);
  if (code == TD_OK && line.name) code = note_name(tokens, token, error);
  td_principal_release(token.principal);
  return code;
}

td_code td_tokens_load(td_tokens *tokens, const char *path, td_logger *logger, td_error *error) {
  TD_TRY(td_read_lines(path, add_line, tokens, error));
  TD_TRY(td_check_secret(path, error));
  if (tokens->line_count == 0)
    td_log(logger, TD_LOG_WARNING, "%s has no tokens", td_quote(path).text);
  return TD_OK;
}

void td_tokens_fini(td_tokens *tokens) {
  tdestroy(tokens->items, destroy_item);
  *tokens = (td_tokens){0};
}
