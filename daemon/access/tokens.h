// The tokens file: the tokens and the certificates' subjects that admit peers, and the principal
// that each stands for. Only the tokens' digests are kept.
#ifndef TD_DAEMON_ACCESS_TOKENS_H
#define TD_DAEMON_ACCESS_TOKENS_H

#include "daemon/log.h"
#include "service/peer.h"

// A zeroed struct is an empty set of tokens.
typedef struct td_tokens {
  void *tree;                       // Of tsearch's.
  const struct td_token_item *last; // The same items, in a list.
  size_t line_count;
  bool has_subjects;
  bool has_options; // Whether any token's line goes on after the token.
} td_tokens;

// What one line says.
typedef struct td_token {
  const td_principal *principal;
  bool has_options;
} td_token;

// Fails with TD_INVALID_ARGUMENT. Call td_tokens_fini even after a failure.
TD_MUST_USE td_code td_tokens_load(td_tokens *tokens, const char *path, td_logger *logger,
                                   td_error *error);
void td_tokens_fini(td_tokens *tokens);

// See td_principal_attach.
TD_MUST_USE td_code td_tokens_attach(const td_tokens *tokens, td_store *store, td_error *error);

// Returns whether each line that may read the name `to` may read `from` too.
bool td_tokens_may_link(const td_tokens *tokens, const char *from, const char *to);

// Makes the credentials for a token of any length. An empty token means that the peer has none.
td_credentials td_make_credentials(td_span token);

// Both functions return NULL if no line fits. They compare digests, so the time that they take
// tells nothing of a token.
const td_token *td_tokens_find(const td_tokens *tokens, const td_credentials *credentials);
const td_token *td_tokens_find_subject(const td_tokens *tokens, td_span subject);

#endif
