#include "daemon/access/tokens.h"

#include <openssl/sha.h>
#include <search.h>
#include <stdio.h>

#include "base/memory/allocator.h"
#include "base/text.h"
#include "daemon/access/secret.h"
#include "daemon/access/token_line.h"
#include "daemon/config/lines.h"

enum { MAX_LINES = 10000 };

enum kind { TOKEN, SUBJECT };

struct key {
  uint8_t kind;
  uint8_t digest[TD_DIGEST_SIZE];
};

struct td_token_item {
  struct key key;
  td_token token;
  const struct td_token_item *previous;
};

static int compare_keys(const void *a, const void *b) {
  return memcmp(a, b, sizeof(struct key));
}

static void destroy_item(void *item) {
  td_principal_release(((struct td_token_item *)item)->token.principal);
  td_deallocate(NULL, item, sizeof(struct td_token_item));
}

static td_code make_key(enum kind kind, td_span text, struct key *out_key, td_error *error) {
  out_key->kind = (uint8_t)kind;
  if (SHA256(text.data, text.size, out_key->digest)) return TD_OK;
  return td_fail(error, TD_INTERNAL, "cannot compute SHA-256");
}

static const td_token *find(const td_tokens *tokens, const struct key *key) {
  struct td_token_item *const *found = tfind(key, &tokens->tree, compare_keys);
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

bool td_tokens_may_link(const td_tokens *tokens, const char *from, const char *to) {
  for (const struct td_token_item *item = tokens->last; item; item = item->previous) {
    const td_principal *each = item->token.principal;
    if (td_principal_may(each, TD_TO_READ, to) && !td_principal_may(each, TD_TO_READ, from))
      return false;
  }
  return true;
}

// Loading

// Takes over the token's principal.
static td_code insert(td_tokens *tokens, const struct key *key, td_token token, td_error *error) {
  struct td_token_item *item = td_allocate(NULL, sizeof *item, error);
  if (!item) {
    td_principal_release(token.principal);
    return TD_RESOURCE_EXHAUSTED;
  }
  *item = (struct td_token_item){*key, token, tokens->last};
  if (!tsearch(item, &tokens->tree, compare_keys)) {
    destroy_item(item);
    return td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory");
  }
  tokens->last = item;
  return TD_OK;
}

// A line that gives no name goes by its number.
static td_code create_principal(td_token_line *line, unsigned number,
                                const td_principal **out_principal, td_error *error) {
  char numbered[sizeof "line 4294967295"];
  snprintf(numbered, sizeof numbered, "line %u", number);
  td_principal_plan plan = {.name = line->name ? line->name : numbered,
                            .quota_size = line->quota,
                            .grants = line->grants,
                            .grant_count = line->grant_count};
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
  TD_TRY(create_principal(&line, number, &token.principal, error));
  return insert(tokens, &key, token, error);
}

td_code td_tokens_load(td_tokens *tokens, const char *path, td_logger *logger, td_error *error) {
  TD_TRY(td_read_lines(path, add_line, tokens, error));
  TD_TRY(td_check_secret(path, error));
  if (tokens->line_count == 0)
    td_log(logger, TD_LOG_WARNING, "%s has no tokens", td_quote(path).text);
  return TD_OK;
}

td_code td_tokens_attach(const td_tokens *tokens, td_store *store, td_error *error) {
  for (const struct td_token_item *item = tokens->last; item; item = item->previous)
    TD_TRY(td_principal_attach(item->token.principal, store, error));
  return TD_OK;
}

void td_tokens_fini(td_tokens *tokens) {
  tdestroy(tokens->tree, destroy_item);
  *tokens = (td_tokens){0};
}
