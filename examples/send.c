// Sends a bundle of two tensors, fetches it back, and prints one of them.
//
//   cc send.c $(pkg-config --cflags --libs tensord-client) -o send && ./send [ADDRESS]
#include <inttypes.h>
#include <stdio.h>

#include <tensord/client.h>

static td_code send_layer(td_client *client, td_error *error) {
  const float weight[2][3] = {{1, 2, 3}, {4, 5, 6}};
  const float bias[2] = {0.5F, -0.5F};
  const td_view tensors[] = {
      {"weight", TD_FLOAT32, 2, (int64_t[]){2, 3}, weight, sizeof weight},
      {"bias", TD_FLOAT32, 1, (int64_t[]){2}, bias, sizeof bias},
  };
  td_send send = {.struct_size = sizeof send, .name = "layer", .tensors = tensors, .count = 2};
  return td_client_send(client, &send, NULL, error);
}

static td_code print_bias(td_client *client, td_error *error) {
  td_fetch fetch = {.struct_size = sizeof fetch, .name = "layer"};
  td_bundle_info *bundle;
  td_code code = td_client_fetch(client, &fetch, &bundle, error);
  if (code != TD_OK) return code;
  const float *bias = bundle->tensors[1].data;
  printf("%s, version %" PRIu64 ": bias is %g, %g\n", bundle->name, bundle->version, bias[0],
         bias[1]);
  td_bundle_info_free(bundle);
  return TD_OK;
}

int main(int argc, char **argv) {
  td_client_options options = {
      .struct_size = sizeof options, .address = argc > 1 ? argv[1] : NULL, .timeout_ms = 10000};
  td_client *client = NULL;
  td_error error;
  td_code code = td_client_connect(&options, &client, &error);
  if (code == TD_OK) code = send_layer(client, &error);
  if (code == TD_OK) code = print_bias(client, &error);
  td_client_close(client);
  if (code != TD_OK) fprintf(stderr, "%s: %s\n", td_code_name(code), error.message);
  return code != TD_OK;
}
