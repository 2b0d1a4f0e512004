// The commands that list: ls and devices.
#include <inttypes.h>

#include "base/units.h"
#include "client/cli/cli.h"
#include "client/cli/print.h"

struct listing {
  bool is_json;
  uint64_t left; // Of --limit.
  size_t json_count;
  td_table table;
};

static td_code finish(struct listing *self, td_code code, td_error *error) {
  if (!self->is_json) return td_table_finish(&self->table, code, error);
  if (code == TD_OK) td_print_json_end(self->json_count);
  return code;
}

static bool add_bundle(void *context, const td_bundle_info *info) {
  struct listing *self = context;
  if (self->is_json) {
    td_print_json_element(&self->json_count, td_bundle_json(info));
    return --self->left > 0;
  }
  td_table_add(&self->table, info->name);
  td_table_add(&self->table, td_short_device_name(info->device));
  td_table_addf(&self->table, "%zu", info->count);
  td_table_add(&self->table, info->is_damaged ? "damaged" : td_format_size(info->size).text);
  td_table_addf(&self->table, "%" PRIu64, info->version);
  return --self->left > 0;
}

static td_code run_ls(td_cli *cli, td_error *error) {
  TD_TRY(td_cli_connect(cli, error));
  struct listing self = {.is_json = cli->json,
                         .left = cli->count ? cli->count : UINT64_MAX,
                         .table.alignment = "llrrr"};
  if (!cli->json) td_table_add_titles(&self.table, "NAME,DEVICE,TENSORS,SIZE,VERSION");
  const char *prefix = cli->operand_count ? cli->operands[0] : NULL;
  return finish(&self, td_client_list(cli->client, prefix, cli->after, add_bundle, &self, error),
                error);
}

static bool add_device(void *context, const td_device_info *info) {
  struct listing *self = context;
  if (self->is_json)
    td_print_json_element(&self->json_count, td_device_json(info));
  else
    td_table_add_device(&self->table, info);
  return true;
}

static td_code run_devices(td_cli *cli, td_error *error) {
  TD_TRY(td_cli_connect(cli, error));
  struct listing self = {.is_json = cli->json};
  if (!cli->json) self.table = td_device_table();
  return finish(&self, td_client_devices(cli->client, add_device, &self, error), error);
}

const td_command td_command_ls = {
    .name = "ls",
    .operands = "[PREFIX]",
    .most_operands = 1,
    .summary = "list the bundles",
    .details =
        "Lists the bundles, or those whose names start with PREFIX, in the order of their names.",
    .flags =
        (const td_flag[]){
            {"limit", 0, TD_FLAG_COUNT, "N", "list at most N", TD_CLI_FIELD(count), .least = 1},
            {"after", 0, TD_FLAG_TEXT, "NAME", "start after this name: the last of the page before",
             TD_CLI_FIELD(after)},
            {0},
        },
    .run = run_ls,
};

const td_command td_command_devices = {
    .name = "devices",
    .operands = "",
    .summary = "list the devices and how full they are",
    .details = "Lists the devices. SIZE is the data of their bundles, and USED is all that counts\n"
               "against LIMIT. The CPU devices share one limit.",
    .run = run_devices,
};
