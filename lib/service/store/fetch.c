// The requests that read one version: fetch, stat, take, map, share and verify.
#include <fcntl.h>
#include <inttypes.h>

#include "base/text.h"
#include "device/transfer.h"
#include "service/requests.h"
#include "service/store/digest.h"

enum { MAX_SHARES = 4096 }; // For one connection.

static td_code check_wanted(td_call *call, const Tensord__V1__FetchRequest *request,
                            const td_bundle *bundle) {
  const char *name = td_bundle_name(bundle);
  if (bundle->version <= request->newer_than)
    return td_fail(&call->error, TD_FAILED_PRECONDITION,
                   "bundle %s is at version %" PRIu64 ", which is not above %" PRIu64,
                   td_quote(name).text, bundle->version, request->newer_than);
  if (request->if_version && bundle->version != request->if_version)
    return td_fail(&call->error, TD_ABORTED, "bundle %s is at version %" PRIu64 ", not %" PRIu64,
                   td_quote(name).text, bundle->version, request->if_version);
  return td_bundle_check_known(bundle, &call->error);
}

static td_code find(td_call *call, const Tensord__V1__FetchRequest *request, const char *name,
                    td_bundle **out_bundle) {
  TD_TRY(td_store_find(call->service->store, name, request->version, out_bundle, &call->error));
  td_code code = check_wanted(call, request, *out_bundle);
  if (code) td_bundle_release(*out_bundle);
  return code;
}

// Turns the lack of a wanted version into a wait, if the request allows one.
static td_code wait_if_absent(td_call *call, const Tensord__V1__FetchRequest *request,
                              const char *name, td_code code) {
  bool is_absent = code == TD_NOT_FOUND || code == TD_FAILED_PRECONDITION;
  if (!is_absent || !request->wait_ms || request->version) return code;
  return td_call_wait_for_name(call, name, request->wait_ms);
}

TD_FLATTEN TD_NOINLINE static td_code begin(td_call *call, const Tensord__V1__FetchRequest *request,
                                            td_extra extra, td_answer *answer) {
  const char *name;
  td_bundle *bundle;
  TD_TRY(td_call_text(call, request->name, &name));
  TD_TRY(wait_if_absent(call, request, name, find(call, request, name, &bundle)));
  return td_answer_begin(answer, call, bundle, request, extra);
}

td_code td_handle_fetch(td_call *call, const void *message, td_answer *answer) {
  return begin(call, message, TD_WITH_DATA, answer);
}

td_code td_handle_stat(td_call *call, const void *message, td_answer *answer) {
  const Tensord__V1__FetchRequest *request = message;
  TD_TRY(begin(call, request, TD_NO_EXTRA, answer));
  if (!request->with_digest) return TD_OK;
  td_digest digest;
  td_code code = td_call_digest(call, answer->bundle, &digest);
  if (code) return code == TD_DATA_LOSS ? TD_OK : code;
  return td_call_digest_field(call, digest, &answer->digest);
}

static td_code hold(td_call *call, const td_bundle *bundle) {
  td_take *take = &call->take;
  const char *name = td_bundle_name(bundle);
  TD_TRY(td_bytes_append(&take->name, name, strlen(name) + 1, &call->error));
  td_code code = td_store_begin_take(call->service->store, bundle, call->may_block, &call->error);
  if (code)
    td_bytes_fini(&take->name);
  else
    take->version = bundle->version;
  return code == TD_WOULD_BLOCK ? td_call_queue_change(call, name, NULL) : code;
}

td_code td_handle_take(td_call *call, const void *message, td_answer *answer) {
  const Tensord__V1__FetchRequest *request = message;
  if (request->n_tensors || request->rows || request->n_boxes || request->version)
    return td_fail(
        &call->error, TD_INVALID_ARGUMENT,
        "a take removes the whole bundle, so it cannot choose tensors or rows, boxes or a version");
  if (request->offset && !request->confirms)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "only a take that confirms can be resumed");
  if (request->encoding && !request->confirms)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "only a take that confirms can be encoded");
  td_call_end_take(call);
  for (;; td_answer_fini(answer)) {
    TD_TRY(begin(call, request, TD_WITH_DATA, answer));
    answer->awaits_confirmation = request->confirms;
    answer->removes = !request->confirms;
    td_code code = hold(call, answer->bundle);
    if (code != TD_ABORTED) // TD_ABORTED means that the name has just changed.
      return wait_if_absent(call, request, td_bundle_name(answer->bundle), code);
  }
}

