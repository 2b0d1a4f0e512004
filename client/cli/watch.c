#include <inttypes.h>

#include "base/limits.h"
#include "base/units.h"
#include "client/cli/cli.h"
#include "client/cli/print.h"
#include "device/name.h"

// The life is a string, since JSON's readers would round so large a number.
static json_t *change_json(const td_bundle_info *info) {
  json_t *object = info->is_removed ? json_pack("{s:s, s:I, s:b, s:b}", "name", info->name,
                                                "version", (json_int_t)info->version, "removed",
                                                true, "expired", info->has_expired)
                                    : td_bundle_json(info);
  json_object_set_new(object, "life", json_sprintf("%" PRIu64, info->life));
  return object;
}

static bool print_change(void *context, const td_bundle_info *info) {
  td_cli *cli = context;
  char name[4 * TD_MAX_NAME_SIZE + 8];
  td_escape(info->name, strlen(info->name), name, sizeof name);
  if (cli->json)
    td_print_json(stdout, change_json(info));
  else if (info->is_removed)
    printf("%s  %s  version %" PRIu64 "\n", name, info->has_expired ? "expired" : "removed",
           info->version);
  else
    printf("%s  %s  %zu tensor%s  %s  version %" PRIu64 "\n", name,
           td_short_device_name(info->device), info->count, td_plural(info->count),
           td_format_size(info->size).text, info->version);
  return fflush(stdout) == 0 && --cli->count > 0;
}

// No name has a colon, so these lines cannot be mistaken for a change.
static bool print_reset(void *context, bool is_complete) {
  const td_cli *cli = context;
  if (cli->json)
    td_print_json(stdout, json_pack("{s:s}", "reset", is_complete ? "end" : "begin"));
  else
    puts(is_complete ? "reset: any other name is gone" : "reset: all the current versions follow");
  return fflush(stdout) == 0;
}

static td_code run(td_cli *cli, td_error *error) {
  if (cli->count == 0) cli->count = UINT64_MAX;
  td_watch watch = {.struct_size = sizeof watch,
                    .name = cli->operands[0],
                    .is_prefix = cli->prefix,
                    .newer_than = cli->newer_than,
                    .wait_ms = td_cli_wait_limit(cli),
                    .life = cli->life,
                    .removals = cli->removals,
                    .visit_reset = cli->removals ? print_reset : NULL};
  TD_TRY(td_cli_connect(cli, error));
  return td_client_watch(cli->client, &watch, print_change, cli, error);
}

const td_command td_command_watch = {
    .name = "watch",
    .operands = "NAME",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "print each new version of a name or a prefix",
    .details =
        "Prints a line for the current version, if there is one, and for each new one. If it\n"
        "falls behind, it skips to the latest. With --json, each line is one object.",
    .flags =
        (const td_flag[]){
            {"prefix", 'p', TD_FLAG_SWITCH, NULL, "watch every name that starts with NAME",
             TD_CLI_FIELD(prefix)},
            {"newer-than", 0, TD_FLAG_COUNT, "VERSION", "leave out the versions up to this",
             TD_CLI_FIELD(newer_than)},
            {"life", 0, TD_FLAG_COUNT, "LIFE", "the life that --json showed with that version",
             TD_CLI_FIELD(life), .most = UINT64_MAX},
            {"removals", 0, TD_FLAG_SWITCH, NULL, "print removals, expiries and resets too",
             TD_CLI_FIELD(removals)},
            {"count", 0, TD_FLAG_COUNT, "N", "exit after N changes", TD_CLI_FIELD(count),
             .least = 1},
            {0},
        },
    .run = run,
};
