// How a daemon, its clients and its followers are doing. This is a part of tensord/client.h, which
// tells how calls fail.
#ifndef TENSORD_CLIENT_STATUS_H
#define TENSORD_CLIENT_STATUS_H

#include "tensord/client_connection.h"

#ifdef __cplusplus
extern "C" {
#endif

// Only the library makes these, and it may add fields at the end.
typedef struct td_device_info {
  const char *name; // The full name.
  uint64_t bundle_count;
  uint64_t size; // Of those bundles' data.
  uint64_t used; // All that counts against the limit. The CPU devices share one.
  uint64_t limit;
  uint64_t held; // The part of `used` that only readers' mappings or sockets keep alive.
} td_device_info;

// Returns false to end the listing. `info` lasts only for the call, which may use the client.
typedef bool td_device_visitor(void *context, const td_device_info *info);

TD_API TD_MUST_USE td_code td_client_devices(td_client *client, td_device_visitor *visit,
                                             void *context, td_error *error);

// How many requests of one kind have ended with one code.
typedef struct td_op_total {
  const char *op; // Such as "send" or "fetch".
  td_code code;
  uint64_t count;
} td_op_total;

// One daemon's following of one source. The texts are never NULL. They are the follower's own
// words, so escape them before they are shown.
//
// Only the library makes these, and it may add fields at the end.
typedef struct td_follower_info {
  uint64_t life;        // A number for this run of the follower.
  uint64_t source_life; // That of its source; 0 if the source has not answered yet.
  const char *name;     // The address that it advertises, or else its host and first listener.
  const char *source;   // The source's address, as the follower has it.
  const char *relay;    // Where the last large version came from; empty if from the source.
  bool offers_relay;
  bool is_connected;
  bool is_ready;     // It has had all of its source's bundles, at some time since it started.
  bool is_failing;   // The last failure has not been overcome.
  uint64_t lag_ms;   // How long it has been behind its source or cut off from it, or else 0.
  const char *error; // The last failure; empty if there has been none.
  uint64_t error_age_ms;
} td_follower_info;

// Only the library makes these, and it may add fields at the end.
typedef struct td_daemon_status {
  const char *version; // Such as "0.1.0".
  uint64_t uptime_ms;
  uint64_t connections;
  uint64_t connection_limit;
  uint64_t memory_used;
  uint64_t memory_limit;
  bool may_write;         // Whether this client may change anything.
  const td_op_total *ops; // Since the daemon started.
  size_t op_count;
  uint64_t bytes_saved;                   // By deltas and compression, since the daemon started.
  uint64_t life;                          // A number for this run of the daemon.
  const td_follower_info *const *sources; // One for each daemon that this one follows.
  size_t source_count;
  // Direct or not. Each `source_life` is the daemon's `life` or another follower's, which gives a
  // tree. Followers report these numbers themselves, so be ready for gaps and cycles.
  const td_follower_info *const *followers;
  size_t follower_count;
  uint64_t bytes_received; // This and the next are all the traffic since the daemon started.
  uint64_t bytes_sent;
  // The rest is about this client. `principal` is the name on its line of the daemon's tokens file,
  // or NULL if it was admitted without one. One empty prefix stands for every name.
  const char *principal;
  const char *const *read_prefixes;
  size_t read_prefix_count;
  const char *const *write_prefixes;
  size_t write_prefix_count;
  uint64_t quota; // 0 if it has none.
  uint64_t quota_used;
} td_daemon_status;

// The caller frees the result.
TD_API TD_MUST_USE td_code td_client_status(td_client *client, td_daemon_status **out_status,
                                            td_error *error);

// Accepts NULL.
TD_API void td_daemon_status_free(td_daemon_status *status);

// Returns once `count` followers, direct or not, have this version of the name or a later one. A
// `version` of 0 is the current one. It waits for `wait_ms` on top of the timeout, or with
// TD_WAIT_FOREVER for ever, and then fails with TD_DEADLINE_EXCEEDED and a message that names the
// followers that lack the version. It changes nothing, so the version is stored whatever the
// result.
TD_API TD_MUST_USE td_code td_client_await_followers(td_client *client, const char *name,
                                                     uint64_t version, uint32_t count,
                                                     int64_t wait_ms, td_error *error);

// A client's request that is under way, or room that an earlier request has left with the client.
// The texts are never NULL.
//
// Only the library makes these, and it may add fields at the end.
typedef struct td_activity_info {
  const char *op;    // Such as "send" or "fetch".
  const char *state; // "moving", "stalled", "working", "waiting" or "holding".
  const char *name;  // The name or the prefix that it is about; empty if that is not known.
  uint64_t version;  // The version that is being read, or 0.
  uint64_t done;     // The bytes that it has moved, of `size`.
  uint64_t size;     // 0 if it is not known.
  uint64_t held;     // The bytes of room that it keeps from being freed, on any device.
  uint64_t age_ms;   // How long it has been under way, or else stalled.
} td_activity_info;

// One connection to the daemon. The texts are never NULL. Clients choose the names, so escape those
// before they are shown.
//
// Only the library makes these, and it may add fields at the end.
typedef struct td_client_info {
  uint64_t id;            // Unique within one run of the daemon.
  const char *address;    // HOST:PORT; empty on a Unix socket.
  const char *name;       // What it calls itself, or empty.
  const char *token_name; // The name of its token or its certificate, or empty.
  const char *protocol;   // "native", "grpc" or "http"; empty until it has said something.
  bool has_tls;
  bool is_self; // It is the connection that asked.
  bool is_gone; // The connection has ended, but a draft that it opened still waits for a writer.
  bool has_uid; // The user is known on a Unix socket and on loopback.
  uint32_t uid;
  uint32_t pid;            // Known only on a Unix socket; otherwise 0.
  uint64_t age_ms;         // How long ago it connected.
  uint64_t quiet_ms;       // How long ago it last moved a byte.
  uint64_t bytes_received; // From the client to the daemon.
  uint64_t bytes_sent;
  const char *last_name; // Of the last version that it has received.
  uint64_t last_version; // 0 if there is none.
  uint64_t held;         // By all of its activities.
  // Up to 8 of its `activity_total` activities, those that hold the most first.
  const td_activity_info *const *activities;
  size_t activity_count;
  uint64_t activity_total;
} td_client_info;

typedef struct td_client_report {
  const td_client_info *const *clients; // In the order of their ids.
  size_t count;
} td_client_report;

// Lists the daemon's clients. Unless `active_within_ms` is 0, it leaves out those that hold nothing
// and have been quiet for longer. A caller whose rights are limited to prefixes gets only the
// clients that have its own token's name. The caller frees the result.
TD_API TD_MUST_USE td_code td_client_list_clients(td_client *client, uint64_t active_within_ms,
                                                  td_client_report **out_report, td_error *error);

// Accepts NULL.
TD_API void td_client_report_free(td_client_report *report);

// Closes another client's connection, and aborts the drafts that it is writing or has left. That
// client may connect again. It needs the right to write every name. Fails with TD_NOT_FOUND.
TD_API TD_MUST_USE td_code td_client_drop_client(td_client *client, uint64_t id, td_error *error);

// The names that start with a prefix, or one name that has no further slash.
//
// Only the library makes these, and it may add fields at the end.
typedef struct td_prefix_info {
  const char *prefix;
  uint64_t bundle_count;
  uint64_t size; // Of the data of their current and kept versions.
} td_prefix_info;

typedef struct td_prefix_report {
  const td_prefix_info *const *largest; // Largest first.
  size_t count;
  const td_prefix_info *total; // All the names that were grouped.
} td_prefix_report;

// Groups the names that start with `prefix`, which may be NULL, by what follows it up to the next
// slash. Gives the `limit` largest groups: at most 256, or with 0 the daemon's choice. The daemon
// walks all of those names. The caller frees the result.
TD_API TD_MUST_USE td_code td_client_list_prefixes(td_client *client, const char *prefix,
                                                   uint32_t limit, td_prefix_report **out_report,
                                                   td_error *error);

// Accepts NULL.
TD_API void td_prefix_report_free(td_prefix_report *report);

#ifdef __cplusplus
}
#endif

#endif
