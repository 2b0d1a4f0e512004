// A blocking client for tensord.
//
// A client has one connection at a time, and is for one thread at a time. It never raises SIGPIPE.
//
// When the connection is lost, the call that notices makes a new one, with back-off, and tries
// again if that is safe. It always is for a read. For a change (a send, a remove, a copy, a move, a
// rollback, a function's call, or a change to the functions) it is safe only if the request was not
// written whole, or the daemon said that it did nothing: otherwise a second try could undo what
// others have done since the first. A fetch, a take and a large send go on from where they were.
//
// A call can fail with the daemon's own code, or with one of these:
//
//   TD_UNKNOWN              a change was written whole and no answer came, whether the connection
//                           was lost, the time ran out or the call was cancelled. It may have been
//                           made, or may yet be, but never in part. The daemon gives this code too,
//                           with what was done, if its disk failed during a change or it stopped
//                           during a stateful function. After each code below, no change was made.
//   TD_UNAVAILABLE          no connection could be made, or kept, in the time allowed
//   TD_DEADLINE_EXCEEDED    the call took longer than the timeout
//   TD_CANCELLED            the option `should_cancel` said so
//   TD_UNAUTHENTICATED      the daemon does not admit this client, or its own certificate is bad
//   TD_PERMISSION_DENIED    the token is read-only, or the Unix socket is closed to this user
//   TD_INVALID_ARGUMENT     a token, certificate or key cannot be read
//   TD_FAILED_PRECONDITION  the peer does not speak TLS
//   TD_INTERNAL             the peer does not speak the protocol
//
// The client stays usable after any failure: the next call connects again if it has to.
#ifndef TENSORD_CLIENT_H
#define TENSORD_CLIENT_H

#include "tensord/client_connection.h"
#include "tensord/client_functions.h"
#include "tensord/client_queues.h"
#include "tensord/client_status.h"
#include "tensord/encoder.h"

