// What a call is doing, and what room it holds. This is read off the call when somebody asks, so a
// request does no work to keep it up to date.
#ifndef TD_SERVICE_CLIENTS_ACTIVITY_H
#define TD_SERVICE_CLIENTS_ACTIVITY_H

#include "service/call.h"

struct td_answer;
struct td_send_state;

// See Activity in tensord.proto.
typedef enum td_activity_state { TD_MOVING, TD_WORKING, TD_WAITING, TD_HOLDING } td_activity_state;

typedef struct td_activity {
  td_op_kind kind;
  td_activity_state state;
  td_span name;                  // Borrowed from the call. It may be any bytes.
  const td_principal *principal; // Borrowed from the call too.
  uint64_t version;
  uint64_t done;
  uint64_t size;
  uint64_t held;
  uint64_t draft;       // The id of the draft that the call writes to, or 0.
  uint64_t started;     // This and the next are on td_steady_now's clock, or 0 if they are unknown.
  uint64_t waits_since; // When the peer last moved enough data to count as progress.
} td_activity;

// A call has at most its request, its reservations, its shares and its leased items. Starts zeroed.
typedef struct td_activities {
  size_t count;
  td_activity items[4];
} td_activities;

// The parts of a call that its transport keeps. Each pointer may be NULL.
typedef struct td_call_parts {
  td_activity_state state;
  const ProtobufCMessage *request; // The message that the handler gets.
  const struct td_send_state *send;
  const struct td_answer *answer;
  uint64_t message_size; // Of the frame or the message that is being read.
  uint64_t message_left;
  uint64_t unsent; // The size of the outbox.
} td_call_parts;

// No worker may have the call. The result lasts until the call goes on.
td_activities td_call_activities(const td_call *call, const td_call_parts *parts);

// A loop must not look at a call that a worker has. So it takes a copy of the call's activities
// ahead of each job, and shows that meanwhile. Starts zeroed.
typedef struct td_activity_copy {
  td_activities *activities; // NULL if memory was short.
  size_t size;
} td_activity_copy;

void td_activity_copy_init(td_activity_copy *copy, const td_call *call, const td_call_parts *parts);
void td_activity_copy_fini(td_activity_copy *copy, const td_service *service);

typedef void td_activity_visitor(void *context, const td_activity *activity);

// Accepts NULL for `activities`.
void td_activities_visit(const td_activities *activities, td_activity_visitor *visit,
                         void *context);

#endif
