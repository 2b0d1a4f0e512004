// Plays the daemon around one session, with no socket: its service, its event loop and its workers.
#ifndef TD_TESTS_FUZZ_CONVERSATION_H
#define TD_TESTS_FUZZ_CONVERSATION_H

#include "runtime/executor/environment.h"
#include "runtime/service/eager/contexts.h"
#include "runtime/service/pull/inbox.h"
#include "service/session.h"
#include "tests/fuzz/bell.h"
#include "tests/fuzz/fuzz.h"

// The parts that every conversation may have. A target numbers its own from FIRST_OWN_PART.
enum {
  PART_BYTES = 1, // From the peer, as they are.
  PART_PAUSE = 2, // It waits for the session to be woken.
  PART_MOOD = 3,  // One byte of the flags below, which hold until the next.
  PART_SHM = 4,   // Anywhere in the input: the store has SHM:0, which takes time.
  FIRST_OWN_PART,
};

enum {
  MOOD_DEAF = 1 << 0,      // The peer reads nothing.
  MOOD_BUSY = 1 << 1,      // Jobs wait.
  MOOD_READ_ONLY = 1 << 2, // These two are the peer's rights.
  MOOD_STRANGER = 1 << 3,
  MOOD_STOPPING = 1 << 4,
  MOOD_WHOLE = 1 << 5,    // The peer's bytes are not split.
  MOOD_PREFIXED = 1 << 6, // With MOOD_READ_ONLY: the peer may read and write under a few prefixes.
};

typedef struct conversation conversation;

struct conversation {
  td_peer peer;
  td_service service;
  td_session *session; // Unless the target sets it, the peer's first bytes choose one.
  uint8_t first_byte;
  td_bytes heard; // The start of what the session has said.
  // Takes what was posted to the service's puller, which has no network. By default it is refused.
  void (*on_pull)(conversation *self, td_tensor_pull *pull);

  td_metrics metrics;
  td_meter meter;
  td_contexts contexts;
  td_environment environment;
  td_pullers pullers;
  td_executor *executor;
  bell bell;
  td_bytes jobs; // An array of pointers.
  uint64_t seed;
  unsigned mood;
  unsigned patience; // How many more pauses may come to nothing.
  bool is_drained;
};

typedef void part_player(conversation *self, td_field part);

void conversation_init(conversation *self, td_span input);

// Plays the parts, the target's own through `play`, and hangs up. The session must then close.
void conversation_play(conversation *self, td_span input, part_player *play);

// Hangs up. The peer's next bytes begin another session of the same service.
void conversation_reconnect(conversation *self);

void conversation_fini(conversation *self);

// Gives the session bytes from its peer, in pieces, for as long as it takes them.
void conversation_say(conversation *self, td_span bytes);

#endif
