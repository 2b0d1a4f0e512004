#include "client/cli/cli.h"
#include "client/cli/print.h"

td_code td_cli_remove_each(td_cli *cli, td_remover *remove_one, td_error *error) {
  TD_TRY(td_cli_connect(cli, error));
  // The last failure is left for main to report.
  td_code last = TD_OK;
  size_t removed = 0;
  for (size_t i = 0; i < cli->operand_count && (last == TD_OK || last == TD_NOT_FOUND); i++) {
    td_error cause;
    td_code code = remove_one(cli->client, cli->operands[i], &cause);
    if (code == TD_OK && cli->json) td_print_json_element(&removed, json_string(cli->operands[i]));
    if (code == TD_OK || (code == TD_NOT_FOUND && cli->force)) continue;
    if (last) td_cli_report(cli, last, error);
    last = code;
    *error = cause;
  }
  if (cli->json) td_print_json_end(removed);
  return last;
}

static td_code run(td_cli *cli, td_error *error) {
  return td_cli_remove_each(cli, td_client_remove, error);
}

const td_command td_command_rm = {
    .name = "rm",
    .operands = "NAME...",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "remove bundles",
    .details = "Removes bundles. A fetch that is under way still gets its whole version.",
    .flags =
        (const td_flag[]){
            {"force", 'f', TD_FLAG_SWITCH, NULL, "a missing bundle is no failure",
             TD_CLI_FIELD(force)},
            {0},
        },
    .run = run,
};
