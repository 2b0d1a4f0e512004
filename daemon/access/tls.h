// The daemon's certificate, and the authorities that sign its clients' certificates.
#ifndef TD_DAEMON_ACCESS_TLS_H
#define TD_DAEMON_ACCESS_TLS_H

#include <openssl/ssl.h>

#include "daemon/config/config.h"

// Gives NULL if no certificate is configured. Fails with TD_INVALID_ARGUMENT.
TD_MUST_USE td_code td_tls_load(const td_config *config, td_logger *logger, SSL_CTX **out_context,
                                td_error *error);

// Returns whether the peer has shown a certificate that `context` accepts. The peer's handshake may
// have used an older context.
bool td_tls_trusts(SSL_CTX *context, const SSL *tls);

// Returns the subject of the peer's certificate, as RFC 2253 writes it, in a memory BIO that the
// caller frees. NULL means that there is no memory.
BIO *td_tls_subject(const SSL *tls);

#endif
