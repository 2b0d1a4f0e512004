// What the parts of `make bench` share. They exit the program on any failure.
#ifndef TD_TESTS_BENCH_H
#define TD_TESTS_BENCH_H

#include "tests/support/daemon.h"

enum { PAIRS = 7 };

// The ceiling for a transfer: rounds a second between two processes on blocking loopback TCP
// sockets. In a round one writes `size` bytes, and the other reads them into a warm buffer and
// answers with one byte.
double bare_socket_rate(size_t size, bool has_tls, uint64_t milliseconds);

// Ops a second, each with no header, a full device name and one tensor of `size` bytes. A round
// writes `window` of them at once, under as many ids, and then reads their replies.
double bare_op_rate(const td_test_daemon *daemon, size_t size, size_t window,
                    uint64_t milliseconds);

// The file has the key too. Every TLS connection here takes OpenSSL's default cipher.
const char *certificate_path(void);
td_test_daemon start_daemon(bool has_tls);
td_client *connect_to(const td_test_daemon *daemon, bool has_tls); // It has no timeout.

// Sorts `values`, of which there are PAIRS.
double median(double *values);

double resident_mib(const td_test_daemon *daemon);

void check(td_code code, const td_error *error);

// Each prints a table.
void bench_transfers(void);
void bench_footprint(void);
void bench_devices(void);
void bench_scale(void);
void bench_connections(void);
void bench_tokens(void);
void bench_stalls(void);
void bench_values(void);
void bench_gpu(void);

#endif
