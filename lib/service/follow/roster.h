// The followers of this daemon, direct or not, as their reports describe them. Not thread-safe.
#ifndef TD_SERVICE_FOLLOW_ROSTER_H
#define TD_SERVICE_FOLLOW_ROSTER_H

#include <bsd/sys/tree.h>
#include <sys/queue.h>

#include "service/follow/follower.h"
#include "service/principal.h"

enum {
  TD_REPORT_MICROSECONDS = 2000000, // A follower reports at least this often.
  TD_MAX_REFERRALS = 3,
};

typedef struct td_roster {
  td_allocator *allocator;
  uint64_t life;                   // This daemon's.
  TAILQ_HEAD(, td_member) members; // In the order in which they came.
  RB_HEAD(td_member_tree, td_member) by_life;
  size_t count;
  uint64_t changes; // Counts the changes to members.
} td_roster;

void td_roster_init(td_roster *roster, td_allocator *allocator, uint64_t life);
void td_roster_fini(td_roster *roster);

// Adds the follower, or brings it up to date. Whatever it claims, it counts only for the names that
// its `reporter` may read. Fails with TD_RESOURCE_EXHAUSTED.
TD_MUST_USE td_code td_roster_update(td_roster *roster, const td_follower *follower,
                                     const td_principal *reporter, td_error *error);

// The follower counts as cut off until its next report.
void td_roster_note_leaving(td_roster *roster, uint64_t life);

// Visits the followers that have changed since `changes` had the given value, until the visitor
// fails. One that has missed its reports is shown as cut off.
typedef td_code td_follower_visitor(void *context, const td_follower *follower);
TD_MUST_USE td_code td_roster_visit(td_roster *roster, uint64_t since, td_follower_visitor *visit,
                                    void *context);

typedef struct td_referrals {
  size_t count;
  td_address_text addresses[TD_MAX_REFERRALS]; // Best first.
  size_t relay_count;                          // Of all the relays, not only of these.
} td_referrals;

// Chooses the relays that a direct follower is to ask before it asks this daemon.
void td_roster_refer(td_roster *roster, uint64_t life, td_referrals *out_referrals);

// Counts the connected followers that have a version, whose commit is at `position` in this
// daemon's feed. `out_others` names those that follow the name and are not counted.
size_t td_roster_count_holders(td_roster *roster, const char *name, uint64_t version,
                               uint64_t position, td_error *out_others);

#endif
