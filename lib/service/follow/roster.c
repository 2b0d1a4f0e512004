#include "service/follow/roster.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/memory/allocator.h"

enum {
  SILENT_MICROSECONDS = 3 * TD_REPORT_MICROSECONDS,
  FORGOTTEN_MICROSECONDS = 600000000,
  // Each relay of a chain adds its latency, and a tree halves the rate. A chain is the quicker up
  // to about this length.
  LONGEST_CHAIN = 128,
  NAMED_SIZE = 256, // About so much of a message is for the followers' names.
};

struct td_member {
  uint64_t life;
  RB_ENTRY(td_member) node;
  TAILQ_ENTRY(td_member) link;
  uint64_t heard_at;
  uint64_t change; // The roster's count of changes, after this member's last.
  const td_principal *reporter;
  td_follower follower;
};

// Returns whether `principal` is known to read all the names that `other` does.
static bool sees_as_much(const td_principal *principal, const td_principal *other) {
  return !principal->view || principal->view == other->view;
}

static int compare(const struct td_member *a, const struct td_member *b) {
  return (a->life > b->life) - (a->life < b->life);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_member_tree, td_member, node, compare, __attribute__((unused)) static)

static struct td_member *find(td_roster *self, uint64_t life) {
  struct td_member key;
  key.life = life;
  return RB_FIND(td_member_tree, &self->by_life, &key);
}

static void forget(td_roster *self, struct td_member *member) {
  TAILQ_REMOVE(&self->members, member, link);
  RB_REMOVE(td_member_tree, &self->by_life, member);
  self->count--;
  td_principal_release(member->reporter);
  td_deallocate(self->allocator, member, sizeof *member);
}

void td_roster_init(td_roster *roster, td_allocator *allocator, uint64_t life) {
  *roster = (td_roster){.allocator = allocator, .life = life};
  TAILQ_INIT(&roster->members);
}

void td_roster_fini(td_roster *roster) {
  while (!TAILQ_EMPTY(&roster->members))
    forget(roster, TAILQ_FIRST(&roster->members));
}

static void cut_off(struct td_member *member) {
  member->follower.is_connected = false;
  if (!member->follower.behind_since) member->follower.behind_since = member->heard_at;
}

// Every reading of the members begins with this.
static void notice_silence(td_roster *self) {
  uint64_t now = td_steady_now();
  for (struct td_member *member = TAILQ_FIRST(&self->members), *next; member; member = next) {
    next = TAILQ_NEXT(member, link);
    if (now - member->heard_at > FORGOTTEN_MICROSECONDS)
      forget(self, member);
    else if (now - member->heard_at > SILENT_MICROSECONDS)
      cut_off(member);
  }
}

// A follower that has restarted comes with a new life and its old name. Two that do not advertise
// may share a name. A full roster lets go of any follower that is cut off.
static void make_way(td_roster *self, const td_follower *newcomer, const td_principal *reporter) {
  notice_silence(self);
  struct td_member *member;
  TAILQ_FOREACH(member, &self->members, link) {
    const td_follower *old = &member->follower;
    bool has_same_name = strcmp(old->name.text, newcomer->name.text) == 0 &&
                         sees_as_much(reporter, member->reporter);
    if (old->is_connected ? has_same_name && old->offers_relay && newcomer->is_connected
                          : has_same_name || self->count == TD_MAX_FOLLOWERS)
      break;
  }
  if (member) forget(self, member);
}

static struct td_member *add(td_roster *self, const td_follower *follower,
                             const td_principal *reporter, td_error *error) {
  make_way(self, follower, reporter);
  if (self->count == TD_MAX_FOLLOWERS) {
    td_error_set(error, "a follower is left out: a daemon keeps track of at most %d",
                 TD_MAX_FOLLOWERS);
    return NULL;
  }
  struct td_member *member = td_allocate(self->allocator, sizeof *member, error);
  if (!member) return NULL;
  member->life = follower->life;
  member->reporter = NULL;
  RB_INSERT(td_member_tree, &self->by_life, member);
  TAILQ_INSERT_TAIL(&self->members, member, link);
  self->count++;
  return member;
}

td_code td_roster_update(td_roster *roster, const td_follower *follower,
                         const td_principal *reporter, td_error *error) {
  struct td_member *member = find(roster, follower->life);
  if (!member && !(member = add(roster, follower, reporter, error))) return TD_RESOURCE_EXHAUSTED;
  td_principal_release(member->reporter);
  member->reporter = td_principal_retain(reporter);
  member->follower = *follower;
  member->heard_at = td_steady_now();
  member->change = ++roster->changes;
  return TD_OK;
}

