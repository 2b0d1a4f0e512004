// The commands that keep and list functions: register, import, unregister, functions and ops.
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/limits.h"
#include "base/numbers.h"
#include "base/units.h"
#include "client/cli/cli.h"
#include "client/cli/paths.h"
#include "client/cli/print.h"
#include "format/foreign.h"

// `expected` is the one kind of foreign file that the command reads, if there is one.
static td_code read_all(int fd, td_foreign expected, td_bytes *bytes, td_error *error) {
  for (size_t size = TD_MIB; size == TD_MIB; bytes->size += size) {
    TD_TRY(td_bytes_reserve(bytes, TD_MIB, error));
    TD_TRY(td_read_fully(fd, TD_CURRENT_POSITION, bytes->data + bytes->size, TD_MIB, &size, error));
    td_foreign kind = td_recognize((td_span){bytes->data, bytes->size + size});
    if (kind != expected) TD_TRY(td_refuse_foreign(kind, error));
    if (bytes->size + size > TD_MAX_REQUEST_SIZE)
      return td_fail(error, TD_RESOURCE_EXHAUSTED, "it is over the limit of %s",
                     td_format_size(TD_MAX_REQUEST_SIZE).text);
  }
  return bytes->size > 0 ? TD_OK : td_fail(error, TD_INVALID_ARGUMENT, "it is empty");
}

static td_code refuse_folder(const char *folder, td_error *error) {
  td_arena arena = {0};
  const char *graph = td_join_path(&arena, folder, "saved_model.pb", error);
  td_code code = graph ? td_refuse_foreign(td_recognize_path(graph), error) : TD_RESOURCE_EXHAUSTED;
  td_arena_fini(&arena);
  return code ? code : td_fail(error, TD_INVALID_ARGUMENT, "it is a folder");
}

static td_code read_definition(const char *path, td_foreign expected, td_bytes *bytes,
                               td_error *error) {
  bool is_stdin = strcmp(path, "-") == 0;
  int fd = is_stdin ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return td_fail_errno(error, errno, "cannot open %s", td_quote(path).text);
  td_code code = !is_stdin && td_is_folder(path) ? refuse_folder(path, error)
                                                 : read_all(fd, expected, bytes, error);
  td_close(fd);
  return code ? td_wrap(error, code, "%s", td_quote(path).text) : TD_OK;
}

static json_t *signature_json(const td_function_info *info) {
  json_t *object = json_pack("{s:s, s:s, s:s, s:s}", "name", info->name, "inputs", info->inputs,
                             "outputs", info->outputs, "attrs", info->attrs);
  if (info->size) json_object_set_new(object, "size", json_integer((json_int_t)info->size));
  return object;
}

static json_t *names_json(const char *const *names, size_t count) {
  json_t *array = json_array();
  for (size_t i = 0; i < count; i++)
    json_array_append_new(array, json_string(names[i]));
  return array;
}

static void add_row(td_table *table, const char *title, const char *text) {
  if (!*text) return;
  td_table_add(table, title);
  td_table_add(table, text);
}

static td_code print_registered(const td_cli *cli, const td_function_info *info, td_error *error) {
  if (cli->json) {
    json_t *object = signature_json(info);
    if (info->return_tensor_count > 0) {
      json_object_set_new(object, "return_tensors",
                          names_json(info->return_tensors, info->return_tensor_count));
      json_object_set_new(object, "unused_keys",
                          names_json(info->unused_keys, info->unused_key_count));
    }
    td_print_json(stdout, object);
    return TD_OK;
  }
  for (size_t i = 0; i < info->unused_key_count; i++)
    fprintf(stderr, "tensorctl: warning: the graph has no tensor %s, so its --map is unused\n",
            td_quote(info->unused_keys[i]).text);
  if (cli->quiet) return TD_OK;
  printf("registered %s: %s\n", td_quote(info->name).text, td_format_size(info->size).text);
  td_table table = {.alignment = "ll"};
  add_row(&table, "inputs", info->inputs);
  add_row(&table, "outputs", info->outputs);
  add_row(&table, "attrs", info->attrs);
  for (size_t i = 0; i < info->return_tensor_count; i++)
    add_row(&table, i ? "" : "returns", info->return_tensors[i]);
  return td_table_finish(&table, TD_OK, error);
}

typedef td_code definer(td_cli *cli, td_span definition, td_function_info **out_info,
                        td_error *error);

static td_code define(td_cli *cli, td_foreign expected, definer *send, td_error *error) {
  td_bytes file = {0};
  td_function_info *info = NULL;
  td_code code = read_definition(cli->operands[0], expected, &file, error);
  if (code == TD_OK) code = send(cli, (td_span){file.data, file.size}, &info, error);
  if (code == TD_OK) code = print_registered(cli, info, error);
  td_function_info_free(info);
  td_bytes_fini(&file);
  return code;
}

static td_code send_function(td_cli *cli, td_span definition, td_function_info **out_info,
                             td_error *error) {
  td_registration request = {.struct_size = sizeof request,
                             .name = cli->name,
                             .definition = definition.data,
                             .size = definition.size,
                             .is_library = cli->library || cli->entry,
                             .entry = cli->entry};
  TD_TRY(td_cli_connect(cli, error));
  return td_client_register_function(cli->client, &request, out_info, error);
}

