#include "runtime/service/bridge.h"

#include "device/transfer.h"
#include "service/authorize.h"
#include "store/store.h"

static const td_service *service_of(const td_bridge *bridge) {
  return ((const td_store_bridge *)bridge)->service;
}

static td_code count(const td_bridge *bridge, td_op_kind kind, td_code code, uint64_t started) {
  td_meter_record(service_of(bridge)->metrics->meters, kind, code, td_steady_now() - started);
  return code;
}

static td_code authorize(const td_bridge *bridge, td_op_kind kind, const char *name,
                         td_error *error) {
  const td_store_bridge *self = (const td_store_bridge *)bridge;
  const td_audit *audit = &self->service->audit;
  td_access action = kind == TD_OP_SEND ? TD_TO_WRITE : TD_TO_READ;
  td_code code = td_principal_check(self->principal, action, name, error);
  if (code && audit->record_refusal)
    audit->record_refusal(audit->context, self->principal, self->peer.text, td_op_kind_name(kind),
                          error);
  return code;
}

static void record(const td_bridge *bridge, const char *name, td_commit commit, td_code code) {
  const td_store_bridge *self = (const td_store_bridge *)bridge;
  const td_audit *audit = &self->service->audit;
  if (!audit->wants_changes || (code && code != TD_UNKNOWN)) return;
  td_deed deed = {.action = td_op_kind_name(TD_OP_SEND),
                  .name = name,
                  .version = commit.version,
                  .is_uncertain = code != TD_OK};
  audit->record_change(audit->context, self->principal, self->peer.text, &deed);
}

static td_code publish(td_bridge *self, const td_publication *publication, td_error *error) {
  uint64_t started = td_steady_now();
  td_store *store = service_of(self)->store;
  td_terms terms = {.if_absent = publication->if_absent,
                    .if_version = publication->if_version,
                    .ttl_ms = publication->ttl_ms,
                    .quota = ((const td_store_bridge *)self)->principal->quota,
                    .may_block = true};
  td_device *device;
  td_commit commit = {0};
  td_code code = authorize(self, TD_OP_SEND, publication->parts.name, error);
  if (code == TD_OK) code = td_store_choose_device(store, publication->device, &device, error);
  if (code == TD_OK)
    code = td_store_place(store, device, &publication->parts, terms, &commit, error);
  record(self, publication->parts.name, commit, code);
  return count(self, TD_OP_SEND, code, started);
}

static td_code fetch(td_bridge *self, const char *name, td_bundle_user *use, void *subject,
                     td_error *error) {
  uint64_t started = td_steady_now();
  td_bundle *bundle;
  td_code code = authorize(self, TD_OP_FETCH, name, error);
  if (code == TD_OK) code = td_store_get(service_of(self)->store, name, &bundle, error);
  if (code == TD_OK) {
    code = use(subject, bundle);
    td_bundle_release(bundle);
  }
  return count(self, TD_OP_FETCH, code, started);
}

// To name a peer may take a system call, which most runs have no use for. The folder of checkpoints
// is one for all peers, so one that has prefixes gets none.
td_environment td_store_bridge_init(td_store_bridge *bridge, const td_call *call) {
  const td_audit *audit = &call->service->audit;
  bridge->base = (td_bridge){publish, fetch, td_bundle_load, td_bundle_read};
  bridge->service = call->service;
  bridge->principal = td_principal_retain(td_call_principal(call));
  bool is_limited = !bridge->principal->has_every_name[TD_TO_WRITE];
  *bridge->peer.text = '\0';
  if (audit->name_peer && (is_limited || audit->wants_changes))
    bridge->peer = audit->name_peer(call->peer);
  td_environment environment = *call->service->environment;
  environment.bridge = &bridge->base;
  if (is_limited) environment.checkpoint_dir = NULL;
  return environment;
}

void td_store_bridge_fini(td_store_bridge *bridge) {
  td_principal_release(bridge->principal);
}