static td_code begin_in_place(td_call *call, const void *request, bool wants_file,
                              td_answer *answer) {
  TD_TRY(begin(call, request, TD_WITH_OFFSETS, answer));
  const td_bundle *bundle = answer->bundle;
  if (!bundle->storage || wants_file != td_device_has_files(bundle->device))
    return td_fail(&call->error, TD_FAILED_PRECONDITION,
                   "bundle %s is on %s, and only one on %s; fetch it, or move it there",
                   td_quote(td_bundle_name(bundle)).text, bundle->device->short_name,
                   wants_file ? "SHM or DISK can be mapped" : "a GPU can be shared");
  for (size_t i = 0; answer->boxes.items && i < answer->boxes.count; i++) {
    const td_box *box = &answer->boxes.items[i];
    if (box->slice_size >= box->size) continue;
    bool has_strings = td_bundle_view(bundle, box->index).dtype == TD_STRING;
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "%s are not in one piece; fetch them",
                   has_strings ? "rows of strings" : "the elements of a box");
  }
  return TD_OK;
}

bool td_call_pass_file(td_call *call, const td_bundle *bundle) {
  td_location location;
  bundle->device->ops->locate(bundle, &location);
  int fd = open(location.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd >= 0) call->peer->ops->pass_file(call->peer, fd, -1);
  return fd >= 0;
}

// Gives the peer the file, so that it needs no right to the folder. The answer holds the version,
// so its file is not reused; but this returns false if the file has just lost its name. A peer that
// gets no descriptor tries the path.
static bool pass_file(td_call *call, const td_bundle *bundle) {
  return !call->peer->takes_files || td_call_pass_file(call, bundle) ||
         td_store_has_file(call->service->store, bundle);
}

td_code td_handle_map(td_call *call, const void *message, td_answer *answer) {
  for (;; td_answer_fini(answer)) {
    TD_TRY(begin_in_place(call, message, true, answer));
    if (!call->may_block) return TD_WOULD_BLOCK;
    const td_bundle *bundle = answer->bundle;
    TD_TRY(td_bundle_check(bundle, false, &call->error));
    if (td_store_has_file(call->service->store, bundle) && pass_file(call, bundle)) return TD_OK;
  }
}

td_code td_handle_share(td_call *call, const void *message, td_answer *answer) {
  if (!td_peer_is_local(call->peer))
    return td_fail(&call->error, TD_PERMISSION_DENIED,
                   "GPU memory is shared only with peers on a Unix socket");
  if (call->shares.size == MAX_SHARES * sizeof(td_bundle *))
    return td_fail(&call->error, TD_RESOURCE_EXHAUSTED, "a connection may hold at most %d shares",
                   MAX_SHARES);
  TD_TRY(begin_in_place(call, message, false, answer));
  td_location location;
  answer->bundle->device->ops->locate(answer->bundle, &location);
  if (!location.has_ipc_handle)
    return td_fail(&call->error, TD_UNIMPLEMENTED,
                   "the CUDA driver on this host gives no IPC handles");
  TD_TRY(td_bytes_append(&call->shares, &answer->bundle, sizeof(td_bundle *), &call->error));
  td_bundle_retain(answer->bundle);
  return TD_OK;
}

td_code td_handle_unshare(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const Tensord__V1__UnshareRequest *request = message;
  td_bundle **shares = (td_bundle **)call->shares.data;
  size_t count = call->shares.size / sizeof(td_bundle *);
  for (size_t i = 0; i < count; i++) {
    if (shares[i]->version != request->version) continue;
    td_bundle_release(shares[i]);
    shares[i] = shares[count - 1];
    call->shares.size -= sizeof(td_bundle *);
    return TD_OK;
  }
  return td_fail(&call->error, TD_NOT_FOUND, "this connection holds no share of version %" PRIu64,
                 request->version);
}

td_code td_handle_verify(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  const char *name;
  td_bundle *bundle;
  TD_TRY(td_call_text(call, ((const Tensord__V1__VerifyRequest *)message)->name, &name));
  TD_TRY(td_store_find(call->service->store, name, 0, &bundle, &call->error));
  td_call_choose_lane(call, TD_TO_READ, bundle->device);
  td_code code = call->may_block ? td_bundle_check(bundle, true, &call->error) : TD_WOULD_BLOCK;
  td_bundle_release(bundle);
  return code;
}
