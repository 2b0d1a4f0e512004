// A blocking client for tensord.
//
// A client is one connection, for one thread at a time. It never raises SIGPIPE. A call can fail
// with the daemon's own code, after which the connection is still good, or with one of these, after
// which it is closed and every later call is TD_UNAVAILABLE:
//
//   TD_UNAVAILABLE        the connection could not be made, or was lost
//   TD_DEADLINE_EXCEEDED  the call took longer than the timeout (not: a wait ended in vain)
//   TD_INTERNAL           the peer does not speak the protocol
//
// A send that fails in one of those ways may or may not have been placed, but never in part.
#ifndef TENSORD_CLIENT_H
#define TENSORD_CLIENT_H

#include "tensord/encoder.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct td_client td_client;

// Set `struct_size` to sizeof the struct, and leave zero what you do not need.
typedef struct td_client_options {
  size_t struct_size;
  // HOST:PORT, [V6]:PORT or unix:PATH. If NULL: $TENSORD_ADDR, or else the system service's socket
  // if it exists, or else 127.0.0.1:2222.
  const char *address;
  // The longest that any one call may take, connecting included; 0 for no limit. Looking up a
  // host's name is not covered.
  uint64_t timeout_ms;
  // When the daemon refuses a send before all of it is written, close the connection rather than
  // write the rest.
  bool hang_up_on_refusal;
} td_client_options;

// `options` may be NULL. The caller closes the result.
TD_API TD_MUST_USE td_code td_client_connect(const td_client_options *options,
                                             td_client **out_client, td_error *error);

// Posted sends that have not been collected may be lost. Accepts NULL.
TD_API void td_client_close(td_client *client);

// Changes the limit for the calls that follow.
TD_API void td_client_set_timeout(td_client *client, uint64_t timeout_ms);

// Sending

// Returns once the daemon has placed the bundle. `out_version` may be NULL.
TD_API TD_MUST_USE td_code td_client_send(td_client *client, const td_send *send,
                                          uint64_t *out_version, td_error *error);

// Starts a send without waiting for its result. The caller's memory is free again on return; small
// sends are gathered, and go out when enough have gathered or the client has to wait.
//
// Collect the result of each successful post. Until then every call but these three and
// td_client_close fails with TD_FAILED_PRECONDITION.
TD_API TD_MUST_USE td_code td_client_post(td_client *client, const td_send *send, td_error *error);

// Writes out the posts that have gathered.
TD_API TD_MUST_USE td_code td_client_flush(td_client *client, td_error *error);

// Waits for the result of the oldest post. `out_version` may be NULL.
TD_API TD_MUST_USE td_code td_client_collect(td_client *client, uint64_t *out_version,
                                             td_error *error);

// Fetching

#define TD_WAIT_FOREVER (-1)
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
  // How long to wait for one, on top of the timeout, before TD_DEADLINE_EXCEEDED.
  int64_t wait_ms;
  uint64_t if_version; // Unless 0, fail with TD_ABORTED if the name is at another version.
  // For a fetch of a whole bundle: remove it too. Of all who try, exactly one gets each version,
  // and it is lost if that connection then is. If `buffer` is too small, the library's memory is
  // used.
  bool take;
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
} td_bundle_info;

// Frees the description, and the data if it is mapped or in the library's memory. Accepts NULL.
TD_API void td_bundle_info_free(td_bundle_info *info);

// Gives a bundle with its data. Fails with TD_NOT_FOUND, and with TD_OUT_OF_RANGE if the caller's
// buffer is too small. The caller frees the result.
TD_API TD_MUST_USE td_code td_client_fetch(td_client *client, const td_fetch *fetch,
                                           td_bundle_info **out_info, td_error *error);

// Gives the description alone. Fails with TD_NOT_FOUND. The caller frees the result.
TD_API TD_MUST_USE td_code td_client_stat(td_client *client, const td_fetch *fetch,
                                          td_bundle_info **out_info, td_error *error);

// Like td_client_stat, but the data of that same version then follows, to be read wherever the
// caller likes. Any other call throws away what has not been read.
TD_API TD_MUST_USE td_code td_client_fetch_begin(td_client *client, const td_fetch *fetch,
                                                 td_bundle_info **out_info, td_error *error);

// Reads the next `size` bytes of the tensors, which follow one another with no gaps. Fails with
// TD_OUT_OF_RANGE if fewer are left.
TD_API TD_MUST_USE td_code td_client_fetch_read(td_client *client, void *data, size_t size,
                                                td_error *error);

// Reading in place

// Maps a bundle on SHM or DISK, read-only, in a time that does not grow with its data. It must be
// on this host, and the caller be the daemon's user or in its group; otherwise, and on other
// devices, this fails with TD_FAILED_PRECONDITION or TD_PERMISSION_DENIED. The tensors stay valid
// until the caller frees the result, whatever becomes of the name, the client or the daemon.
TD_API TD_MUST_USE td_code td_client_map(td_client *client, const td_fetch *fetch,
                                         td_bundle_info **out_info, td_error *error);

// Describes a bundle on a GPU, with a handle for cuIpcOpenMemHandle. The client must be on a Unix
// socket. The daemon keeps that version until td_client_unshare or the connection's end; close the
// handle before either, and do not write through it. The caller frees the result.
TD_API TD_MUST_USE td_code td_client_share(td_client *client, const td_fetch *fetch,
                                           td_bundle_info **out_info, td_error *error);

// Lets go of one share of a version. Fails with TD_NOT_FOUND.
TD_API TD_MUST_USE td_code td_client_unshare(td_client *client, uint64_t version, td_error *error);

// The rest

// Fails with TD_NOT_FOUND.
TD_API TD_MUST_USE td_code td_client_remove(td_client *client, const char *name, td_error *error);

// Set `struct_size` to sizeof the struct.
typedef struct td_copy {
  size_t struct_size;
  const char *name;
  const char *new_name; // If NULL, the same name: the bundle changes device.
  const char *device;   // If NULL, the one that it is on.
  bool is_move;         // Remove the version that was copied.
} td_copy;

// Copies a bundle inside the daemon, with its metadata and expiry, as a new version. A move fails
// with TD_ABORTED if another change to the name comes first. `out_version` may be NULL.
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

// Set `struct_size` to sizeof the struct.
typedef struct td_watch {
  size_t struct_size;
  const char *name;
  bool is_prefix;      // Watch every name that starts so.
  uint64_t newer_than; // Leave out the versions up to this.
  int64_t wait_ms;     // The longest to wait for the next version, or TD_WAIT_FOREVER.
} td_watch;

// Visits the current versions and then each new one, as in a listing, until the visitor says stop
// or a wait ends with TD_DEADLINE_EXCEEDED. With a `wait_ms` of 0 it returns once none is left. A
// slow visitor skips to each name's latest. It may use the client for anything but another watch.
TD_API TD_MUST_USE td_code td_client_watch(td_client *client, const td_watch *watch,
                                           td_bundle_visitor *visit, void *context,
                                           td_error *error);

// Only the library makes these, and it may add fields at the end.
typedef struct td_device_info {
  const char *name; // The full name.
  uint64_t bundle_count;
  uint64_t size; // Of those bundles' data.
  uint64_t used; // All that counts against the limit. The CPU devices share one.
  uint64_t limit;
} td_device_info;

// As td_bundle_visitor.
typedef bool td_device_visitor(void *context, const td_device_info *info);

TD_API TD_MUST_USE td_code td_client_devices(td_client *client, td_device_visitor *visit,
                                             void *context, td_error *error);

#ifdef __cplusplus
}
#endif

#endif
