#include "client/cli/cli.h"
#include "client/cli/print.h"
#include "client/cli/reported.h"

struct sweep {
  td_cli *cli;
  size_t removed;
  bool has_found;
  td_code code;
  td_error *error;
};

// Somebody else may have removed the bundle since it was listed.
static bool remove_listed(void *context, const td_bundle_info *info) {
  struct sweep *self = context;
  self->has_found = true;
  self->code = td_client_remove(self->cli->client, info->name, self->error);
  if (self->code == TD_OK && self->cli->json)
    td_print_json_element(&self->removed, td_text_json(info->name));
  else if (self->code == TD_OK)
    self->removed++;
  if (self->code == TD_NOT_FOUND) self->code = TD_OK;
  return self->code == TD_OK;
}

static td_code remove_under_each(struct sweep *self) {
  const td_cli *cli = self->cli;
  const char *unmatched = NULL;
  for (size_t i = 0; i < cli->operand_count; i++) {
    self->has_found = false;
    TD_TRY(td_client_list(cli->client, cli->operands[i], NULL, remove_listed, self, self->error));
    TD_TRY(self->code);
    if (!self->has_found) unmatched = cli->operands[i];
  }
  if (!unmatched || cli->force) return TD_OK;
  return td_fail(self->error, TD_NOT_FOUND, "no bundle's name starts with %s",
                 td_quote(unmatched).text);
}

static td_code remove_by_prefix(td_cli *cli, td_error *error) {
  // An empty prefix is more often a shell variable that is not set than a wish to remove all.
  for (size_t i = 0; i < cli->operand_count; i++) {
    if (!*cli->operands[i])
      return td_fail(error, TD_INVALID_ARGUMENT, "an empty prefix would remove every bundle");
  }
  TD_TRY(td_cli_connect(cli, error));
  struct sweep self = {.cli = cli, .error = error};
  td_code code = remove_under_each(&self);
  if (cli->json)
    td_print_json_end(self.removed);
  else if (!cli->quiet && (code == TD_OK || self.removed > 0))
    printf("removed %zu bundle%s\n", self.removed, td_plural(self.removed));
  return code;
}

static td_code run(td_cli *cli, td_error *error) {
  return cli->prefix ? remove_by_prefix(cli, error)
                     : td_cli_remove_each(cli, td_client_remove, error);
}

const td_command td_command_rm = {
    .name = "rm",
    .operands = "NAME...",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "remove bundles",
    .details = "Removes bundles, with their kept versions. A fetch that is under way still gets\n"
               "its whole version. With --prefix the bundles go one by one, in the order of their\n"
               "names, so one that is sent meanwhile may stay.",
    .flags =
        (const td_flag[]){
            {"force", 'f', TD_FLAG_SWITCH, NULL, "a missing bundle is no failure",
             TD_CLI_FIELD(force)},
            {"prefix", 'p', TD_FLAG_SWITCH, NULL, "remove every name that starts with a NAME",
             TD_CLI_FIELD(prefix)},
            {0},
        },
    .run = run,
};
