// TLS over a connected socket. The build takes either tls.c or, without OpenSSL, tls_absent.c.
#ifndef TD_CLIENT_TLS_H
#define TD_CLIENT_TLS_H

#include <sys/uio.h>

#include "client/lib/cancel.h"

typedef struct td_tls_client td_tls_client;

// Reads the files that `options` names, for one connection to `host`.
TD_MUST_USE td_code td_tls_client_create(const td_client_options *options, const char *host,
                                         td_tls_client **out_tls, td_error *error);

// Writes nothing, and leaves the socket open. Accepts NULL.
void td_tls_client_destroy(td_tls_client *tls);

// The rest fail with TD_UNAVAILABLE if the connection is lost, TD_UNAUTHENTICATED if either side
// rejects the other's certificate, and TD_FAILED_PRECONDITION if they cannot agree on TLS. In TLS
// 1.3 the daemon's rejection comes after the handshake, with the first read.

TD_MUST_USE td_code td_tls_client_shake_hands(td_tls_client *tls, int socket, uint64_t deadline,
                                              td_cancel *cancel, td_error *error);

// As td_socket_send. `out_size` counts only whole records, so the daemon can read none of the rest.
// The next call must start with that rest.
TD_MUST_USE td_code td_tls_client_send(td_tls_client *tls, const struct iovec *parts, size_t count,
                                       size_t *out_size, td_error *error);

// As td_socket_receive.
TD_MUST_USE td_code td_tls_client_receive(td_tls_client *tls, void *data, size_t capacity,
                                          bool may_block, size_t *out_size, td_error *error);

// Whether there may be input that polling the socket would not show.
bool td_tls_client_has_input(const td_tls_client *tls);

#endif
