// Queues. This is a part of tensord/client.h, which tells how calls fail.
//
// A producer pushes bundles, and each becomes an *item*, whose id is its `version`. A consumer pops
// the oldest items on a *lease*, and confirms them once it has done its work. An item that has not
// been confirmed returns to the front when its lease ends or its consumer's connection does. So
// each item is delivered at least once, and never again after its confirmation.
//
// Queues have names of their own: no call on bundles sees them.
#ifndef TENSORD_CLIENT_QUEUES_H
#define TENSORD_CLIENT_QUEUES_H

#include "tensord/client_connection.h"
#include "tensord/encoder.h"

#ifdef __cplusplus
extern "C" {
#endif

// Appends `count` items, each to the queue that has its `name`, with many in flight. `push` gives
// the bounds, and may be NULL for none. Of td_send's options, an item can have only a device,
// metadata and a source. With no device, it goes to that of the queue's last push, or else to
// CPU:0.
//
// The first failure ends the call, and no item behind that one is pushed. `out_ids` is NULL, or
// gets each item's id, and 0 for those that have failed. But after TD_UNKNOWN some of those may be
// in the queue too. The timeout and the wait apply to each item.
TD_API TD_MUST_USE td_code td_client_push(td_client *client, const td_push *push,
                                          const td_send *items, size_t count, uint64_t *out_ids,
                                          td_error *error);

// Items of one pop. To act on only some of them, copy the struct and change `ids` and `count`.
typedef struct td_queue_lease {
  const char *name; // Of the queue.
  uint64_t id;
  const uint64_t *ids;
  size_t count;
} td_queue_lease;

// Set `struct_size` to sizeof the struct.
typedef struct td_pop {
  size_t struct_size;
  const char *name;
  size_t count; // The most items wanted, up to 1,024; 0 for one. The pop waits only for the first.
  // How long to wait for an item, on top of the timeout, before TD_DEADLINE_EXCEEDED; or
  // TD_WAIT_FOREVER. With 0, an empty queue is TD_NOT_FOUND.
  int64_t wait_ms;
  uint64_t lease_ms; // At most an hour; 0 for 60 s.
  // NULL, or items of this queue to confirm first, which saves a round trip. Any that their lease
  // has lost are passed over. They have been confirmed even if the pop then finds no item.
  const td_queue_lease *confirm;
} td_pop;

// Only the library makes these, and it may add fields at the end.
typedef struct td_delivery {
  td_queue_lease lease;
  // There are `lease.count` of each, oldest first. To keep an item beyond td_delivery_free, set its
  // place to NULL, and free it with td_bundle_info_free.
  struct td_bundle_info **items;
  const uint32_t *deliveries; // How often each has been popped in this run of the daemon.
} td_delivery;

// Gives at least one item, with its data. The caller frees the result. A pop that fails has left
// its items in the queue. A client may hold the leases of several pops, and make any call
// meanwhile.
TD_API TD_MUST_USE td_code td_client_pop(td_client *client, const td_pop *pop,
                                         td_delivery **out_delivery, td_error *error);

// Frees the memory, and does nothing to the lease. Accepts NULL.
TD_API void td_delivery_free(td_delivery *delivery);

// Any client may make the next three calls. If the lease has lost some of the items, each acts on
// the others and fails with TD_ABORTED.

// Removes the items from their queue. That succeeds even after the lease has ended, its connection
// has been lost or the daemon has restarted, unless an item has been popped again since. TD_UNKNOWN
// means that the connection was lost, and that the items may be delivered again or may have been.
TD_API TD_MUST_USE td_code td_client_confirm(td_client *client, const td_queue_lease *lease,
                                             td_error *error);

// Returns the items to the front of their queue.
TD_API TD_MUST_USE td_code td_client_requeue(td_client *client, const td_queue_lease *lease,
                                             td_error *error);

// Has the items' lease, which must still last, end `lease_ms` from now; 0 for 60 s.
TD_API TD_MUST_USE td_code td_client_renew(td_client *client, const td_queue_lease *lease,
                                           uint64_t lease_ms, td_error *error);

// Only the library makes these, and it may add fields at the end.
typedef struct td_queue_info {
  const char *name;
  const char *device; // The full name of the last push's device; "" if there has been no push.
  uint64_t length;    // `length` and `size` include the items that are on a lease.
  uint64_t size;
  uint64_t leased;
  uint64_t waiting_producers;
  uint64_t waiting_consumers;
  // The last four count items, since the daemon started.
  uint64_t pushed;
  uint64_t confirmed;
  uint64_t returned;
  uint64_t dropped;
} td_queue_info;

// Returns false to end the listing. `info` lasts only for the call, which may use the client.
typedef bool td_queue_visitor(void *context, const td_queue_info *info);

// Visits the queues whose names start with `prefix`, which may be NULL, in byte order.
TD_API TD_MUST_USE td_code td_client_list_queues(td_client *client, const char *prefix,
                                                 td_queue_visitor *visit, void *context,
                                                 td_error *error);

// Removes a queue with all its items, those on a lease included. Fails with TD_NOT_FOUND.
TD_API TD_MUST_USE td_code td_client_remove_queue(td_client *client, const char *name,
                                                  td_error *error);

#ifdef __cplusplus
}
#endif

#endif