#ifdef __cplusplus
extern "C" {
#endif

// Sending

// Returns once the daemon has placed the bundle. One with a `source` is tried again only if that
// can restart or seek. `out_version` may be NULL.
//
// A send of 4 MiB or more, and any write into a draft, is resumed: after a lost connection the
// client asks the daemon how much has arrived, and sends the rest. A write into a draft gives the
// version 0, unless the draft has been committed by the time that the write ends.
TD_API TD_MUST_USE td_code td_client_send(td_client *client, const td_send *send,
                                          uint64_t *out_version, td_error *error);

// Starts a send without waiting for its result. The caller's memory is free again on return; small
// sends are gathered, and go out when enough have gathered or the client has to wait.
//
// Collect the result of each successful post. Until then every call but a post, a flush, a collect
// and td_client_close fails with TD_FAILED_PRECONDITION. A post that succeeded is never sent again,
// and while any is uncollected a lost connection is not replaced: further posts are TD_UNAVAILABLE.
TD_API TD_MUST_USE td_code td_client_post(td_client *client, const td_send *send, td_error *error);

// Writes out the posts that have gathered.
TD_API TD_MUST_USE td_code td_client_flush(td_client *client, td_error *error);

// Waits for the result of the oldest post. After a lost connection, that is the daemon's answer if
// it came, TD_UNAVAILABLE if the send is sure not to have been placed, and otherwise TD_UNKNOWN.
// `out_version` may be NULL.
TD_API TD_MUST_USE td_code td_client_collect(td_client *client, uint64_t *out_version,
                                             td_error *error);

// The version that the new one replaced, or 0 if the name had no bundle. Ask directly after a
// td_client_send, td_client_collect, td_client_copy, td_client_rollback or td_client_call that
// succeeded.
TD_API uint64_t td_client_replaced(const td_client *client);

// A publisher keeps a copy of the tensors that it last sent, so that its next send moves only the
// changes. It is for one name, and for one thread at a time, but any client can send with it.
typedef struct td_publisher td_publisher;

// The caller destroys the result.
TD_API TD_MUST_USE td_code td_publisher_create(td_publisher **out_publisher, td_error *error);

// Accepts NULL.
TD_API void td_publisher_destroy(td_publisher *publisher);

// As td_client_send, with the publisher's copy as the base. `send` may have no base of its own.
TD_API TD_MUST_USE td_code td_client_publish(td_client *client, td_publisher *publisher,
                                             const td_send *send, uint64_t *out_version,
                                             td_error *error);

// Filling a bundle in place
//
// A reservation is the memory of a new version. On a Unix socket, for SHM, that is the file which
// readers will map, so nothing is ever copied. Anywhere else it is the library's own memory, which
// the commit sends.
typedef struct td_reservation td_reservation;

// `send` gives the name, the options, and each tensor's name, dtype, shape and size. Its data and
// its source are not used, but the rest of it must last until the commit or the cancellation. The
// memory starts as zeros. The caller frees the result.
TD_API TD_MUST_USE td_code td_client_reserve(td_client *client, const td_send *send,
                                             td_reservation **out_reservation, td_error *error);

// Where a tensor's data goes. Any thread may write there until the commit. After it, the memory
// still has the data, and what is written stays in this process.
TD_API void *td_reservation_data(const td_reservation *reservation, size_t index);

TD_API bool td_reservation_is_in_place(const td_reservation *reservation);

// As td_client_send, on the client that made the reservation. Whatever the result, that ends it.
TD_API TD_MUST_USE td_code td_client_commit(td_client *client, td_reservation *reservation,
                                            uint64_t *out_version, td_error *error);

// Ends a reservation with no commit, unless it has ended. Closing the client does so too.
TD_API void td_client_cancel_reservation(td_client *client, td_reservation *reservation);

// Frees the memory. Accepts NULL. Any thread may call it, also after the client has been closed.
TD_API void td_reservation_free(td_reservation *reservation);

// Several writers
//
// A draft is a version that is being written. One client opens it, and passes its id to the
// writers. Each writer calls td_client_send with that id in `draft`, on any connection. The daemon
// commits the draft once the writes have covered every tensor. A write whose boxes overlap others,
// or whose tensors lack their boxes' dtypes and shapes, is TD_INVALID_ARGUMENT, and one outside its
// tensor is TD_OUT_OF_RANGE. A draft that is unknown, was aborted or outlasted its lease is
// TD_NOT_FOUND or TD_ABORTED.

// Opens a draft of the bundle that `send` describes, and reserves its room. The tensors' `data` and
// the source are not read. `send->draft` is the id to use, which should be random, or 0 to have one
// chosen.
TD_API TD_MUST_USE td_code td_client_open_draft(td_client *client, const td_send *send,
                                                uint64_t *out_id, td_error *error);

typedef struct td_draft_info {
  uint64_t size;     // Of all the data; 0 after the commit.
  uint64_t covered;  // Of the writes that are complete; 0 after the commit.
  uint64_t version;  // 0 until the commit.
  uint64_t replaced; // With `version`: the version that the name had until then, or 0.
} td_draft_info;

// Tells how far a draft is. Unless `wait_ms` is 0, it first waits for the commit, for that long on
// top of the timeout (or TD_WAIT_FOREVER), and then fails with TD_DEADLINE_EXCEEDED.
TD_API TD_MUST_USE td_code td_client_stat_draft(td_client *client, uint64_t id, int64_t wait_ms,
                                                td_draft_info *out_info, td_error *error);

// Drops a draft that has not been committed, and frees its room. Its writers fail.
TD_API TD_MUST_USE td_code td_client_abort_draft(td_client *client, uint64_t id, td_error *error);

// Fetching

#define TD_LAST_ROW (-1)

// What to fetch, stat, map or share. Set `struct_size` to sizeof the struct.
typedef struct td_fetch {
  size_t struct_size;
  const char *name;
  // The tensors wanted, by name or else by index in decimal. None means all of them.
  const char *const *tensors;
  size_t tensor_count;
  // For td_client_fetch: the caller's memory, or NULL for the library's. The tensors are laid out
  // in order, each at a multiple of 64 bytes from the start.
  void *buffer;
  size_t capacity;
  // Only the rows from `first_row` up to `end_row` (or TD_LAST_ROW), of exactly one tensor. Fails
  // with TD_OUT_OF_RANGE if it does not have them.
  bool has_rows;
  uint64_t first_row;
  int64_t end_row;
  // Only a version above this will do; with no wait, another is TD_FAILED_PRECONDITION.
  uint64_t newer_than;
  // How long to wait for one, on top of the timeout, before TD_DEADLINE_EXCEEDED. A new connection
  // waits for what is left.
  int64_t wait_ms;
  uint64_t if_version; // Unless 0, fail with TD_ABORTED if the name is at another version.
  // For a fetch of a whole bundle: remove the name too, once all the data has arrived. A take that
  // fails has removed nothing. Of all who try, one gets each version. But if the removal's outcome
  // cannot be learnt, the take succeeds, since its data may be the only copy, and another taker may
  // get that version too; `caller_confirms` tells that case apart. If `buffer` is too small, the
  // library's memory is used.
  bool take;

  // Unless 0, read this kept version rather than the current one. Fails with TD_NOT_FOUND.
  uint64_t version;
  // In place of `tensors` and rows: the result has one tensor for each box. Fails with
  // TD_OUT_OF_RANGE if a box is outside its tensor. A string tensor can be cut only along its first
  // axis. A map or a share needs each box's data to be contiguous in its tensor.
  const td_tensor_box *boxes;
  size_t box_count;
  // For a take: the name is not removed until the caller calls td_client_confirm_take.
  bool caller_confirms;

  // Tensors that the caller holds, so that only their changes need travel. They are matched by
  // name, or else by their place among the tensors fetched. They may hold anything: what does not
  // fit is fetched whole. Each may lie exactly where the same tensor is to be read to, and
  // otherwise must not overlap any such place. The views and their data must last until all the
  // data has been read. Without a base, a fetch into a `buffer` that this client has filled from
  // the same name uses what is in that buffer.
  const td_view *base;
  size_t base_count;
  // The version that `base` is believed to hold, or 0. It spares a pass over the base to name it.
  uint64_t base_version;

  // For a stat: give the digest too. The daemon reads all of a version's data the first time.
  bool with_digest;
} td_fetch;

// One whole version of a bundle. Only the library makes these, and it may add fields at the end.
typedef struct td_bundle_info {
  const char *name;
  const char *device; // The full name.
  uint64_t version;
  uint64_t size; // Of the data of these tensors.
  size_t count;
  const td_view *tensors; // A tensor without a name has "". NULL in a listing.
  const td_metadata *metadata;
  size_t metadata_count;
  uint64_t expires; // In microseconds since 1970; 0 for never.
  bool is_damaged;  // Only a listing shows such a bundle. Reading it is TD_DATA_LOSS.
  const char *path; // Of its file, on SHM and DISK; otherwise, and in a listing, NULL.
  // From td_client_map and td_client_share: where each tensor starts in the file or the allocation.
  const uint64_t *offsets;
  // From td_client_share: a CUipcMemHandle of 64 bytes, and the GPU's CUuuid of 16.
  const void *ipc_handle;
  const void *gpu_uuid;
  uint64_t keep; // How many versions the name kept when this one was made.
  // From a watch with `removals`: the name is gone, and `version` is that change's place in the
  // order of versions. The device is "". An expiry sets both.
  bool is_removed;
  bool has_expired;
  uint64_t life; // From a watch: a number for the daemon's run, for td_watch's `life`.
  // From a stat `with_digest`: 32 hex digits for the names, dtypes, shapes and data of all the
  // version's tensors, which are the same on every host and device. NULL if the data is damaged.
  const char *digest;
  // From a watch of a follower, whose changes are not in the order of their versions: the
  // `newer_than` that goes with `life`, to go on after this change. Otherwise 0.
  uint64_t position;
  bool is_evictable; // The daemon may remove this version when a send needs its room.
} td_bundle_info;

// Frees the description, and the data if it is mapped or in the library's memory. Accepts NULL.
// Until it is closed, a client keeps the last such block of 2 MiB or more for its next fetch; the
// kernel takes those pages back if it runs short.
TD_API void td_bundle_info_free(td_bundle_info *info);

// Gives a bundle with its data. Fails with TD_NOT_FOUND, and with TD_OUT_OF_RANGE if the caller's
// buffer is too small. The caller frees the result.
//
// On a new connection it asks for the rest of the same version. If that version is gone, it starts
// again as if it had just been called, so the result is always one whole version.
TD_API TD_MUST_USE td_code td_client_fetch(td_client *client, const td_fetch *fetch,
                                           td_bundle_info **out_info, td_error *error);

// Gives the description alone. Fails with TD_NOT_FOUND. The caller frees the result.
TD_API TD_MUST_USE td_code td_client_stat(td_client *client, const td_fetch *fetch,
                                          td_bundle_info **out_info, td_error *error);

// As td_client_fetch for each of `fetches`, but the requests are written ahead of their answers, so
// that many share a round trip. Each bundle is one whole version, but they are not from one moment.
// The timeout is for the whole call. No fetch may have a buffer, a wait, a take or a base.
//
// `out_infos` has room for `count` results, each of which the caller frees. A result is NULL where
// td_client_fetch would fail with TD_NOT_FOUND. Any other failure ends the call, and leaves them
// all NULL. On a new connection the call goes on with the bundle that it had reached.
TD_API TD_MUST_USE td_code td_client_fetch_many(td_client *client, const td_fetch *fetches,
                                                size_t count, td_bundle_info **out_infos,
                                                td_error *error);

// As td_client_fetch_many, for the descriptions alone.
TD_API TD_MUST_USE td_code td_client_stat_many(td_client *client, const td_fetch *fetches,
                                               size_t count, td_bundle_info **out_infos,
                                               td_error *error);

// Like td_client_stat, but the data of that same version then follows, to be read wherever the
// caller likes. Any other call throws away what has not been read.
TD_API TD_MUST_USE td_code td_client_fetch_begin(td_client *client, const td_fetch *fetch,
                                                 td_bundle_info **out_info, td_error *error);

// Reads the next `size` bytes of the tensors, which follow one another with no gaps. Fails with
// TD_OUT_OF_RANGE if fewer are left; any other failure ends the fetch. On a new connection it
// asks for the rest of the same version, or fails with TD_ABORTED if that is gone. The read of a
// take's last byte confirms the take, unless `caller_confirms` is set.
TD_API TD_MUST_USE td_code td_client_fetch_read(td_client *client, void *data, size_t size,
                                                td_error *error);

// Ends a take that has `caller_confirms`, by removing the name. Call it once all the data has been
// read and is safe, and before any other call, since any other call abandons the take. Other takers
// are kept off the version until then. If the name was removed or replaced meanwhile, it is left as
// it is, and the take counts.
//
//   TD_OK                   the version is this caller's alone
//   TD_UNKNOWN              the connection was lost after the removal was written, and the daemon
//                           could not tell afterwards who removed the version. Keep the data: it
//                           may be the only copy.
//   TD_ABORTED              the connection was lost, and the version has gone to another taker or
//                           has been replaced. Drop the data.
//   TD_FAILED_PRECONDITION  no take is open, or some of its data has not been read
//
// After any other code, the bundle is still there for the next taker.
TD_API TD_MUST_USE td_code td_client_confirm_take(td_client *client, td_error *error);

// Leaves the bundle of a take that has not been confirmed to the next taker, at once. Does nothing
// if no take is open. td_client_close does the same.
TD_API void td_client_abandon_take(td_client *client);

// Reading in place

// Maps a bundle on SHM or DISK, read-only, in a time that does not grow with its data. It must be
// on this host, and the caller be on its Unix socket, or else the daemon's user or in its group;
// otherwise, and on other devices, this fails with TD_FAILED_PRECONDITION or TD_PERMISSION_DENIED.
// The tensors stay valid until the caller frees the result, whatever becomes of the name, the
// client or the daemon.
//
// A process's bundles take at most half of the mappings that vm.max_map_count allows it. Past that,
// this fails with TD_RESOURCE_EXHAUSTED, and a fetch still works.
TD_API TD_MUST_USE td_code td_client_map(td_client *client, const td_fetch *fetch,
                                         td_bundle_info **out_info, td_error *error);

// As td_client_map, but the caller may write to the tensors. That gives it a copy of each page it
// touches, and changes nothing for anyone else.
TD_API TD_MUST_USE td_code td_client_map_private(td_client *client, const td_fetch *fetch,
                                                 td_bundle_info **out_info, td_error *error);

// Describes a bundle on a GPU, with a handle for cuIpcOpenMemHandle. The client must be on a Unix
// socket. The daemon keeps that version until td_client_unshare or the connection's end; close the
// handle before either, and do not write through it. The caller frees the result.
//
// So that no share dies unnoticed, a lost connection is not replaced until each has been unshared.
// Until then, other calls are TD_UNAVAILABLE. So if td_client_status succeeds after a read through
// the handle, the memory was valid during that read. The offset of rows need not be aligned.
TD_API TD_MUST_USE td_code td_client_share(td_client *client, const td_fetch *fetch,
                                           td_bundle_info **out_info, td_error *error);

// Lets go of one share of a version, also after its connection is lost. Fails with TD_NOT_FOUND.
TD_API TD_MUST_USE td_code td_client_unshare(td_client *client, uint64_t version, td_error *error);

// Names and their versions

// Removes the name, with all its kept versions. Fails with TD_NOT_FOUND.
TD_API TD_MUST_USE td_code td_client_remove(td_client *client, const char *name, td_error *error);

// Set `struct_size` to sizeof the struct.
typedef struct td_copy {
  size_t struct_size;
  const char *name;
  const char *new_name; // If NULL, the same name: the bundle changes device.
  // If NULL, the one that `new_name` is on, or else the source's. A move then keeps the source's
  // device if that outlives more.
  const char *device;
  bool is_move; // Remove the version that was copied.
} td_copy;

// Copies a bundle inside the daemon, with its metadata, as a new version. A move or a change of
// device keeps the expiry, but a copy under another name has none. A move fails with TD_ABORTED if
// another change to the name comes first. `out_version` may be NULL.
TD_API TD_MUST_USE td_code td_client_copy(td_client *client, const td_copy *copy,
                                          uint64_t *out_version, td_error *error);

// Has the daemon check a bundle's file against all its checksums. Fails with TD_DATA_LOSS.
TD_API TD_MUST_USE td_code td_client_verify(td_client *client, const char *name, td_error *error);

// Returns false to end the listing. `info` lasts only for the call, which may use the client.
typedef bool td_bundle_visitor(void *context, const td_bundle_info *info);

// Visits the bundles whose names start with `prefix` and sort after `after`, in byte order. Either
// may be NULL. A name that exists throughout is visited exactly once. The timeout applies to each
// page of the listing.
TD_API TD_MUST_USE td_code td_client_list(td_client *client, const char *prefix, const char *after,
                                          td_bundle_visitor *visit, void *context, td_error *error);

// Visits a name's kept versions, newest first, described as in a listing. Fails with TD_NOT_FOUND.
TD_API TD_MUST_USE td_code td_client_history(td_client *client, const char *name,
                                             td_bundle_visitor *visit, void *context,
                                             td_error *error);

// Makes a new version that has the tensors and metadata of a kept `version`, or with 0 of the one
// before the current version. No data is copied. Fails with TD_NOT_FOUND if `version` is not
// kept, and with TD_FAILED_PRECONDITION if it is 0 and the name keeps no earlier version.
// `out_version` may be NULL.
TD_API TD_MUST_USE td_code td_client_rollback(td_client *client, const char *name, uint64_t version,
                                              uint64_t *out_version, td_error *error);

// A watch is reset when the daemon cannot say what has changed since the watch's position, because
// that is too old or the daemon has restarted. This is then called twice: before the watch visits
// all the current versions, and with `is_complete` after it has. Any name that was not visited in
// between is gone. A new reset may begin before one is complete. Returns false to end the watch.
typedef bool td_reset_visitor(void *context, bool is_complete);

// A new watch with these two fields goes on from an earlier one. It misses nothing, even across a
// restart.
typedef struct td_watch_position {
  uint64_t life;
  uint64_t newer_than;
} td_watch_position;

// Set `struct_size` to sizeof the struct.
typedef struct td_watch {
  size_t struct_size;
  const char *name;
  bool is_prefix;      // Watch every name that starts so.
  uint64_t newer_than; // Leave out the versions up to this.
  int64_t wait_ms;     // The longest to wait for the next version, or TD_WAIT_FOREVER.
  uint64_t life;       // The daemon's run that `newer_than` is from, or 0 if that is not known.
  bool removals;       // Visit removals and expiries too.
  td_reset_visitor *visit_reset; // May be NULL. It gets the same context as the watch's visitor.
  // Unless NULL, the watch keeps its position here: behind each change as that is visited, and up
  // to date on return. With `visit_reset`, it stands still until a reset is complete.
  td_watch_position *position;
} td_watch;

// Visits the current versions and then each new one, as in a listing, until the visitor says stop
// or a wait ends with TD_DEADLINE_EXCEEDED. With a `wait_ms` of 0 it returns once none is left. A
// slow visitor skips to each name's latest. It may use the client for anything but another watch.
//
// On a new connection it goes on after the last change that it visited, and misses none. Only after
// a reset may it visit a version twice.
TD_API TD_MUST_USE td_code td_client_watch(td_client *client, const td_watch *watch,
                                           td_bundle_visitor *visit, void *context,
                                           td_error *error);

#ifdef __cplusplus
}
#endif

#endif
