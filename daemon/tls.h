// The daemon's certificate, and the authorities of its clients'.
#ifndef TD_DAEMON_TLS_H
#define TD_DAEMON_TLS_H

#include <openssl/ssl.h>

#include "daemon/config.h"

// Gives NULL if no certificate is configured. Fails with TD_INVALID_ARGUMENT.
TD_MUST_USE td_code td_tls_load(const td_config *config, td_logger *logger, SSL_CTX **out_context,
                                td_error *error);

// Whether the peer has shown a certificate that `context` accepts. Its handshake may have been
// under an older one.
bool td_tls_trusts(SSL_CTX *context, const SSL *tls);

#endif
