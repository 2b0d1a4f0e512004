// gRPC's server reflection, from the descriptors that protoc made of our .proto files.
#include "base/text.h"
#include "grpc/reflection/v1/reflection.pb-c.h"
#include "service/grpc/methods.h"

static const uint8_t descriptor_set[] = {
#include "descriptors.inc"
};

// Fields of descriptor.proto. Everything that has a name keeps it in the first.
enum { FILE_OF_SET = 1, NAME = 1, PACKAGE = 2, DEPENDENCY = 3 };

// Sets of field numbers: a file's messages, enums and services, and what those hold in turn.
enum { FILE_MEMBERS = 1 << 4 | 1 << 5 | 1 << 6, INNER_MEMBERS = 1 << 2 | 1 << 3 | 1 << 4 };

enum { MAX_FILES = 16, MAX_SERVICES = 16 };

typedef Grpc__Reflection__V1__ServerReflectionRequest request_message;
typedef Grpc__Reflection__V1__ServerReflectionResponse response_message;

#define ASKS(NAME) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##NAME
#define GIVES(NAME)                                                                                \
  GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##NAME##_RESPONSE

// Takes fields off `message` up to the next whose number is in the set.
static bool take_next(td_span *message, unsigned numbers, td_span *out_bytes) {
  for (td_field field; message->size > 0 && td_field_next(message, 0, &field, NULL) == TD_OK;) {
    *out_bytes = field.bytes;
    if (field.type == TD_WIRE_BYTES && field.number < 32 && numbers >> field.number & 1)
      return true;
  }
  return false;
}

static td_span text_of(td_span message, unsigned number) {
  td_span text;
  return take_next(&message, 1 << number, &text) ? text : td_span_of("");
}

static bool is_named(td_span file, td_span name) {
  return td_span_equals(text_of(file, NAME), name);
}

static bool find_member(td_span parent, unsigned numbers, td_span name, td_span *out_member) {
  while (take_next(&parent, numbers, out_member)) {
    if (is_named(*out_member, name)) return true;
  }
  return false;
}

static bool has_symbol(td_span file, td_span symbol) {
  for (td_span package = text_of(file, PACKAGE); package.size > 0;) {
    if (!td_span_equals(td_span_take_until(&package, '.'), td_span_take_until(&symbol, '.')))
      return false;
  }
  td_span member;
  bool is_found = find_member(file, FILE_MEMBERS, td_span_take_until(&symbol, '.'), &member);
  while (is_found && symbol.size > 0)
    is_found = find_member(member, INNER_MEMBERS, td_span_take_until(&symbol, '.'), &member);
  return is_found;
}

static bool find_file(bool (*matches)(td_span file, td_span key), td_span key, td_span *out_file) {
  for (td_span set = {descriptor_set, sizeof descriptor_set};
       take_next(&set, 1 << FILE_OF_SET, out_file);) {
    if (matches(*out_file, key)) return true;
  }
  return false;
}

static void add_once(Grpc__Reflection__V1__FileDescriptorResponse *files, td_span file) {
  for (size_t i = 0; i < files->n_file_descriptor_proto; i++) {
    if (files->file_descriptor_proto[i].data == file.data) return;
  }
  if (files->n_file_descriptor_proto == MAX_FILES) return; // A client asks for those that it lacks.
  files->file_descriptor_proto[files->n_file_descriptor_proto++] =
      (ProtobufCBinaryData){file.size, (uint8_t *)file.data};
}

// With all that it imports.
static td_code give_file(td_rpc *rpc, response_message response, td_span file) {
  ProtobufCBinaryData items[MAX_FILES];
  Grpc__Reflection__V1__FileDescriptorResponse files =
      GRPC__REFLECTION__V1__FILE_DESCRIPTOR_RESPONSE__INIT;
  files.file_descriptor_proto = items;
  add_once(&files, file);
  for (size_t i = 0; i < files.n_file_descriptor_proto; i++) {
    for (td_span rest = td_span_of_field(items[i]), name;
         take_next(&rest, 1 << DEPENDENCY, &name);) {
      if (find_file(is_named, name, &file)) add_once(&files, file);
    }
  }
  response.message_response_case = GIVES(FILE_DESCRIPTOR);
  response.file_descriptor_response = &files;
  return td_rpc_reply(rpc, &response.base);
}

static td_code give_services(td_rpc *rpc, response_message response) {
  Grpc__Reflection__V1__ServiceResponse services[MAX_SERVICES];
  Grpc__Reflection__V1__ServiceResponse *pointers[MAX_SERVICES];
  Grpc__Reflection__V1__ListServiceResponse list =
      GRPC__REFLECTION__V1__LIST_SERVICE_RESPONSE__INIT;
  list.service = pointers;
  for (size_t i = 0; i < MAX_SERVICES && td_grpc_service_name(rpc->call.service, i); i++) {
    grpc__reflection__v1__service_response__init(&services[i]);
    services[i].name = td_text_field(td_grpc_service_name(rpc->call.service, i));
    pointers[list.n_service++] = &services[i];
  }
  response.message_response_case = GIVES(LIST_SERVICES);
  response.list_services_response = &list;
  return td_rpc_reply(rpc, &response.base);
}

// None of our messages has any.
static td_code give_extensions(td_rpc *rpc, response_message response, ProtobufCBinaryData type) {
  Grpc__Reflection__V1__ExtensionNumberResponse numbers =
      GRPC__REFLECTION__V1__EXTENSION_NUMBER_RESPONSE__INIT;
  numbers.base_type_name = type;
  response.message_response_case = GIVES(ALL_EXTENSION_NUMBERS);
  response.all_extension_numbers_response = &numbers;
  return td_rpc_reply(rpc, &response.base);
}

// A reflection error is an answer like any other, and the conversation goes on.
static td_code give_error(td_rpc *rpc, response_message response, td_code code) {
  Grpc__Reflection__V1__ErrorResponse error = GRPC__REFLECTION__V1__ERROR_RESPONSE__INIT;
  error.error_code = (int32_t)code;
  error.error_message = td_text_field(rpc->call.error.message);
  response.message_response_case = GIVES(ERROR);
  response.error_response = &error;
  return td_rpc_reply(rpc, &response.base);
}

static td_code answer(td_rpc *rpc) {
  request_message *request = rpc->request;
  td_error *error = &rpc->call.error;
  response_message response = GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT;
  response.valid_host = request->host;
  response.original_request = request;
  unsigned question = request->message_request_case;
  if (question == ASKS(LIST_SERVICES)) return give_services(rpc, response);
  if (question == ASKS(FILE_CONTAINING_EXTENSION))
    return give_error(rpc, response, td_fail(error, TD_NOT_FOUND, "there are no extensions"));
  if (question == ASKS(_NOT_SET))
    return give_error(rpc, response, td_fail(error, TD_INVALID_ARGUMENT, "the request is empty"));

  // The other questions are all a name, in one union.
  td_span name = td_span_of_field(request->file_by_filename);
  td_span file;
  if (!find_file(question == ASKS(FILE_BY_FILENAME) ? is_named : has_symbol, name, &file))
    return give_error(rpc, response,
                      td_fail(error, TD_NOT_FOUND, "there is no %s", td_quote_span(name).text));
  if (question != ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE)) return give_file(rpc, response, file);
  return give_extensions(rpc, response, request->all_extension_numbers_of_type);
}

const td_method td_reflection_methods[] = {
    {"ServerReflectionInfo", TD_OP_REFLECT, answer,
     .request = &grpc__reflection__v1__server_reflection_request__descriptor,
     .requests = TD_CONVERSATION, .checks_names = true},
    {0},
};
