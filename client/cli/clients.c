#include "client/cli/clients.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "base/units.h"
#include "client/cli/cli.h"
#include "client/cli/print.h"
#include "client/cli/reported.h"

enum { BUSY_MILLISECONDS = 1000 };

td_phrase td_client_origin(const td_client_info *info) {
  td_phrase phrase = {"local"};
  if (*info->address && info->has_uid)
    snprintf(phrase.text, sizeof phrase.text, "%.64s, uid %" PRIu32, info->address, info->uid);
  else if (*info->address)
    snprintf(phrase.text, sizeof phrase.text, "%.64s", info->address);
  else if (info->pid)
    snprintf(phrase.text, sizeof phrase.text, "pid %" PRIu32 ", uid %" PRIu32, info->pid,
             info->uid);
  else if (info->has_uid)
    snprintf(phrase.text, sizeof phrase.text, "uid %" PRIu32, info->uid);
  return phrase;
}

// A client that makes small requests is nearly always between two of them.
td_phrase td_client_state(const td_client_info *info, const td_activity_info *activity) {
  const char *state = info->is_gone ? "gone" : activity ? activity->state : "idle";
  uint64_t age_ms = activity && !info->is_gone ? activity->age_ms : info->quiet_ms;
  td_phrase phrase;
  if (age_ms < BUSY_MILLISECONDS)
    snprintf(phrase.text, sizeof phrase.text, "%.32s", activity ? state : "active");
  else if (age_ms < 2000)
    snprintf(phrase.text, sizeof phrase.text, "%.32s 1s", state);
  else
    snprintf(phrase.text, sizeof phrase.text, "%.32s %.32s", state,
             td_format_duration(age_ms).text);
  return phrase;
}

static json_t *optional_count_json(bool is_known, uint64_t count) {
  return is_known ? td_count_json(count) : json_null();
}

static json_t *activity_json(const td_activity_info *info) {
  return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "op", td_text_json(info->op),
                   "state", td_text_json(info->state), "name", td_optional_text_json(info->name),
                   "version", optional_count_json(info->version, info->version), "done",
                   td_count_json(info->done), "size", optional_count_json(info->size, info->size),
                   "held", td_count_json(info->held), "age_ms", td_count_json(info->age_ms));
}

json_t *td_client_json(const td_client_info *info) {
  json_t *activities = json_array();
  for (size_t i = 0; i < info->activity_count; i++)
    json_array_append_new(activities, activity_json(info->activities[i]));
  const struct {
    const char *key;
    json_t *value;
  } members[] = {{"id", td_count_json(info->id)},
                 {"address", td_optional_text_json(info->address)},
                 {"uid", optional_count_json(info->has_uid, info->uid)},
                 {"pid", optional_count_json(info->pid, info->pid)},
                 {"name", td_optional_text_json(info->name)},
                 {"token_name", td_optional_text_json(info->token_name)},
                 {"protocol", td_optional_text_json(info->protocol)},
                 {"tls", json_boolean(info->has_tls)},
                 {"gone", json_boolean(info->is_gone)},
                 {"age_ms", td_count_json(info->age_ms)},
                 {"quiet_ms", td_count_json(info->quiet_ms)},
                 {"bytes_received", td_count_json(info->bytes_received)},
                 {"bytes_sent", td_count_json(info->bytes_sent)},
                 {"last_name", td_optional_text_json(info->last_name)},
                 {"last_version", optional_count_json(info->last_version, info->last_version)},
                 {"held", td_count_json(info->held)},
                 {"activity_count", td_count_json(info->activity_total)},
                 {"activities", activities}};
  json_t *object = json_object();
  for (size_t i = 0; i < TD_COUNT_OF(members); i++)
    json_object_set_new(object, members[i].key, members[i].value);
  return object;
}

static void add_or_dash(td_table *table, const char *text) {
  td_table_add(table, *text ? text : "-");
}

// Adds the cells from STATE to HELD.
static void add_activity(td_table *table, const td_client_info *info,
                         const td_activity_info *activity) {
  td_table_add(table, td_client_state(info, activity).text);
  if (!activity) {
    td_table_add_titles(table, "-,-,-");
    return;
  }
  td_table_addf(table, "%.32s%s%s", activity->op, *activity->name ? " " : "", activity->name);
  if (activity->size)
    td_table_addf(table, "%u%% of %s", td_percent(activity->done, activity->size),
                  td_format_size(activity->size).text);
  else
    td_table_add(table, "-");
  td_table_add(table, activity->held ? td_format_size(activity->held).text : "-");
}

// A client has a row for each of its activities.
static void add_client(td_table *table, const td_client_info *info) {
  td_table_addf(table, "%" PRIu64, info->id);
  td_table_add(table, td_client_origin(info).text);
  add_or_dash(table, info->name);
  add_or_dash(table, info->token_name);
  add_activity(table, info, info->activity_count ? info->activities[0] : NULL);
  if (info->last_version)
    td_table_addf(table, "%.990s@%" PRIu64, info->last_name, info->last_version);
  else
    td_table_add(table, "-");
  for (size_t i = 1; i < info->activity_count; i++) {
    td_table_add_titles(table, ",,,,");
    add_activity(table, info, info->activities[i]);
    td_table_add(table, "-");
  }
  if (info->activity_total <= info->activity_count) return;
  td_table_add_titles(table, ",,,,-");
  td_table_addf(table, "and %" PRIu64 " more", info->activity_total - info->activity_count);
  td_table_add_titles(table, "-,-,-");
}

static td_code drop(td_cli *cli, td_error *error) {
  TD_TRY(td_client_drop_client(cli->client, cli->drop, error));
  if (cli->json)
    td_print_json(stdout, json_pack("{s:o}", "dropped", td_count_json(cli->drop)));
  else if (!cli->quiet)
    printf("dropped client %" PRIu64 "\n", cli->drop);
  return TD_OK;
}

static td_code run(td_cli *cli, td_error *error) {
  TD_TRY(td_cli_connect(cli, error));
  if (cli->drop) return drop(cli, error);
  td_client_report *report;
  TD_TRY(td_client_list_clients(cli->client, 0, &report, error));
  td_listing listing = {
      cli->json, .table = td_table_titled(
                     "rlllllrrl", "ID,FROM,NAME,TOKEN,STATE,REQUEST,PROGRESS,HELD,LAST RECEIVED")};
  for (size_t i = 0; i < report->count; i++) {
    const td_client_info *info = report->clients[i];
    if (info->is_self) continue;
    if (cli->json)
      td_print_json_element(&listing.json_count, td_client_json(info));
    else
      add_client(&listing.table, info);
  }
  td_client_report_free(report);
  return td_listing_finish(&listing, TD_OK, error);
}

const td_command td_command_clients = {
    .name = "clients",
    .operands = "",
    .summary = "list the daemon's clients, or drop one",
    .details =
        "Lists the daemon's other connections: where each is from, the name that it gives itself,\n"
        "the name of its token, what it is doing, the room that it holds, and the last version\n"
        "that it has received. A client that is gone is listed while a draft of its waits for a\n"
        "writer. With rights to only some prefixes, you see only your own token's clients.",
    .flags =
        (const td_flag[]){
            {"drop", 0, TD_FLAG_COUNT, "ID", "close this client's connection, and abort its drafts",
             TD_CLI_FIELD(drop), .least = 1},
            {0},
        },
    .run = run,
};
