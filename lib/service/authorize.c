#include "service/authorize.h"

#include <stdio.h>

static const char *const verbs[TD_ACCESSES] = {[TD_TO_READ] = "read", [TD_TO_WRITE] = "write"};

TD_COLD static td_code refuse(const td_principal *principal, td_access action, const char *what,
                              td_error *error) {
  td_prefixes own = principal->prefixes[action];
  if (own.count == 0) return td_fail(error, TD_PERMISSION_DENIED, "the token is read-only");
  char more[32] = "";
  if (own.count > 1) snprintf(more, sizeof more, " and %zu more", own.count - 1);
  return td_fail(error, TD_PERMISSION_DENIED,
                 "no right to %s %s; the peer may %s only under the prefix %s%s", verbs[action],
                 what, verbs[action], td_quote(own.items[0]).text, more);
}

td_code td_principal_check(const td_principal *principal, td_access action, const char *name,
                           td_error *error) {
  if (td_principal_may(principal, action, name ? name : "")) return TD_OK;
  return refuse(principal, action, name ? td_quote(name).text : "every name, which this needs",
                error);
}

TD_COLD td_code td_call_deny(td_call *call) {
  const td_audit *audit = &call->service->audit;
  if (audit->record_refusal)
    audit->record_refusal(audit->context, td_call_principal(call),
                          audit->name_peer(call->peer).text, td_op_kind_name(call->kind),
                          &call->error);
  return TD_PERMISSION_DENIED;
}

static bool needs_no_check(const td_call *call, td_access action) {
  return td_call_principal(call)->has_every_name[action] &&
         (action == TD_TO_READ || !call->service->audit.wants_changes);
}