static td_code run_register(td_cli *cli, td_error *error) {
  return define(cli, TD_NOT_FOREIGN, send_function, error);
}

static td_code send_graph(td_cli *cli, td_span definition, td_function_info **out_info,
                          td_error *error) {
  td_graph_registration request = {.struct_size = sizeof request,
                                   .name = cli->name,
                                   .graph_def = definition.data,
                                   .size = definition.size,
                                   .inputs = cli->inputs.items,
                                   .input_count = cli->inputs.count,
                                   .outputs = cli->outputs.items,
                                   .output_count = cli->outputs.count,
                                   .input_map_count = cli->pairs.count};
  TD_TRY(td_cli_pairs(cli, "--map KEY=NAME:TENSOR", &request.input_map, error));
  TD_TRY(td_cli_connect(cli, error));
  return td_client_import_graph(cli->client, &request, out_info, error);
}

static td_code run_import(td_cli *cli, td_error *error) {
  if (cli->name && cli->outputs.count > 0) return define(cli, TD_FOREIGN_GRAPH, send_graph, error);
  return td_fail(error, TD_INVALID_ARGUMENT, "give --as, and at least one --output");
}

static td_code run_unregister(td_cli *cli, td_error *error) {
  return td_cli_remove_each(cli, td_client_remove_function, error);
}

static bool add_signature(void *context, const td_function_info *info) {
  td_listing *self = context;
  if (self->is_json) {
    td_print_json_element(&self->json_count, signature_json(info));
    return true;
  }
  td_table_add(&self->table, info->name);
  if (info->size) td_table_add(&self->table, td_format_size(info->size).text);
  td_table_add(&self->table, info->inputs);
  td_table_add(&self->table, info->outputs);
  td_table_add(&self->table, info->attrs);
  return true;
}

static td_code list(td_cli *cli, bool is_of_ops, td_error *error) {
  TD_TRY(td_cli_connect(cli, error));
  td_listing self = {
      cli->json, .table = is_of_ops ? td_table_titled("llll", "NAME,INPUTS,OUTPUTS,ATTRS")
                                    : td_table_titled("lrlll", "NAME,SIZE,INPUTS,OUTPUTS,ATTRS")};
  td_code code = (is_of_ops ? td_client_list_ops : td_client_list_functions)(
      cli->client, cli->operand_count ? cli->operands[0] : NULL, add_signature, &self, error);
  return td_listing_finish(&self, code, error);
}

static td_code run_functions(td_cli *cli, td_error *error) {
  return list(cli, false, error);
}

static td_code run_ops(td_cli *cli, td_error *error) {
  return list(cli, true, error);
}

const td_command td_command_import = {
    .name = "import",
    .operands = "FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "make a function of a frozen graph",
    .details =
        "Has the daemon import a serialized GraphDef, and register the part between the "
        "inputs\nand the outputs as a function, in place of any other of that name. A tensor "
        "of the graph\nis NODE or NODE:INDEX.",
    .flags =
        (const td_flag[]){
            {"as", 0, TD_FLAG_TEXT, "FUNCTION", "the function's name", TD_CLI_FIELD(name)},
            {"input", 0, TD_FLAG_LIST, "TENSOR", "one that an argument replaces; repeat for each",
             TD_CLI_FIELD(inputs)},
            {"output", 0, TD_FLAG_LIST, "TENSOR", "one that it returns; repeat for each",
             TD_CLI_FIELD(outputs)},
            {"map", 0, TD_FLAG_LIST, "KEY=NAME:TENSOR",
             "replace the tensor KEY by a copy of a stored one", TD_CLI_FIELD(pairs)},
            {0},
        },
    .run = run_import,
};

const td_command td_command_register = {
    .name = "register",
    .operands = "FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "register a function",
    .details = "Registers a serialized FunctionDef, in place of any other function of that name. "
               "One that\ncalls others needs them with it, in a FunctionDefLibrary.",
    .flags =
        (const td_flag[]){
            {"as", 0, TD_FLAG_TEXT, "FUNCTION", "the function's name (its own)",
             TD_CLI_FIELD(name)},
            {"library", 0, TD_FLAG_SWITCH, NULL, "the file is a FunctionDefLibrary",
             TD_CLI_FIELD(library)},
            {"entry", 0, TD_FLAG_TEXT, "ENTRY",
             "the library's function that a call runs (the only one, or --as)",
             TD_CLI_FIELD(entry)},
            {0},
        },
    .run = run_register,
};

const td_command td_command_unregister = {
    .name = "unregister",
    .operands = "FUNCTION...",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "remove functions",
    .details = "Removes functions. A call that is under way goes on.",
    .flags =
        (const td_flag[]){
            {"force", 'f', TD_FLAG_SWITCH, NULL, "a missing function is no failure",
             TD_CLI_FIELD(force)},
            {0},
        },
    .run = run_unregister,
};

const td_command td_command_functions = {
    .name = "functions",
    .operands = "[FUNCTION]",
    .most_operands = 1,
    .summary = "list the functions",
    .details = "Lists the registered functions, or those whose names start with FUNCTION.",
    .run = run_functions,
};

const td_command td_command_ops = {
    .name = "ops",
    .operands = "[OP]",
    .most_operands = 1,
    .summary = "list the ops",
    .details = "Lists the ops, the plug-ins' too, or those whose names start with OP.",
    .run = run_ops,
};
