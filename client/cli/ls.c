// The commands that list: ls, history and devices.
#include <inttypes.h>

#include "base/units.h"
#include "client/cli/cli.h"
#include "client/cli/print.h"
#include "device/name.h"

struct bundles {
  td_listing listing;
  uint64_t left; // Of --limit.
};

static bool add_bundle(void *context, const td_bundle_info *info) {
  struct bundles *bundles = context;
  td_listing *self = &bundles->listing;
  if (self->is_json) {
    td_print_json_element(&self->json_count, td_bundle_json(info));
    return --bundles->left > 0;
  }
  td_table_add(&self->table, info->name);
  td_table_add(&self->table, td_short_device_name(info->device));
  td_table_addf(&self->table, "%zu", info->count);
  td_table_add(&self->table, info->is_damaged ? "damaged" : td_format_size(info->size).text);
  td_table_addf(&self->table, "%" PRIu64, info->version);
  td_table_add(&self->table, info->is_evictable ? "evictable" : "");
  return --bundles->left > 0;
}

static struct bundles start_listing(const td_cli *cli) {
  td_table table = td_table_titled("llrrrl", "NAME,DEVICE,TENSORS,SIZE,VERSION,,");
  return (struct bundles){{cli->json, .table = table}, cli->count ? cli->count : UINT64_MAX};
}

static td_code run_history(td_cli *cli, td_error *error) {
  TD_TRY(td_cli_connect(cli, error));
  struct bundles self = start_listing(cli);
  td_code code = td_client_history(cli->client, cli->operands[0], add_bundle, &self, error);
  return td_listing_finish(&self.listing, code, error);
}

static td_code run_ls(td_cli *cli, td_error *error) {
  TD_TRY(td_cli_connect(cli, error));
  struct bundles self = start_listing(cli);
  const char *prefix = cli->operand_count ? cli->operands[0] : NULL;
  td_code code = td_client_list(cli->client, prefix, cli->after, add_bundle, &self, error);
  return td_listing_finish(&self.listing, code, error);
}

static bool add_device(void *context, const td_device_info *info) {
  td_listing *self = context;
  if (self->is_json)
    td_print_json_element(&self->json_count, td_device_json(info));
  else
    td_table_add_device(&self->table, info);
  return true;
}

static td_code run_devices(td_cli *cli, td_error *error) {
  TD_TRY(td_cli_connect(cli, error));
  td_listing self = {cli->json, .table = td_device_table()};
  return td_listing_finish(&self, td_client_devices(cli->client, add_device, &self, error), error);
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

const td_command td_command_history = {
    .name = "history",
    .operands = "NAME",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "list a name's kept versions",
    .details = "Lists the versions that a name keeps, newest first. send --keep says how many.",
    .run = run_history,
};

const td_command td_command_devices = {
    .name = "devices",
    .operands = "",
    .summary = "list the devices and how full they are",
    .details = "Lists the devices. SIZE is the data of their bundles, and USED is all that counts\n"
               "against LIMIT. The CPU devices share one limit. HELD is the part of USED\n"
               "that only readers' mappings or sockets keep alive.",
    .run = run_devices,
};
