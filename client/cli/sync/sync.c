// The sync command, which copies bundles with their histories from one site to another.
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/units.h"
#include "client/cli/print.h"
#include "client/cli/sync/reader.h"

enum { MAX_ATTEMPTS = 10 }; // For a name whose versions go while they are being copied.

typedef enum outcome { COPIED, UNCHANGED, EXPIRED, REMOVED, FAILED, OUTCOME_COUNT } outcome;

static const char *const outcome_names[] = {"copied", "unchanged", "expired", "removed", "failed"};

struct syncing {
  td_cli *cli;
  const char *prefix;
  td_client *other_client; // For --to-server.
  td_site *source;
  td_site *destination;
  size_t counts[OUTCOME_COUNT];
  size_t printed;
  uint64_t copied_size;
  td_code last_failure;
  bool is_stopped; // The last failure would strike every further name too.
};

// One name

static td_code describe_source(const struct syncing *self, td_sync_task *task, td_error *error) {
  td_site *source = self->source;
  td_site *destination = self->destination;
  TD_TRY(td_site_blame(
      source, source->ops->describe(source, task->name, &task->arena, &task->wanted, error),
      error));
  for (size_t i = 0; i < task->wanted.count; i++) {
    td_sync_version *version = &task->wanted.versions[i];
    if (!*version->content.text)
      return td_fail(error, TD_DATA_LOSS, "version %llu at the source is damaged",
                     (unsigned long long)version->number);
    if (destination->ops->choose_device)
      TD_TRY(td_site_blame(destination,
                           destination->ops->choose_device(destination, &version->device, error),
                           error));
  }
  return TD_OK;
}

static td_code describe_destination(const struct syncing *self, td_sync_task *task,
                                    td_error *error) {
  td_site *site = self->destination;
  td_code code = site->ops->describe(site, task->name, &task->arena, &task->held, error);
  if (code != TD_DATA_LOSS) return td_site_blame(site, code, error);
  task->held = (td_sync_history){0};
  return self->cli->force ? TD_OK
                          : td_wrap(error, code, "give --force to replace %s's", site->role);
}

static td_code refuse_overwriting(const td_sync_task *task, td_error *error) {
  td_sync_history held = task->held;
  bool has_same_current =
      strcmp(td_sync_current(held)->content.text, td_sync_current(task->wanted)->content.text) == 0;
  return td_fail(error, TD_ALREADY_EXISTS, "the destination has %s; give --force to replace it",
                 has_same_current
                     ? "it with another history, device, keep, expiry or mark for eviction"
                     : "a version that does not lead to the source's");
}

// Nothing is given up for a history that will turn out to be damaged.
static td_code prepare_overwriting(const td_sync_task *task, td_error *error) {
  for (size_t i = 0; task->source->may_hide_damage && i < task->wanted.count; i++)
    TD_TRY(td_sync_check(task, task->source, &task->wanted.versions[i], error));
  return TD_OK;
}

// `is_new` tells whether all that the destination has of the name was put there by this run.
static td_code attempt(const struct syncing *self, td_sync_task *task, bool *inout_is_new,
                       outcome *out_outcome, td_error *error) {
  TD_TRY(describe_source(self, task, error));
  *out_outcome = task->wanted.count == 0 ? REMOVED : EXPIRED;
  if (task->wanted.count == 0) return TD_OK;
  uint64_t expires = td_sync_current(task->wanted)->expires;
  if (expires && expires <= td_wall_now()) return TD_OK;

  TD_TRY(describe_destination(self, task, error));
  *inout_is_new = task->held.count == 0 ||
                  (*inout_is_new && td_sync_current(task->held)->number == task->last_placed);
  if (!td_sync_leads_to(task->held, task->wanted))
    TD_TRY(self->cli->force || *inout_is_new ? prepare_overwriting(task, error)
                                             : refuse_overwriting(task, error));
  TD_TRY(self->destination->ops->write(self->destination, task, error));
  bool is_unchanged = task->copied_count == 0 && td_sync_is_same(task->held, task->wanted);
  *out_outcome = is_unchanged ? UNCHANGED : COPIED;
  return TD_OK;
}

static td_code sync_name(const struct syncing *self, td_sync_task *task, outcome *out_outcome,
                         td_error *error) {
  bool is_new = false;
  for (int count = 1;; count++) {
    td_arena_clear(&task->arena);
    td_code code = attempt(self, task, &is_new, out_outcome, error);
    if (code != TD_NOT_FOUND && code != TD_ABORTED) return code;
    if (count == MAX_ATTEMPTS)
      return td_wrap(
          error, TD_ABORTED,
          "it changes faster than it can be copied, or the destination evicts it for lack of room");
  }
}

// All the names

