#include <errno.h>
#include <jansson.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/address.h"
#include "base/numbers.h"
#include "base/text.h"
#include "client/cli/cli.h"

static const td_command *const commands[] = {
    &td_command_send,      &td_command_get,     &td_command_ls,       &td_command_stat,
    &td_command_diff,      &td_command_rm,      &td_command_cp,       &td_command_mv,
    &td_command_watch,     &td_command_history, &td_command_rollback, &td_command_verify,
    &td_command_sync,      &td_command_push,    &td_command_pop,      &td_command_queues,
    &td_command_rm_queue,  &td_command_import,  &td_command_register, &td_command_unregister,
    &td_command_functions, &td_command_ops,     &td_command_call,     &td_command_devices,
    &td_command_status,    &td_command_clients, &td_command_top,      &td_command_bench,
};

static const td_flag common_flags[] = {
    {"server", 's', TD_FLAG_TEXT, "ADDR",
     "[tls:]HOST:PORT or unix:PATH ($TENSORD_ADDR, or " TD_DEFAULT_ADDRESS ")",
     TD_CLI_FIELD(server.address)},
    {"token-file", 0, TD_FLAG_TEXT, "FILE", "holds the token to present ($TENSORD_TOKEN_FILE)",
     TD_CLI_FIELD(server.token_file)},
    {"tls-ca", 0, TD_FLAG_TEXT, "FILE", "the CAs to trust ($TENSORD_TLS_CA, or the system's)",
     TD_CLI_FIELD(server.tls_ca)},
    {"tls-cert", 0, TD_FLAG_TEXT, "FILE", "the client certificate to present ($TENSORD_TLS_CERT)",
     TD_CLI_FIELD(server.tls_cert)},
    {"tls-key", 0, TD_FLAG_TEXT, "FILE", "its key ($TENSORD_TLS_KEY, or in that file)",
     TD_CLI_FIELD(server.tls_key)},
    {"tls-server-name", 0, TD_FLAG_TEXT, "NAME",
     "the name that the daemon's certificate must have (HOST)",
     TD_CLI_FIELD(server.tls_server_name)},
    {"timeout", 0, TD_FLAG_DURATION, "TIME", "give up on a step or a wait after this long",
     TD_CLI_FIELD(timeout)},
    {"reconnect", 0, TD_FLAG_DURATION, "TIME",
     "retry a lost connection this long; 0: never (--timeout, or 10s)", TD_CLI_FIELD(reconnect)},
    {"wait-for-daemon", 0, TD_FLAG_SWITCH, NULL, "retry the first connection too",
     TD_CLI_FIELD(wait_for_daemon)},
    {"keepalive", 0, TD_FLAG_DURATION, "TIME",
     "take a host that is silent this long for dead (30s)", TD_CLI_FIELD(keepalive), .least = 1000},
    {"encoding", 0, TD_FLAG_TEXT, "ENCODING",
     "auto, plain, delta or compress ($TENSORD_ENCODING, or auto)", TD_CLI_FIELD(encoding),
     .check = td_cli_check_encoding},
    {"client-name", 0, TD_FLAG_TEXT, "TEXT",
     "how `clients` shows this process ($TENSORD_CLIENT_NAME)", TD_CLI_FIELD(client_name)},
    {"json", 0, TD_FLAG_SWITCH, NULL, "print results and errors as JSON", TD_CLI_FIELD(json)},
    {"quiet", 'q', TD_FLAG_SWITCH, NULL, "no progress bar and no confirmations",
     TD_CLI_FIELD(quiet)},
    {"help", 'h', TD_FLAG_SWITCH, NULL, "show help", TD_CLI_FIELD(help)},
    {"version", 0, TD_FLAG_SWITCH, NULL, "show the version", TD_CLI_FIELD(version)},
    {0},
};

static const struct {
  td_code code;
  int status;
  const char *meaning;
} exits[] = {
    {TD_OK, 0, "success"},
    {TD_INTERNAL, 1, "any other failure"},
    {TD_INVALID_ARGUMENT, 2, "bad usage or bad input"},
    {TD_NOT_FOUND, 3, "no such bundle, version, tensor, queue, item, function, op or file"},
    {TD_UNAVAILABLE, 4, "the daemon cannot be reached, or the connection was lost"},
    {TD_DEADLINE_EXCEEDED, 5, "timed out"},
    {TD_RESOURCE_EXHAUSTED, 6, "out of memory or space"},
    {TD_ABORTED, 7,
     "a condition or a check failed, a send would replace other tensors, or a version went away"},
    {TD_DATA_LOSS, 8, "a bundle is damaged"},
    {TD_UNAUTHENTICATED, 9, "access was refused, or the daemon's certificate is bad"},
    {TD_UNKNOWN, 10, "a change may have been made: no answer came, or it was cut short"},
};