// A handler may run many times, and the name may be gone when the call ends.
TD_NOINLINE static td_code note_name(td_call *call, const char *name) {
  td_deed *deed = &call->deed;
  if (!deed->name || strcmp(deed->name, name) != 0)
    deed->name = td_arena_copy(&call->arena, name, strlen(name), &call->error);
  return deed->name ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

TD_COLD TD_NOINLINE static td_code deny_name(td_call *call, td_access action, const char *name) {
  (void)!td_principal_check(td_call_principal(call), action, name, &call->error);
  return td_call_deny(call);
}

TD_NOINLINE static td_code check_name(td_call *call, td_access action, const char *name) {
  if (!td_principal_may(td_call_principal(call), action, name ? name : ""))
    return deny_name(call, action, name);
  bool is_audited = name && action == TD_TO_WRITE && call->service->audit.wants_changes;
  return is_audited ? note_name(call, name) : TD_OK;
}

td_code td_call_authorize(td_call *call, td_access action, const char *name) {
  return needs_no_check(call, action) ? TD_OK : check_name(call, action, name);
}

td_code td_call_authorize_some(td_call *call, td_access action) {
  return td_call_principal(call)->prefixes[action].count ? TD_OK : check_name(call, action, NULL);
}

td_code td_call_authorize_prefix(td_call *call, const char *const *prefix,
                                 td_prefixes *out_prefixes) {
  *out_prefixes = td_principal_narrow(td_call_principal(call), prefix);
  return out_prefixes->count ? TD_OK : check_name(call, TD_TO_READ, *prefix);
}

// Requests

#define NAME_IN(Type, field)                                                                       \
  { ONE_NAME, offsetof(Tensord__V1__##Type, field) }

static const struct rule {
  enum {
    EVERY_NAME, // Only a peer without prefixes may make the request.
    ONE_NAME,   // A field of the request has the name.
    BY_HANDLER, // The handler checks the names that it comes to, or leaves out others' names.
    NO_NAME,    // The request is about nothing but the connection, or what all peers may know.
  } scope;
  size_t name_offset;
} rules[TD_OP_KINDS] = {
    [TD_OP_FETCH] = NAME_IN(FetchRequest, name),
    [TD_OP_STAT] = NAME_IN(FetchRequest, name),
    [TD_OP_TAKE] = NAME_IN(FetchRequest, name),
    [TD_OP_MAP] = NAME_IN(FetchRequest, name),
    // CUDA's handles are writable, and a copy under another name shares its source's memory.
    [TD_OP_SHARE] = {.scope = EVERY_NAME},
    [TD_OP_UNSHARE] = {.scope = NO_NAME},
    [TD_OP_LIST] = {.scope = BY_HANDLER},
    [TD_OP_HISTORY] = NAME_IN(HistoryRequest, name),
    [TD_OP_WATCH] = {.scope = BY_HANDLER},
    [TD_OP_REMOVE] = NAME_IN(RemoveRequest, name),
    [TD_OP_COPY] = {.scope = BY_HANDLER},
    [TD_OP_ROLLBACK] = NAME_IN(RollbackRequest, name),
    [TD_OP_VERIFY] = NAME_IN(VerifyRequest, name),
    [TD_OP_OPEN_DRAFT] = NAME_IN(SendHeader, name),
    [TD_OP_STAT_DRAFT] = {.scope = BY_HANDLER},
    [TD_OP_ABORT_DRAFT] = {.scope = BY_HANDLER},
    [TD_OP_RESERVE] = {.scope = BY_HANDLER},
    [TD_OP_COMMIT] = {.scope = BY_HANDLER},
    [TD_OP_CANCEL] = {.scope = NO_NAME},
    [TD_OP_POP] = NAME_IN(PopRequest, name),
    [TD_OP_CONFIRM] = NAME_IN(LeaseRequest, name),
    [TD_OP_REQUEUE] = NAME_IN(LeaseRequest, name),
    [TD_OP_RENEW] = NAME_IN(LeaseRequest, name),
    [TD_OP_LIST_QUEUES] = {.scope = BY_HANDLER},
    [TD_OP_REMOVE_QUEUE] = NAME_IN(RemoveQueueRequest, name),
    [TD_OP_DEVICES] = {.scope = BY_HANDLER},
    [TD_OP_STATUS] = {.scope = BY_HANDLER},
    [TD_OP_CLIENTS] = {.scope = BY_HANDLER},
    [TD_OP_DROP_CLIENT] = {.scope = EVERY_NAME},
    [TD_OP_PREFIXES] = {.scope = BY_HANDLER},
    [TD_OP_AUTHENTICATE] = {.scope = NO_NAME},
    [TD_OP_AWAIT_FOLLOWERS] = NAME_IN(AwaitFollowersRequest, name),
    [TD_OP_FOLLOW] = {.scope = BY_HANDLER},
    [TD_OP_REPORT] = {.scope = BY_HANDLER},
    [TD_OP_RELAY] = {.scope = BY_HANDLER},
    [TD_OP_REGISTER_FUNCTION] = {.scope = BY_HANDLER},
    [TD_OP_IMPORT_GRAPH] = NAME_IN(ImportGraphRequest, name),
    [TD_OP_REMOVE_FUNCTION] = NAME_IN(RemoveFunctionRequest, name),
    [TD_OP_LIST_FUNCTIONS] = {.scope = BY_HANDLER},
    [TD_OP_LIST_OPS] = {.scope = NO_NAME},
    [TD_OP_CALL] = NAME_IN(CallRequest, into),
};

TD_NOINLINE static td_code apply_rule(td_call *call, td_access action,
                                      const ProtobufCMessage *message) {
  const struct rule *rule = &rules[call->kind];
  if (rule->scope == EVERY_NAME) return check_name(call, action, NULL);
  if (rule->scope != ONE_NAME) return td_call_authorize_some(call, action);
  const void *field = (const char *)message + rule->name_offset;
  const char *name;
  TD_TRY(td_call_text(call, *(const ProtobufCBinaryData *)field, &name));
  return check_name(call, action, name);
}

td_code td_request_authorize(td_call *call, td_access action, const ProtobufCMessage *message) {
  return needs_no_check(call, action) ? TD_OK : apply_rule(call, action, message);
}

// These need the right to write, but change nothing that is stored.
static bool only_looks(td_op_kind kind) {
  return kind == TD_OP_STAT_DRAFT || kind == TD_OP_RESERVE || kind == TD_OP_REQUEUE ||
         kind == TD_OP_RENEW;
}

// A confirmation that has lost some of its items still removes the others.
static bool may_have_changed(td_op_kind kind, td_code code) {
  return code == TD_UNKNOWN || (kind == TD_OP_CONFIRM && code == TD_ABORTED);
}

TD_NOINLINE void td_call_record_deed(td_call *call, td_code code) {
  const td_audit *audit = &call->service->audit;
  td_deed deed = call->deed;
  call->deed = (td_deed){0};
  deed.is_uncertain = !call->has_changed;
  if ((deed.is_uncertain && !may_have_changed(call->kind, code)) || only_looks(call->kind)) return;
  if (!deed.action) deed.action = td_op_kind_name(call->kind);
  deed.version = call->reply.version;
  audit->record_change(audit->context, td_call_principal(call), audit->name_peer(call->peer).text,
                       &deed);
}
