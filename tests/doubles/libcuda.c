// A stand-in for NVIDIA's driver, with one GPU, that holds its caller to the documented rules:
//
// - All but the device and context calls need a context that is current on the calling thread.
// - A device address is no host pointer, and a copy must lie within one allocation.
// - Asynchronous work happens as late as it may: when its stream is synchronised. Freeing or
// closing
//   what pending work uses aborts the process. A copy to the GPU needs pinned memory.
// - New memory is not cleared, and it runs out at 256 MiB.
// - An IPC handle opens only in another process, and what it shows is ruined once the exporter
//   frees. Exporting a size that is no multiple of 2 MiB, which exposes neighbours, aborts.
// - One stream at a time can be captured, in the global mode. The capture is ruined by a wait for
//   the context; by use of the default stream, if the captured one is blocking; and by allocating,
//   freeing or waiting on a thread that is not in the relaxed mode.
//
// With STAND_IN_CUDA_NO_DEVICE set, it finds no GPU.
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

enum {
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_CONTEXT = 201,
  CAPTURE_UNSUPPORTED = 900,
  CAPTURE_INVALIDATED = 901,
  CAPTURE_IMPLICIT = 906,
};

enum { MEMORY_SIZE = 256 << 20, IPC_UNIT = 2 << 20, OLD_CONTENTS = 0xdd };
enum { STREAM_LEGACY = 1, STREAM_NON_BLOCKING = 1, MODE_GLOBAL = 0, MODE_RELAXED = 2 };

typedef unsigned long long address;

struct region {
  LIST_ENTRY(region) link;
  enum kind { DEVICE, IMPORTED, PINNED } kind;
  address start;
  size_t size;
  char *bytes;
  int fd;
  size_t pending;
};

// A copy or, with no `from`, a fill with `value`.
struct work {
  STAILQ_ENTRY(work) link;
  struct region *regions[2];
  char *to;
  const char *from;
  unsigned char value;
  size_t size;
};

struct stream {
  LIST_ENTRY(stream) link;
  STAILQ_HEAD(, work) queue;
  bool is_blocking; // It keeps in step with the default stream.
};

struct ipc_handle {
  int process;
  int fd;
  size_t size;
  char unused[48];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, region) regions;
static LIST_HEAD(, stream) streams;
static struct stream default_stream = {.queue = STAILQ_HEAD_INITIALIZER(default_stream.queue)};
static struct stream *captured;
static bool is_capture_ruined;
static bool is_initialized;
static int context_references;
static size_t used;
static address next_address = 1ULL << 60;
// LeakSanitizer can crash on the thread-local storage that dlopen would otherwise allocate.
static _Thread_local int pushed __attribute__((tls_model("initial-exec")));
static _Thread_local int capture_mode __attribute__((tls_model("initial-exec")));

static void require(bool condition, const char *rule) {
  if (condition) return;
  fprintf(stderr, "stand-in CUDA: %s\n", rule);
  abort();
}

static int check_device(int device) {
  return !is_initialized ? NOT_INITIALIZED : device != 0 ? INVALID_DEVICE : 0;
}

// Takes the lock, unless there is no context.
static bool enter(void) {
  if (pushed > 0) pthread_mutex_lock(&lock);
  return pushed > 0;
}

static int leave(int result) {
  pthread_mutex_unlock(&lock);
  return result;
}

static int ruin_capture(int result) {
  is_capture_ruined = true;
  return result;
}

// For the calls that cuda.h names "potentially unsafe" during a capture.
static bool is_prohibited(void) {
  return captured && capture_mode != MODE_RELAXED;
}

static struct stream *resolve(struct stream *stream) {
  return (uintptr_t)stream <= STREAM_LEGACY ? &default_stream : stream;
}

static bool depends_on_capture(const struct stream *stream) {
  return stream == &default_stream && captured && captured->is_blocking;
}