void td_roster_note_leaving(td_roster *roster, uint64_t life) {
  struct td_member *member = find(roster, life);
  if (!member) return;
  cut_off(member);
  member->change = ++roster->changes;
}

td_code td_roster_visit(td_roster *roster, uint64_t since, td_follower_visitor *visit,
                        void *context) {
  notice_silence(roster);
  struct td_member *member;
  TAILQ_FOREACH(member, &roster->members, link) {
    if (member->change > since) TD_TRY(visit(context, &member->follower));
  }
  return TD_OK;
}

// Referrals. The relays form a chain in the order in which they came, so that each link carries a
// version once in each direction, and no relay waits for a later one.

// The direct followers of some prefixes, as one of them sees them.
struct ranks {
  const td_follower *relays[TD_MAX_FOLLOWERS];
  size_t relay_count;
  size_t relays_before;
  size_t others_before;
};

// A relay is shown the tokens of those who are referred to it, so none is referred to one that may
// read less.
static void rank(td_roster *self, const struct td_member *asker, struct ranks *ranks) {
  uint64_t prefixes = td_prefix_hashes_sum(&asker->follower.prefixes);
  size_t others = ranks->relay_count = ranks->relays_before = ranks->others_before = 0;
  struct td_member *member;
  TAILQ_FOREACH(member, &self->members, link) {
    const td_follower *each = &member->follower;
    if (member == asker) {
      ranks->relays_before = ranks->relay_count;
      ranks->others_before = others;
    }
    if (each->source_life != self->life || !each->is_connected ||
        td_prefix_hashes_sum(&each->prefixes) != prefixes ||
        !sees_as_much(member->reporter, asker->reporter))
      continue;
    if (!each->offers_relay)
      others++;
    else if (!each->is_failing)
      ranks->relays[ranks->relay_count++] = each;
  }
}

// Places count from 1, and 0 is this daemon.
static size_t place_above(size_t place, size_t relay_count) {
  return relay_count <= LONGEST_CHAIN ? place - 1 : place / 2;
}

// The followers that do not relay are dealt out from the chain's end, whose link is free.
void td_roster_refer(td_roster *roster, uint64_t life, td_referrals *out_referrals) {
  out_referrals->count = out_referrals->relay_count = 0;
  notice_silence(roster);
  const struct td_member *asker = find(roster, life);
  if (!asker) return;
  struct ranks ranks;
  rank(roster, asker, &ranks);
  size_t count = out_referrals->relay_count = ranks.relay_count;
  if (count == 0) return;
  size_t place = asker->follower.offers_relay ? place_above(ranks.relays_before + 1, count)
                                              : count - ranks.others_before % count;
  for (; place > 0 && out_referrals->count < TD_MAX_REFERRALS; place = place_above(place, count))
    out_referrals->addresses[out_referrals->count++] = ranks.relays[place - 1]->name;
}

// Counting

// A name reaches a follower only through sources that follow it too.
static bool follows(td_roster *self, const struct td_member *member, const char *name) {
  for (size_t depth = 0; member && depth < TD_MAX_UPSTREAM; depth++) {
    if (!td_prefix_hashes_cover(&member->follower.prefixes, name) ||
        !td_principal_may(member->reporter, TD_TO_READ, name))
      return false;
    if (member->follower.source_life == self->life) return true;
    member = find(self, member->follower.source_life);
  }
  return false;
}

static bool add_name(td_error *names, const td_follower *follower) {
  size_t length = strlen(names->message);
  if (length > NAMED_SIZE) return false;
  snprintf(names->message + length, sizeof names->message - length, "%s%.100s%s",
           length ? ", " : "", follower->name.text,
           !follower->is_connected ? " (cut off)"
           : follower->is_failing  ? " (failing)"
                                   : "");
  return true;
}

size_t td_roster_count_holders(td_roster *roster, const char *name, uint64_t version,
                               uint64_t position, td_error *out_others) {
  notice_silence(roster);
  size_t count = 0;
  size_t unnamed = 0;
  td_error names = {""};
  struct td_member *member;
  TAILQ_FOREACH(member, &roster->members, link) {
    const td_follower *follower = &member->follower;
    if (!follows(roster, member, name)) continue;
    if (follower->is_connected &&
        td_follow_progress_has(&follower->progress, (td_mark){roster->life, position}, name,
                               version))
      count++;
    else
      unnamed += !add_name(&names, follower);
  }
  *out_others = names;
  if (unnamed) td_error_set(out_others, "%s and %zu more", names.message, unnamed);
  return count;
}
