#include <inttypes.h>

#include "base/units.h"
#include "client/cli/cli.h"
#include "client/cli/followers.h"
#include "client/cli/print.h"
#include "client/cli/reported.h"
#include "client/cli/rights.h"

static const char *rights_of(const td_daemon_status *status) {
  return status->may_write ? "read-write" : "read-only";
}

static bool add_device_json(void *devices, const td_device_info *info) {
  json_array_append_new(devices, td_device_json(info));
  return true;
}

static json_t *ops_json(const td_daemon_status *status) {
  json_t *ops = json_array();
  for (size_t i = 0; i < status->op_count; i++) {
    const td_op_total *total = &status->ops[i];
    json_array_append_new(ops,
                          json_pack("{s:s, s:s, s:I}", "op", total->op, "code",
                                    td_code_name(total->code), "count", (json_int_t)total->count));
  }
  return ops;
}

static json_t *status_json(const td_daemon_status *status, json_t *devices) {
  json_t *object = json_pack(
      "{s:s, s:I, s:I, s:I, s:I, s:I, s:I, s:s, s:O, s:o}", "version", status->version, "uptime_ms",
      (json_int_t)status->uptime_ms, "connections", (json_int_t)status->connections,
      "connection_limit", (json_int_t)status->connection_limit, "memory_used",
      (json_int_t)status->memory_used, "memory_limit", (json_int_t)status->memory_limit,
      "bytes_saved", (json_int_t)status->bytes_saved, "rights", rights_of(status), "devices",
      devices, "ops", ops_json(status));
  json_object_set_new(object, "bytes_received", td_count_json(status->bytes_received));
  json_object_set_new(object, "bytes_sent", td_count_json(status->bytes_sent));
  td_add_rights_json(status, object);
  td_add_followers_json(status, object);
  return object;
}

static td_code print_json(td_cli *cli, const td_daemon_status *status, td_error *error) {
  json_t *devices = json_array();
  td_code code = td_client_devices(cli->client, add_device_json, devices, error);
  if (code == TD_OK) td_print_json(stdout, status_json(status, devices));
  json_decref(devices);
  return code;
}

static td_code print_summary(const td_daemon_status *status, td_error *error) {
  uint64_t seconds = status->uptime_ms / 1000;
  td_table table = {.alignment = "ll"};
  td_table_add(&table, "Version:");
  td_table_add(&table, status->version);
  td_table_add(&table, "Uptime:");
  td_table_addf(&table, "%" PRIu64 "d %02d:%02d:%02d", seconds / 86400, (int)(seconds / 3600 % 24),
                (int)(seconds / 60 % 60), (int)(seconds % 60));
  td_table_add(&table, "Connections:");
  td_table_addf(&table, "%" PRIu64 " of %" PRIu64, status->connections, status->connection_limit);
  td_table_add(&table, "Memory:");
  td_table_addf(&table, "%s of %s", td_format_size(status->memory_used).text,
                td_format_size(status->memory_limit).text);
  td_table_add(&table, "Bytes saved:");
  td_table_add(&table, td_format_size(status->bytes_saved).text);
  td_table_add(&table, "Your rights:");
  td_table_add(&table, rights_of(status));
  td_table_add_rights(&table, status);
  return td_table_finish(&table, TD_OK, error);
}

static bool add_device_row(void *table, const td_device_info *info) {
  td_table_add_device(table, info);
  return true;
}

static td_code print_ops(const td_daemon_status *status, td_error *error) {
  td_table table = td_table_titled("llr", "OP,STATUS,COUNT");
  for (size_t i = 0; i < status->op_count; i++) {
    td_table_add(&table, status->ops[i].op);
    td_table_add(&table, td_code_name(status->ops[i].code));
    td_table_addf(&table, "%" PRIu64, status->ops[i].count);
  }
  return td_table_finish(&table, TD_OK, error);
}

static td_code print_tables(td_cli *cli, const td_daemon_status *status, td_error *error) {
  TD_TRY(print_summary(status, error));
  putchar('\n');
  td_table table = td_device_table();
  TD_TRY(td_table_finish(&table, td_client_devices(cli->client, add_device_row, &table, error),
                         error));
  TD_TRY(td_print_sources(status, error));
  TD_TRY(td_print_followers(status, &cli->arena, error));
  if (status->op_count == 0) return TD_OK;
  putchar('\n');
  return print_ops(status, error);
}

static td_code run(td_cli *cli, td_error *error) {
  TD_TRY(td_cli_connect(cli, error));
  td_daemon_status *status;
  TD_TRY(td_client_status(cli->client, &status, error));
  td_code code = (cli->json ? print_json : print_tables)(cli, status, error);
  td_daemon_status_free(status);
  return code;
}

const td_command td_command_status = {
    .name = "status",
    .operands = "",
    .summary = "show how the daemon is doing",
    .details =
        "Shows the daemon's version, uptime, connections, memory and devices, the bytes that\n"
        "deltas and compression have saved, what you may do there, and how the requests since\n"
        "its start have ended. It also shows the daemons that it follows, and draws the tree of\n"
        "its followers, each with its lag, its relay and its last error.",
    .run = run,
};
