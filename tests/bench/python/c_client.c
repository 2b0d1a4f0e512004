// The C client's side of beside_c.py. Prints how many transfers it makes in a second.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "client/cli/workload.h"

static const char *const actions[] = {
    [TD_SEND] = "send", [TD_FETCH] = "fetch_into", [TD_FETCH_NEW] = "fetch"};

int main(int argc, char **argv) {
  size_t action = 0;
  while (argc == 5 && action < TD_COUNT_OF(actions) && strcmp(argv[2], actions[action]) != 0)
    action++;
  if (argc != 5 || action == TD_COUNT_OF(actions)) {
    fputs("usage: c_client ADDRESS send|fetch_into|fetch BYTES MILLISECONDS\n", stderr);
    return 2;
  }
  td_client_options options = {.struct_size = sizeof options, .address = argv[1]};
  td_workload workload = {(td_action)action, strtoull(argv[3], NULL, 10), 1, NULL};
  td_client *client = NULL;
  td_error error;
  double rate = 0;
  td_code code = td_client_connect(&options, &client, &error);
  if (!code) code = td_workload_run(client, &workload, strtoull(argv[4], NULL, 10), &rate, &error);
  td_client_close(client);
  if (code)
    fprintf(stderr, "c_client: %s\n", error.message);
  else
    printf("%f\n", rate);
  return code ? 1 : 0;
}
