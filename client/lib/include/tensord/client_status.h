// How a daemon is doing. This is a part of tensord/client.h, which tells how calls fail.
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
  uint64_t bytes_saved; // By deltas and compression, since the daemon started.
} td_daemon_status;

// The caller frees the result.
TD_API TD_MUST_USE td_code td_client_status(td_client *client, td_daemon_status **out_status,
                                            td_error *error);

// Accepts NULL.
TD_API void td_daemon_status_free(td_daemon_status *status);

#ifdef __cplusplus
}
#endif

#endif