static void drain(struct stream *stream) {
  for (struct work *work; (work = STAILQ_FIRST(&stream->queue)); free(work)) {
    STAILQ_REMOVE_HEAD(&stream->queue, link);
    if (work->from)
      memcpy(work->to, work->from, work->size);
    else
      memset(work->to, work->value, work->size);
    work->regions[0]->pending--;
    work->regions[1]->pending--;
  }
}

static int synchronize(struct stream *stream) {
  if (is_prohibited() || stream == captured) return ruin_capture(CAPTURE_UNSUPPORTED);
  if (depends_on_capture(stream)) return ruin_capture(CAPTURE_IMPLICIT);
  drain(stream);
  return 0;
}

static struct region *find(address start, size_t size, bool is_pinned) {
  struct region *region;
  LIST_FOREACH (region, &regions, link) {
    if ((region->kind == PINNED) == is_pinned && start >= region->start &&
        start + size <= region->start + region->size)
      return region;
  }
  return NULL;
}

static char *bytes_at(const struct region *region, address start) {
  return region ? region->bytes + (start - region->start) : NULL;
}

static struct region *add_region(enum kind kind, int fd, size_t size) {
  struct region *region = malloc(sizeof *region);
  char *bytes =
      mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
  require(region && bytes != MAP_FAILED, "the host is out of memory");
  *region = (struct region){.kind = kind,
                            .start = kind == PINNED ? (address)bytes : next_address,
                            .size = size,
                            .bytes = bytes,
                            .fd = fd};
  next_address += 2ULL * MEMORY_SIZE;
  LIST_INSERT_HEAD(&regions, region, link);
  return region;
}

static int remove_region(address start, enum kind kind) {
  if (!enter()) return INVALID_CONTEXT;
  if (is_prohibited()) return leave(ruin_capture(CAPTURE_UNSUPPORTED));
  struct region *region = find(start, 1, kind == PINNED);
  if (!region || region->start != start || region->kind != kind) return leave(INVALID_VALUE);
  require(region->pending == 0, "memory was freed with work pending");
  if (kind == DEVICE) {
    memset(region->bytes, OLD_CONTENTS, region->size);
    used -= region->size;
  }
  munmap(region->bytes, region->size);
  if (region->fd >= 0) close(region->fd);
  LIST_REMOVE(region, link);
  free(region);
  return leave(0);
}

static int enqueue(struct stream *stream, struct work work) {
  if (!work.regions[0] || !work.regions[1]) return INVALID_VALUE;
  if (depends_on_capture(stream)) return ruin_capture(CAPTURE_IMPLICIT);
  struct work *queued = malloc(sizeof *queued);
  require(queued, "the host is out of memory");
  *queued = work;
  work.regions[0]->pending++;
  work.regions[1]->pending++;
  STAILQ_INSERT_TAIL(&stream->queue, queued, link);
  return 0;
}

static int enqueue_copy(struct stream *stream, struct region *target, address to,
                        struct region *source, address from, size_t size) {
  return enqueue(resolve(stream), (struct work){.regions = {target, source},
                                                .to = bytes_at(target, to),
                                                .from = bytes_at(source, from),
                                                .size = size});
}

// A copy to ordinary memory has finished when the call returns.
static int copy_to_pageable(struct stream *stream, void *to, address from, size_t size) {
  const char *bytes = bytes_at(find(from, size, false), from);
  int result = bytes ? synchronize(resolve(stream)) : INVALID_VALUE;
  if (result == 0) memcpy(to, bytes, size);
  return result;
}

int cuGetErrorName(int result, const char **out_name) {
  *out_name = result == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
              : result == NO_DEVICE   ? "CUDA_ERROR_NO_DEVICE"
                                      : NULL;
  return *out_name ? 0 : INVALID_VALUE;
}

int cuInit(unsigned flags) {
  is_initialized = flags == 0 && !getenv("STAND_IN_CUDA_NO_DEVICE");
  return flags ? INVALID_VALUE : is_initialized ? 0 : NO_DEVICE;
}

int cuDeviceGetCount(int *out_count) {
  *out_count = 1;
  return check_device(0);
}