static void print_outcome(struct syncing *self, const td_sync_task *task, outcome result) {
  self->counts[result]++;
  self->copied_size += task->copied_size;
  if (self->cli->json)
    td_print_json_element(&self->printed,
                          json_pack("{s:s?, s:s, s:I, s:I}", "name", task->name, "status",
                                    outcome_names[result], "versions_copied",
                                    (json_int_t)task->copied_count, "bytes_copied",
                                    (json_int_t)task->copied_size));
  else if (result == COPIED && !self->cli->quiet)
    printf("copied %s: %zu version%s, %s\n", td_quote(task->name).text, task->copied_count,
           td_plural(task->copied_count), td_format_size(task->copied_size).text);
}

static bool concerns_one_name(td_code code) {
  return code == TD_ALREADY_EXISTS || code == TD_ABORTED || code == TD_DATA_LOSS ||
         code == TD_INVALID_ARGUMENT || code == TD_FAILED_PRECONDITION ||
         code == TD_RESOURCE_EXHAUSTED;
}

static bool visit_name(void *context, const char *name, const td_error *damage) {
  struct syncing *self = context;
  td_sync_task task = {.cli = self->cli, .source = self->source, .name = damage ? NULL : name};
  outcome result = FAILED;
  td_error error;
  td_code code = damage ? td_fail(&error, TD_DATA_LOSS, "%s", damage->message)
                        : sync_name(self, &task, &result, &error);
  print_outcome(self, &task, code ? FAILED : result);
  td_arena_fini(&task.arena);
  if (code == TD_OK) return true;
  td_cli_report(self->cli, td_wrap(&error, code, "%s", td_quote(name).text), &error);
  self->last_failure = code;
  self->is_stopped = !concerns_one_name(code);
  return !self->is_stopped;
}

static td_code sync_all(struct syncing *self, td_error *error) {
  td_code code = self->source->ops->list(self->source, self->prefix, visit_name, self, error);
  const size_t *counts = self->counts;
  if (self->cli->json) {
    td_print_json_end(self->printed);
  } else if (!self->cli->quiet) {
    printf("%zu copied (%s), %zu unchanged", counts[COPIED], td_format_size(self->copied_size).text,
           counts[UNCHANGED]);
    for (outcome other = EXPIRED; other < OUTCOME_COUNT; other++) {
      if (counts[other]) printf(", %zu %s", counts[other], outcome_names[other]);
    }
    putchar('\n');
  }
  size_t seen = 0;
  for (outcome each = COPIED; each < OUTCOME_COUNT; each++)
    seen += counts[each];
  if (code == TD_OK && seen == 0 && self->cli->from_folder && !td_is_empty(self->prefix))
    return td_fail(error, TD_NOT_FOUND, "the backup has no name that starts with %s",
                   td_quote(self->prefix).text);
  if (code || !self->last_failure) return td_site_blame(self->source, code, error);
  if (self->is_stopped)
    return td_fail(error, self->last_failure, "the sync has stopped; run it again to go on");
  return td_fail(error, self->last_failure, "%zu bundle%s could not be copied", counts[FAILED],
                 td_plural(counts[FAILED]));
}

// The two sites

static td_code check_flags(const td_cli *cli, td_error *error) {
  const td_cli_server *to = &cli->to_server;
  // An empty address would stand for the default daemon.
  if (!!to->address + !!cli->to_folder + !!cli->from_folder != 1 || (to->address && !*to->address))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "give one of --to-server ADDR, --to-folder FOLDER and --from-folder FOLDER");
  if (!to->address &&
      (to->token_file || to->tls_ca || to->tls_cert || to->tls_key || to->tls_server_name))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "--to-token-file and the --to-tls flags are only for --to-server");
  if (cli->to_folder ? cli->device != NULL : cli->check)
    return td_fail(error, TD_INVALID_ARGUMENT, "%s",
                   cli->check && !cli->to_folder ? "--check is only for --to-folder"
                                                 : "--fallback-device is not for --to-folder");
  return TD_OK;
}

static bool end_watch(void *context, const td_bundle_info *info) {
  (void)context;
  (void)info;
  return false;
}

// Each run of each daemon has a random number, which only a watch tells.
static td_code find_life(td_client *client, const char *prefix, uint64_t *out_life,
                         td_error *error) {
  td_watch_position position;
  td_watch watch = {
      .struct_size = sizeof watch, .name = prefix, .is_prefix = true, .position = &position};
  TD_TRY(td_client_watch(client, &watch, end_watch, NULL, error));
  *out_life = position.life;
  return TD_OK;
}

