// The tokens that admit peers. Only their digests are kept.
#ifndef TD_DAEMON_TOKENS_H
#define TD_DAEMON_TOKENS_H

#include "base/bytes.h"
#include "daemon/log.h"
#include "service/peer.h"

// Starts zeroed.
typedef struct td_tokens {
  td_bytes passes; // An array of td_pass.
} td_tokens;

// Reads lines of `read-only TOKEN` or `read-write TOKEN`. Fails with TD_INVALID_ARGUMENT. Call
// td_tokens_fini even then.
TD_MUST_USE td_code td_tokens_load(td_tokens *tokens, const char *path, td_logger *logger,
                                   td_error *error);
void td_tokens_fini(td_tokens *tokens);

// For a token of any length; an empty one is none.
td_pass td_make_pass(td_span token);

// The time that it takes depends on nothing but the number of tokens.
td_rights td_tokens_rights(const td_tokens *tokens, const td_pass *pass);

#endif