int cuDeviceGet(int *out_device, int ordinal) {
  *out_device = ordinal;
  return check_device(ordinal);
}

int cuDeviceGetUuid_v2(void *out_uuid, int device) {
  memset(out_uuid, 0x5a, 16);
  return check_device(device);
}

// As on a real GPU, some of this is not to be had.
int cuDeviceTotalMem_v2(size_t *out_size, int device) {
  *out_size = 2 * (size_t)MEMORY_SIZE;
  return check_device(device);
}

int cuDevicePrimaryCtxRetain(void **out_context, int device) {
  pthread_mutex_lock(&lock);
  *out_context = &context_references;
  context_references++;
  return leave(check_device(device));
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  pthread_mutex_lock(&lock);
  require(--context_references > 0 || LIST_EMPTY(&regions), "memory was leaked");
  return leave(check_device(device));
}

int cuCtxPushCurrent_v2(void *context) {
  pthread_mutex_lock(&lock);
  bool is_valid = context == &context_references && context_references > 0;
  pushed += is_valid;
  return leave(is_valid ? 0 : INVALID_CONTEXT);
}

int cuCtxPopCurrent_v2(void **out_context) {
  if (pushed == 0) return INVALID_CONTEXT;
  pushed--;
  *out_context = &context_references;
  return 0;
}

int cuMemGetInfo_v2(size_t *out_free, size_t *out_total) {
  if (!enter()) return INVALID_CONTEXT;
  *out_free = MEMORY_SIZE - used;
  *out_total = 2 * (size_t)MEMORY_SIZE;
  return leave(0);
}

int cuMemAlloc_v2(address *out_address, size_t size) {
  if (!enter()) return INVALID_CONTEXT;
  if (is_prohibited()) return leave(ruin_capture(CAPTURE_UNSUPPORTED));
  if (size == 0 || size > MEMORY_SIZE - used) return leave(size ? OUT_OF_MEMORY : INVALID_VALUE);
  int fd = memfd_create("gpu", MFD_CLOEXEC);
  if (ftruncate(fd, (off_t)size) != 0) {
    close(fd);
    return leave(OUT_OF_MEMORY);
  }
  used += size;
  struct region *region = add_region(DEVICE, fd, size);
  memset(region->bytes, OLD_CONTENTS, size);
  *out_address = region->start;
  return leave(0);
}

int cuMemFree_v2(address start) {
  return remove_region(start, DEVICE);
}

int cuMemHostAlloc(void **out_memory, size_t size, unsigned flags) {
  (void)flags;
  if (!enter()) return INVALID_CONTEXT;
  *out_memory = add_region(PINNED, -1, size)->bytes;
  return leave(0);
}

int cuMemFreeHost(void *memory) {
  return remove_region((address)memory, PINNED);
}

int cuStreamCreate(struct stream **out_stream, unsigned flags) {
  if (!enter()) return INVALID_CONTEXT;
  if (flags > STREAM_NON_BLOCKING) return leave(INVALID_VALUE);
  struct stream *stream = malloc(sizeof *stream);
  require(stream, "the host is out of memory");
  STAILQ_INIT(&stream->queue);
  stream->is_blocking = flags != STREAM_NON_BLOCKING;
  LIST_INSERT_HEAD(&streams, stream, link);
  *out_stream = stream;
  return leave(0);
}

int cuStreamSynchronize(struct stream *stream) {
  return enter() ? leave(synchronize(resolve(stream))) : INVALID_CONTEXT;
}

int cuStreamDestroy_v2(struct stream *stream) {
  if (!enter()) return INVALID_CONTEXT;
  drain(stream);
  LIST_REMOVE(stream, link);
  free(stream);
  return leave(0);
}

int cuCtxSynchronize(void) {
  if (!enter()) return INVALID_CONTEXT;
  if (captured) return leave(ruin_capture(CAPTURE_UNSUPPORTED));
  drain(&default_stream);
  struct stream *stream;
  LIST_FOREACH (stream, &streams, link)
    drain(stream);
  return leave(0);
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
  int previous = capture_mode;
  capture_mode = *mode;
  *mode = previous;
  return 0;
}

