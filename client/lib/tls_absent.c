// Stands in for tls.c in a build without OpenSSL.
#include "client/lib/tls.h"

#include "base/error.h"

static td_code fail_absent(td_error *error) {
  return td_fail(error, TD_UNIMPLEMENTED,
                 "this tensord client library was built without OpenSSL, and so without TLS");
}

td_code td_tls_client_create(const td_client_options *options, const char *host,
                             td_tls_client **out_tls, td_error *error) {
  (void)options, (void)host, (void)out_tls;
  return fail_absent(error);
}

void td_tls_client_destroy(td_tls_client *tls) {
  (void)tls;
}

td_code td_tls_client_shake_hands(td_tls_client *tls, int socket, uint64_t deadline,
                                  td_cancel *cancel, td_error *error) {
  (void)tls, (void)socket, (void)deadline, (void)cancel;
  return fail_absent(error);
}

td_code td_tls_client_send(td_tls_client *tls, const struct iovec *parts, size_t count,
                           size_t *out_size, td_error *error) {
  (void)tls, (void)parts, (void)count;
  *out_size = 0;
  return fail_absent(error);
}

td_code td_tls_client_receive(td_tls_client *tls, void *data, size_t capacity, bool may_block,
                              size_t *out_size, td_error *error) {
  (void)tls, (void)data, (void)capacity, (void)may_block, (void)out_size;
  return fail_absent(error);
}

bool td_tls_client_has_input(const td_tls_client *tls) {
  (void)tls;
  return false;
}
