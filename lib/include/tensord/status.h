// How every tensord function reports failure, and what holds for all unless its comment says more:
//
// - Arguments are borrowed for the call. A pointer may be NULL only if its array is empty.
// - A function that returns a td_code and allocates can fail with TD_RESOURCE_EXHAUSTED, and one
//   that uses a file with the system's error, as the nearest code.
// - In a struct that starts with `struct_size`, set that to its sizeof and leave zero what you do
//   not need. A size of 0 is TD_INVALID_ARGUMENT, and a field that is set, but that the library is
//   too old to know, TD_UNIMPLEMENTED.
#ifndef TENSORD_STATUS_H
#define TENSORD_STATUS_H

#if defined(__GNUC__)
#define TD_API __attribute__((visibility("default")))
#define TD_MUST_USE __attribute__((warn_unused_result))
#else
#define TD_API
#define TD_MUST_USE
#endif

#ifdef __cplusplus
extern "C" {
#endif

// gRPC's status codes, with gRPC's numbers.
typedef enum td_code {
  TD_OK = 0,
  TD_CANCELLED = 1,
  TD_UNKNOWN = 2,
  TD_INVALID_ARGUMENT = 3,
  TD_DEADLINE_EXCEEDED = 4,
  TD_NOT_FOUND = 5,
  TD_ALREADY_EXISTS = 6,
  TD_PERMISSION_DENIED = 7,
  TD_RESOURCE_EXHAUSTED = 8,
  TD_FAILED_PRECONDITION = 9,
  TD_ABORTED = 10,
  TD_OUT_OF_RANGE = 11,
  TD_UNIMPLEMENTED = 12,
  TD_INTERNAL = 13,
  TD_UNAVAILABLE = 14,
  TD_DATA_LOSS = 15,
  TD_UNAUTHENTICATED = 16,
} td_code;

// A function that fails returns its code and writes the cause here, as one line of UTF-8. The
// caller owns the struct and may pass NULL for it. After a success its contents mean nothing; after
// a failure, neither do those of the function's `out_` arguments.
typedef struct td_error {
  char message[1024];
} td_error;

// Returns a static name such as "NOT_FOUND"; "UNKNOWN" for a number that is no code. Any thread
// may call it.
TD_API const char *td_code_name(td_code code);

#ifdef __cplusplus
}
#endif

#endif
