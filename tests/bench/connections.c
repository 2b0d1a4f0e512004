// What many connections cost, each of which has made one send and then lies idle.
#include <err.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/numbers.h"
#include "tests/bench/bench.h"

enum { CONNECTIONS = 10000 };

static td_client *connect_and_send(const td_test_daemon *daemon, bool has_tls) {
  static const char data[TD_KIB];
  td_view view = {.dtype = TD_UINT8,
                  .rank = 1,
                  .dims = &(int64_t){sizeof data},
                  .data = data,
                  .size = sizeof data};
  td_send send = {.struct_size = sizeof send, .name = "a", .tensors = &view, .count = 1};
  td_client *client = connect_to(daemon, has_tls);
  td_error error;
  check(td_client_send(client, &send, NULL, &error), &error);
  return client;
}

static double kib_for_each(bool has_tls) {
  static td_client *clients[CONNECTIONS];
  td_test_daemon daemon = start_daemon(has_tls);
  td_client_close(connect_and_send(&daemon, has_tls));
  double before = resident_mib(&daemon);
  for (size_t i = 0; i < CONNECTIONS; i++)
    clients[i] = connect_and_send(&daemon, has_tls);
  double growth = resident_mib(&daemon) - before;
  for (size_t i = 0; i < CONNECTIONS; i++)
    td_client_close(clients[i]);
  td_test_daemon_stop(&daemon);
  return growth * TD_KIB / CONNECTIONS;
}

void bench_connections(void) {
  td_raise_file_limit();
  if (td_file_limit() < 2 * CONNECTIONS)
    errx(EXIT_FAILURE, "raise `ulimit -Hn` to %d", 2 * CONNECTIONS);
  puts("| Resident memory for each of 10,000 idle connections | |\n|---|--:|");
  printf("| cleartext | %.1f KiB |\n", kib_for_each(false));
  printf("| TLS | %.1f KiB |\n", kib_for_each(true));
}
