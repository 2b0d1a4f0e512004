// What tensorctl's commands share.
#ifndef TD_CLI_CLI_H
#define TD_CLI_CLI_H

#include <jansson.h>
#include <stddef.h>

#include "base/error.h"
#include "base/flags.h"
#include "base/memory/arena.h"
#include "base/text.h"
#include "tensord/client.h"

// A daemon, and how to be admitted to it.
typedef struct td_cli_server {
  const char *address;
  const char *token_file;
  const char *tls_ca;
  const char *tls_cert;
  const char *tls_key;
  const char *tls_server_name;
} td_cli_server;

// One run of the program: the flags of every command, and what lasts until it exits.
typedef struct td_cli {
  td_cli_server server;
  uint64_t timeout;
  uint64_t reconnect; // TD_CLI_UNSET, since 0 means never.
  uint64_t keepalive;
  bool wait_for_daemon;
  const char *encoding;
  const char *client_name;
  bool json;
  bool quiet;
  bool help;
  bool version;

  const char *name;
  const char *device;
  const char *output;
  const char *format;
  bool values;
  uint64_t head;
  bool force;
  bool if_absent;
  uint64_t if_version;
  uint64_t ttl;
  bool wait;
  uint64_t newer_than;
  const char *rows;
  const char *box;
  uint64_t kept_version;
  uint64_t from_version;
  bool check;
  td_flag_list base;
  bool no_digest;
  uint64_t keep;
  bool update;
  uint64_t wait_for;
  bool removals;
  uint64_t life;
  bool take;
  bool no_metadata;
  bool no_files;
  bool prefix;
  const char *after;
  uint64_t count;
  uint64_t size;
  uint64_t window;
  uint64_t duration;
  bool library;
  const char *entry;
  td_flag_list inputs;
  td_flag_list outputs;
  td_flag_list pairs;
  td_cli_server to_server;
  const char *to_folder;
  const char *from_folder;
  uint64_t drop;
  uint64_t interval;
  uint64_t max_length;
  uint64_t max_size;
  bool drop_oldest;
  uint64_t lease;
  bool evictable;

  char **operands;
  size_t operand_count;
  td_cancel_check *should_cancel; // Optional, for the clients that are opened. It gets no context.
  td_client *client;
  td_arena arena;
} td_cli;

#define TD_CLI_UNSET UINT64_MAX

#define TD_CLI_FIELD(name) .offset = offsetof(td_cli, name)

typedef struct td_command {
  const char *name;
  const char *operands;
  size_t least_operands;
  size_t most_operands;
  const char *summary;
  const char *details;
  const td_flag *flags; // May be NULL.
  td_code (*run)(td_cli *cli, td_error *error);
} td_command;

extern const td_command td_command_send;
extern const td_command td_command_get;
extern const td_command td_command_ls;
extern const td_command td_command_stat;
extern const td_command td_command_diff;
extern const td_command td_command_rm;
extern const td_command td_command_cp;
extern const td_command td_command_mv;
extern const td_command td_command_history;
extern const td_command td_command_rollback;
extern const td_command td_command_watch;
extern const td_command td_command_verify;
extern const td_command td_command_sync;
extern const td_command td_command_push;
extern const td_command td_command_pop;
extern const td_command td_command_queues;
extern const td_command td_command_rm_queue;
extern const td_command td_command_import;
extern const td_command td_command_register;
extern const td_command td_command_unregister;
extern const td_command td_command_functions;
extern const td_command td_command_ops;
extern const td_command td_command_call;
extern const td_command td_command_devices;
extern const td_command td_command_status;
extern const td_command td_command_clients;
extern const td_command td_command_top;
extern const td_command td_command_bench;

// Checks the value of --encoding.
TD_MUST_USE td_code td_cli_check_encoding(const char *text, td_error *error);

// Without --encoding, this is TD_ENCODING_DEFAULT.
td_encoding td_cli_encoding(const td_cli *cli);

// The caller closes the result.
TD_MUST_USE td_code td_cli_open_client(const td_cli *cli, const td_cli_server *server,
                                       td_client **out_client, td_error *error);

// Sets `cli->client`.
TD_MUST_USE td_code td_cli_connect(td_cli *cli, td_error *error);

// Reads the operands as NAME or NAME:TENSOR, all of one bundle, and --rows, --box and --at. It cuts
// the operands at the colon.
TD_MUST_USE td_code td_cli_selection(td_cli *cli, td_fetch *out_fetch, td_error *error);

// Gives the TENSOR by which a selection chose its result's tensor `index`, or NULL if it chose all.
const char *td_cli_tensor_key(const td_fetch *fetch, size_t index);

// Splits each of `cli->pairs` at its first equals sign. `usage` shows the flag's form.
TD_MUST_USE td_code td_cli_pairs(td_cli *cli, const char *usage, const td_metadata **out_pairs,
                                 td_error *error);

typedef td_code td_remover(td_client *client, const char *name, td_error *error);

// Removes what each operand names, going on past any that is missing.
TD_MUST_USE td_code td_cli_remove_each(td_cli *cli, td_remover *remove_one, td_error *error);

// Each td_cli_*placed* function describes the version that the client's last call placed, and the
// one that it replaced.
json_t *td_cli_placed_json(const td_cli *cli, const char *name, uint64_t version);
td_phrase td_cli_placed_text(const td_cli *cli, uint64_t version);
void td_cli_confirm_placed(const td_cli *cli, const char *name, uint64_t version);

// Each of these describes the size of the client's last send or fetch, and what was saved of it.
void td_cli_add_traffic_json(const td_cli *cli, json_t *object);
td_phrase td_cli_traffic_text(const td_cli *cli, uint64_t size);

// How long a command that waits may do so.
int64_t td_cli_wait_limit(const td_cli *cli);

// Prints a warning on standard error.
void td_cli_warn(const td_cli *cli, const char *format, ...) TD_PRINTF(2);

// Prints a failure on standard error.
void td_cli_report(const td_cli *cli, td_code code, const td_error *error);

#endif