int cuStreamBeginCapture_v2(struct stream *stream, int mode) {
  if (!enter()) return INVALID_CONTEXT;
  if (captured || mode != MODE_GLOBAL || resolve(stream) != stream) return leave(INVALID_VALUE);
  captured = stream;
  is_capture_ruined = false;
  return leave(0);
}

int cuStreamIsCapturing(struct stream *stream, int *out_status) {
  if (!enter()) return INVALID_CONTEXT;
  *out_status = resolve(stream) == captured ? 1 + is_capture_ruined : 0;
  return leave(depends_on_capture(resolve(stream)) ? CAPTURE_IMPLICIT : 0);
}

int cuStreamEndCapture(struct stream *stream, void **out_graph) {
  if (!enter()) return INVALID_CONTEXT;
  if (stream != captured) return leave(INVALID_VALUE);
  captured = NULL;
  *out_graph = NULL;
  return leave(is_capture_ruined ? CAPTURE_INVALIDATED : 0);
}

int cuMemsetD8Async(address to, unsigned char value, size_t size, struct stream *stream) {
  if (!enter()) return INVALID_CONTEXT;
  struct region *target = find(to, size, false);
  struct work fill = {
      .regions = {target, target}, .to = bytes_at(target, to), .value = value, .size = size};
  return leave(enqueue(resolve(stream), fill));
}

int cuMemcpyHtoDAsync_v2(address to, const void *from, size_t size, struct stream *stream) {
  if (!enter()) return INVALID_CONTEXT;
  struct region *pinned = find((address)from, size, true);
  return leave(enqueue_copy(stream, find(to, size, false), to, pinned, (address)from, size));
}

int cuMemcpyDtoHAsync_v2(void *to, address from, size_t size, struct stream *stream) {
  if (!enter()) return INVALID_CONTEXT;
  struct region *pinned = find((address)to, size, true);
  if (!pinned) return leave(copy_to_pageable(stream, to, from, size));
  return leave(enqueue_copy(stream, pinned, (address)to, find(from, size, false), from, size));
}

int cuMemcpyDtoDAsync_v2(address to, address from, size_t size, struct stream *stream) {
  if (!enter()) return INVALID_CONTEXT;
  return leave(
      enqueue_copy(stream, find(to, size, false), to, find(from, size, false), from, size));
}

int cuMemcpyDtoH_v2(void *to, address from, size_t size) {
  return enter() ? leave(copy_to_pageable(NULL, to, from, size)) : INVALID_CONTEXT;
}

int cuIpcGetMemHandle(void *out_handle, address start) {
  if (!enter()) return INVALID_CONTEXT;
  const struct region *region = find(start, 1, false);
  if (!region || region->start != start) return leave(INVALID_VALUE);
  require(region->size % IPC_UNIT == 0, "an IPC handle exposes the allocation's neighbours");
  memcpy(out_handle, &(struct ipc_handle){getpid(), region->fd, region->size, ""},
         sizeof(struct ipc_handle));
  return leave(0);
}

int cuIpcOpenMemHandle_v2(address *out_address, struct ipc_handle handle, unsigned flags) {
  if (!enter()) return INVALID_CONTEXT;
  if (is_prohibited()) return leave(ruin_capture(CAPTURE_UNSUPPORTED));
  if (handle.process == getpid()) return leave(INVALID_CONTEXT);
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.process, handle.fd);
  int fd = flags == 1 ? open(path, O_RDWR | O_CLOEXEC) : -1;
  if (fd < 0) return leave(INVALID_VALUE);
  struct region *region = add_region(IMPORTED, fd, handle.size);
  close(fd);
  region->fd = -1;
  *out_address = region->start;
  return leave(0);
}

int cuIpcCloseMemHandle(address start) {
  return remove_region(start, IMPORTED);
}
