// Opening and closing a client. This is a part of tensord/client.h, which tells how calls fail.
#ifndef TENSORD_CLIENT_CONNECTION_H
#define TENSORD_CLIENT_CONNECTION_H

#include "tensord/encoder.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct td_client td_client;

#define TD_NEVER_RECONNECT (-1)
#define TD_WAIT_FOREVER (-1)

// How tensors travel. Every choice gives the same bytes. docs/deltas.md tells how.
typedef enum td_encoding {
  TD_ENCODING_DEFAULT, // $TENSORD_ENCODING (auto, plain, delta or compress), or else auto.
  // To and from another host: only the changes where there is a base, and compressed floats while
  // the link is slower than the coder. On this host: bare data, but for a publisher or a send's
  // base.
  TD_ENCODING_AUTO,
  TD_ENCODING_PLAIN,    // Always bare data.
  TD_ENCODING_DELTA,    // Only the changes, on this host too, and no compression.
  TD_ENCODING_COMPRESS, // Only the changes, and compressed floats, on this host too.
} td_encoding;

// Runs on the thread of the call, and must not use the client.
typedef bool td_cancel_check(void *context);

// Set `struct_size` to sizeof the struct, and leave zero what you do not need. The texts are
// copied. The files are read anew for each connection, so they can be rotated.
typedef struct td_client_options {
  size_t struct_size;
  // HOST:PORT, [V6]:PORT, tls:HOST:PORT or unix:PATH. If NULL: $TENSORD_ADDR, or else the system
  // service's socket if it exists, or else 127.0.0.1:2222. In that last case each connection fails
  // with TD_PERMISSION_DENIED, and sends nothing, unless the listener is this user's or root's.
  const char *address;
  // The longest that any one call may take, connecting and retrying included; 0 for no limit.
  // Looking up a host's name is not covered.
  uint64_t timeout_ms;
  // When the daemon refuses a send before all of it is written, close the connection rather than
  // write the rest.
  bool hang_up_on_refusal;

  // The token, or else a file that holds it alone ($TENSORD_TOKEN_FILE). It is presented only over
  // TLS, loopback or a Unix socket.
  const char *token;
  const char *token_file;

  // For a tls: address, and an error with any other. The files are PEM. The daemon's certificate is
  // always verified. A library built without OpenSSL fails with TD_UNIMPLEMENTED.
  const char *tls_ca_file;     // Whom to trust ($TENSORD_TLS_CA, or else the system's CAs).
  const char *tls_cert_file;   // This client's certificate, if it has one ($TENSORD_TLS_CERT).
  const char *tls_key_file;    // Its unencrypted key ($TENSORD_TLS_KEY, or else in that file).
  const char *tls_server_name; // The name or IP address to verify, if not the address's host.

  // How long a call keeps trying once it has lost its connection, within the timeout. The time
  // starts again whenever a transfer gets further. 0 is the timeout, or 10 s if there is none. With
  // TD_NEVER_RECONNECT, a client has only its first connection.
  int64_t reconnect_ms;
  // Over TCP, the connection counts as lost when the daemon's host has not answered, or has taken
  // none of a request, for this long. 0 is 30 s.
  uint64_t keepalive_ms;
  // Have td_client_connect keep trying too, rather than fail at once if nothing listens.
  bool wait_for_daemon;

  // Asked when a signal interrupts a wait, and four times a second while a call lasts. If it
  // returns true the client hangs up, and the call fails. Looking up a host's name is not covered.
  td_cancel_check *should_cancel;
  void *cancel_context;

  // A library built without libzstd has only bare data, and refuses the last two choices with
  // TD_UNIMPLEMENTED.
  td_encoding encoding;

  // What this client calls itself in the daemon's list of clients ($TENSORD_CLIENT_NAME): at most
  // 128 bytes of UTF-8. It gives no rights. Giving one can cost each connection a round trip.
  const char *client_name;
} td_client_options;

// `options` may be NULL. The caller closes the result.
TD_API TD_MUST_USE td_code td_client_connect(const td_client_options *options,
                                             td_client **out_client, td_error *error);

// Posted sends that have not been collected may be lost. Accepts NULL.
TD_API void td_client_close(td_client *client);

// Changes the limit for the calls that follow.
TD_API void td_client_set_timeout(td_client *client, uint64_t timeout_ms);

// Of the client's latest send or fetch, so far. A source may ask too.
typedef struct td_traffic {
  uint64_t size;  // The bytes of tensors that have been sent or received.
  uint64_t moved; // The bytes that have travelled for them.
} td_traffic;

TD_API td_traffic td_client_traffic(const td_client *client);

#ifdef __cplusplus
}
#endif

#endif
