#include "client/cli/cli.h"

#include <string.h>

#include "client/cli/print.h"

td_code td_cli_connect(td_cli *cli, td_error *error) {
  td_client_options options = {
      .struct_size = sizeof options, .address = cli->server, .timeout_ms = cli->timeout};
  return td_client_connect(&options, &cli->client, error);
}

td_code td_cli_selection(td_cli *cli, td_fetch *out_fetch, td_error *error) {
  const char **keys = td_arena_allocate(&cli->arena, cli->operand_count, sizeof *keys, error);
  if (!keys) return TD_RESOURCE_EXHAUSTED;
  *out_fetch =
      (td_fetch){.struct_size = sizeof *out_fetch, .name = cli->operands[0], .tensors = keys};
  for (size_t i = 0; i < cli->operand_count; i++) {
    char *colon = strchr(cli->operands[i], ':');
    if (colon) {
      *colon = '\0';
      keys[out_fetch->tensor_count++] = colon + 1;
    }
    if (cli->operand_count > 1 && (!colon || strcmp(cli->operands[i], out_fetch->name) != 0))
      return td_fail(error, TD_INVALID_ARGUMENT,
                     "give one NAME, or several NAME:TENSOR that all have the same NAME");
  }
  return TD_OK;
}

void td_cli_report(const td_cli *cli, td_code code, const td_error *error) {
  if (cli->json) {
    td_print_json(stderr,
                  json_pack("{s:s, s:s}", "code", td_code_name(code), "error", error->message));
    return;
  }
  fprintf(stderr, "tensorctl: %s (%s)\n", error->message, td_code_name(code));
}