static int exit_status(td_code code) {
  if (code == TD_PERMISSION_DENIED) code = TD_UNAUTHENTICATED;
  if (code == TD_ALREADY_EXISTS) code = TD_ABORTED;
  if (code == TD_OUT_OF_RANGE) code = TD_INVALID_ARGUMENT;
  for (size_t i = 0; i < TD_COUNT_OF(exits); i++) {
    if (exits[i].code == code) return exits[i].status;
  }
  return EXIT_FAILURE;
}

static void print_overview(FILE *stream) {
  fputs("Usage: tensorctl COMMAND [FLAG]... [ARGUMENT]...\n\n"
        "Sends tensors to a tensord, gets them back, and has it compute on them.\n\nCommands:\n",
        stream);
  for (size_t i = 0; i < TD_COUNT_OF(commands); i++)
    fprintf(stream, "  %-11s %s\n", commands[i]->name, commands[i]->summary);
  fputs("\nFlags of every command:\n", stream);
  td_flags_print(common_flags, stream);
  fputs("\nExit codes:\n", stream);
  for (size_t i = 0; i < TD_COUNT_OF(exits); i++)
    fprintf(stream, "  %-2d %s\n", exits[i].status, exits[i].meaning);
  fputs("\nFor more on a command: tensorctl COMMAND --help\n", stream);
}

static void print_help(const td_command *command) {
  printf("Usage: tensorctl %s [FLAG]... %s\n\n%s\n\nFlags:\n", command->name, command->operands,
         command->details);
  if (command->flags) td_flags_print(command->flags, stdout);
  td_flags_print(common_flags, stdout);
}

static td_code find_command(const char *name, const td_command **out_command, td_error *error) {
  for (size_t i = 0; i < TD_COUNT_OF(commands); i++) {
    *out_command = commands[i];
    if (strcmp(commands[i]->name, name) == 0) return TD_OK;
  }
  return td_fail(error, TD_INVALID_ARGUMENT, "unknown command %s; see tensorctl --help",
                 td_quote(name).text);
}

// The common flags may stand on either side of the command's name.
static td_code parse(td_cli *cli, int argc, char **argv, const td_command **out_command,
                     td_error *error) {
  int first;
  TD_TRY(td_flags_parse((const td_flag *[]){common_flags, NULL}, TD_FLAGS_FIRST, argc, argv, cli,
                        &first, error));
  if (first < argc && strcmp(argv[first], "help") == 0) {
    cli->help = true;
    first++;
  }
  if (first == argc) return TD_OK;
  argc -= first;
  argv += first;
  TD_TRY(find_command(argv[0], out_command, error));
  TD_TRY(td_flags_parse((const td_flag *[]){common_flags, (*out_command)->flags, NULL},
                        TD_FLAGS_ANYWHERE, argc, argv, cli, &first, error));
  cli->operands = argv + first;
  cli->operand_count = (size_t)(argc - first);
  return TD_OK;
}

static td_code run(td_cli *cli, int argc, char **argv, td_error *error) {
  const td_command *command = NULL;
  TD_TRY(parse(cli, argc, argv, &command, error));
  if (cli->version) {
    puts("tensorctl " TD_VERSION);
  } else if (cli->help && command) {
    print_help(command);
  } else if (!command) {
    print_overview(cli->help ? stdout : stderr);
    if (!cli->help) return td_fail(error, TD_INVALID_ARGUMENT, "no command was given");
  } else if (cli->operand_count < command->least_operands ||
             cli->operand_count > command->most_operands) {
    return td_fail(error, TD_INVALID_ARGUMENT, "usage: tensorctl %s [FLAG]... %s", command->name,
                   command->operands);
  } else {
    TD_TRY(command->run(cli, error));
  }
  if (fflush(stdout) == 0 && !ferror(stdout)) return TD_OK;
  return td_fail_errno(error, errno, "cannot write to standard output");
}

static json_malloc_t usual_json_malloc;

// Jansson would go on, and leave bytes out of what it parses and members out of what it prints.
static void *allocate_json_or_exit(size_t size) {
  void *memory = usual_json_malloc(size);
  if (memory) return memory;
  fputs("tensorctl: out of memory\n", stderr);
  _exit(exit_status(TD_RESOURCE_EXHAUSTED));
}

int main(int argc, char **argv) {
  setlocale(LC_CTYPE, "C.UTF-8"); // Names are UTF-8, and tables need their widths.
  signal(SIGXFSZ, SIG_IGN);       // So that a file-size limit is an error like any other.
  json_free_t free_json;
  json_get_alloc_funcs(&usual_json_malloc, &free_json);
  json_set_alloc_funcs(allocate_json_or_exit, free_json);
  td_cli cli = {.reconnect = TD_CLI_UNSET};
  td_error error;
  td_code code = run(&cli, argc, argv, &error);
  if (code) td_cli_report(&cli, code, &error);
  td_client_close(cli.client);
  td_arena_fini(&cli.arena);
  return exit_status(code);
}