// The credentials in the environment are for --server, and the other daemon must not see them.
static td_code connect_other(struct syncing *self, td_error *error) {
  static const char *const variables[] = {"TENSORD_TOKEN_FILE", "TENSORD_TLS_CA",
                                          "TENSORD_TLS_CERT", "TENSORD_TLS_KEY"};
  for (size_t i = 0; i < TD_COUNT_OF(variables); i++)
    unsetenv(variables[i]);
  TD_TRY(td_cli_open_client(self->cli, &self->cli->to_server, &self->other_client, error));
  uint64_t lives[2];
  TD_TRY(find_life(self->cli->client, self->prefix, &lives[0], error));
  TD_TRY(find_life(self->other_client, self->prefix, &lives[1], error));
  if (lives[0] != lives[1]) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "it is the same daemon as the source");
}

static td_code open_source(struct syncing *self, td_error *error) {
  td_cli *cli = self->cli;
  if (cli->from_folder) return td_folder_site_create(cli->from_folder, false, &self->source, error);
  TD_TRY(td_cli_connect(cli, error));
  return td_daemon_site_create(cli->client, NULL, &self->source, error);
}

static td_code open_destination(struct syncing *self, td_error *error) {
  td_cli *cli = self->cli;
  if (cli->to_folder) return td_folder_site_create(cli->to_folder, true, &self->destination, error);
  TD_TRY(cli->from_folder ? td_cli_connect(cli, error) : connect_other(self, error));
  return td_daemon_site_create(cli->from_folder ? cli->client : self->other_client, cli->device,
                               &self->destination, error);
}

static td_code open_sites(struct syncing *self, td_error *error) {
  td_code code = open_source(self, error);
  if (code) return td_wrap(error, code, "the source");
  code = open_destination(self, error);
  if (code) return td_wrap(error, code, "the destination");
  self->source->role = "the source";
  self->destination->role = "the destination";
  return TD_OK;
}

static td_code run(td_cli *cli, td_error *error) {
  TD_TRY(check_flags(cli, error));
  struct syncing self = {.cli = cli, .prefix = cli->operand_count ? cli->operands[0] : ""};
  td_code code = open_sites(&self, error);
  if (code == TD_OK) code = sync_all(&self, error);
  if (self.source) self.source->ops->destroy(self.source);
  if (self.destination) self.destination->ops->destroy(self.destination);
  td_client_close(self.other_client);
  return code;
}

const td_command td_command_sync = {
    .name = "sync",
    .operands = "[PREFIX]",
    .most_operands = 1,
    .summary = "copy bundles to another daemon, or to a backup folder and back",
    .details =
        "Copies all bundles, or those whose names start with PREFIX, with their kept versions,\n"
        "metadata, device, keep, expiry and mark for eviction, and checks each by its digest.\n"
        "It copies only what the destination lacks, so it can be run again. Without --force it\n"
        "only adds, and it never removes a name that the source lacks. A daemon gives the copies\n"
        "its own version numbers, in the same order. The daemon of --to-server gets only the\n"
        "--to flags' credentials, and none from the environment.",
    .flags =
        (const td_flag[]){
            {"to-folder", 0, TD_FLAG_TEXT, "FOLDER", "back the daemon up into this folder",
             TD_CLI_FIELD(to_folder)},
            {"from-folder", 0, TD_FLAG_TEXT, "FOLDER", "restore this backup into the daemon",
             TD_CLI_FIELD(from_folder)},
            {"to-server", 0, TD_FLAG_TEXT, "ADDR", "copy the daemon's bundles to this other daemon",
             TD_CLI_FIELD(to_server.address)},
            {"to-token-file", 0, TD_FLAG_TEXT, "FILE", "holds the token for the other daemon",
             TD_CLI_FIELD(to_server.token_file)},
            {"to-tls-ca", 0, TD_FLAG_TEXT, "FILE", "the CAs to trust for it (the system's)",
             TD_CLI_FIELD(to_server.tls_ca)},
            {"to-tls-cert", 0, TD_FLAG_TEXT, "FILE", "the client certificate to present to it",
             TD_CLI_FIELD(to_server.tls_cert)},
            {"to-tls-key", 0, TD_FLAG_TEXT, "FILE", "that certificate's key (in that file)",
             TD_CLI_FIELD(to_server.tls_key)},
            {"to-tls-server-name", 0, TD_FLAG_TEXT, "NAME",
             "the name that its certificate must have (HOST)",
             TD_CLI_FIELD(to_server.tls_server_name)},
            {"force", 'f', TD_FLAG_SWITCH, NULL, "replace a history that differs from the source's",
             TD_CLI_FIELD(force)},
            {"fallback-device", 0, TD_FLAG_TEXT, "DEVICE",
             "for bundles whose device the destination lacks", TD_CLI_FIELD(device)},
            {"check", 0, TD_FLAG_SWITCH, NULL, "read the backup's files, and mend the damaged ones",
             TD_CLI_FIELD(check)},
            {0},
        },
    .run = run,
};
