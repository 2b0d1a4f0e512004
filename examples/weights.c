// Weight publishing: one trainer sends version after version to SHM:0, and each actor waits for the
// next and maps it. However many actors there are, the host holds one copy.
//
//   cc weights.c $(pkg-config --cflags --libs tensord-client) -o weights
//   tensord --shm-dir /dev/shm/tensord &
//   tensorctl devices --wait-for-daemon
//   ./weights actor 10 & ./weights actor 10 & ./weights trainer 10
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <tensord/client.h>

enum { WIDTH = 1024 };

static td_code train(td_client *client, long steps, td_error *error) {
  static float weight[WIDTH][WIDTH];
  td_code code = TD_OK;
  for (int64_t step = 1; step <= steps && code == TD_OK; step++) {
    for (size_t i = 0; i < WIDTH; i++)
      weight[i][i] = (float)step;
    const td_view tensors[] = {
        {"step", TD_INT64, 0, NULL, &step, sizeof step},
        {"weight", TD_FLOAT32, 2, (int64_t[]){WIDTH, WIDTH}, weight, sizeof weight},
    };
    td_send send = {.struct_size = sizeof send,
                    .name = "policy",
                    .device = "SHM:0",
                    .tensors = tensors,
                    .count = 2};
    code = td_client_send(client, &send, NULL, error);
  }
  return code;
}

// An actor that is slower than the trainer skips versions, but never sees a mix of two.
static td_code act(td_client *client, long steps, td_error *error) {
  td_fetch next = {.struct_size = sizeof next, .name = "policy", .wait_ms = 60000};
  for (int64_t step = 0; step < steps;) {
    td_bundle_info *policy;
    td_code code = td_client_map(client, &next, &policy, error);
    if (code != TD_OK) return code;
    step = *(const int64_t *)policy->tensors[0].data;
    const float *weight = policy->tensors[1].data;
    double trace = 0;
    for (size_t i = 0; i < WIDTH; i++)
      trace += weight[i * WIDTH + i];
    printf("step %lld: mean of the diagonal %g\n", (long long)step, trace / WIDTH);
    next.newer_than = policy->version;
    td_bundle_info_free(policy);
  }
  return TD_OK;
}

int main(int argc, char **argv) {
  if (argc != 3 || (strcmp(argv[1], "trainer") != 0 && strcmp(argv[1], "actor") != 0)) {
    fputs("usage: weights trainer|actor STEPS\n", stderr);
    return 2;
  }
  td_client *client = NULL;
  td_error error;
  td_code code = td_client_connect(NULL, &client, &error);
  if (code == TD_OK)
    code =
        (strcmp(argv[1], "trainer") == 0 ? train : act)(client, strtol(argv[2], NULL, 10), &error);
  td_client_close(client);
  if (code != TD_OK) fprintf(stderr, "%s: %s\n", td_code_name(code), error.message);
  return code != TD_OK;
}
