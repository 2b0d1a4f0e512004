#include "client/cli/cli.h"
#include "client/cli/print.h"
#include "device/name.h"

struct verifying {
  const td_cli *cli;
  size_t checked;
  size_t damaged;
  size_t printed;
  td_code code; // Of a failure that is not damage.
  td_error *error;
};

static void verify(struct verifying *self, const char *name) {
  self->code = td_client_verify(self->cli->client, name, self->error);
  bool is_damaged = self->code == TD_DATA_LOSS;
  if (self->code && !is_damaged) return;
  self->code = TD_OK;
  self->checked++;
  self->damaged += is_damaged;
  if (self->cli->json)
    td_print_json_element(&self->printed, json_pack("{s:s, s:s?}", "name", name, "damage",
                                                    is_damaged ? self->error->message : NULL));
  else if (is_damaged)
    puts(self->error->message);
}

static bool verify_listed(void *context, const td_bundle_info *info) {
  struct verifying *self = context;
  const char *device = td_short_device_name(info->device);
  if (info->is_damaged || td_starts_with(device, "SHM:") || td_starts_with(device, "DISK:"))
    verify(self, info->name);
  if (self->code == TD_NOT_FOUND) self->code = TD_OK; // Removed since the listing.
  return self->code == TD_OK;
}

static td_code run(td_cli *cli, td_error *error) {
  TD_TRY(td_cli_connect(cli, error));
  struct verifying self = {.cli = cli, .error = error};
  if (cli->operand_count == 0)
    TD_TRY(td_client_list(cli->client, NULL, NULL, verify_listed, &self, error));
  for (size_t i = 0; i < cli->operand_count && self.code == TD_OK; i++)
    verify(&self, cli->operands[i]);
  TD_TRY(self.code);
  if (cli->json) td_print_json_end(self.printed);
  if (self.damaged > 0)
    return td_fail(error, TD_DATA_LOSS, "damaged: %zu of %zu", self.damaged, self.checked);
  if (!cli->json && !cli->quiet)
    printf("checked %zu bundle%s: no damage\n", self.checked, td_plural(self.checked));
  return TD_OK;
}

const td_command td_command_verify = {
    .name = "verify",
    .operands = "[NAME]...",
    .most_operands = SIZE_MAX,
    .summary = "check the files of SHM and DISK bundles",
    .details =
        "Has the daemon check these bundles, or all that have files: the header and the size,\n"
        "and on DISK every block of the data. A damaged file is set aside, and never deleted.",
    .run = run,
};
