// Daemons and clients with and without TLS.
#include <limits.h>

#include "tests/bench/bench.h"

const char *certificate_path(void) {
  static char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/tests/bench/loopback.pem", td_test_build_folder());
  return path;
}

td_test_daemon start_daemon(bool has_tls) {
  const char *flags[] = {"--tls-cert", certificate_path(), "--tls-key", certificate_path(), NULL};
  return td_test_daemon_start(has_tls ? flags : NULL);
}

td_client *connect_to(const td_test_daemon *daemon, bool has_tls) {
  char address[sizeof "tls:" + sizeof daemon->address];
  snprintf(address, sizeof address, "%s%s", has_tls ? "tls:" : "", daemon->address);
  td_client_options options = {.struct_size = sizeof options,
                               .address = address,
                               .tls_ca_file = has_tls ? certificate_path() : NULL};
  td_client *client;
  td_error error;
  check(td_client_connect(&options, &client, &error), &error);
  return client;
}
