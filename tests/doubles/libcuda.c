// A stand-in for NVIDIA's driver, with one GPU, that holds its caller to the documented rules:
//
// - All but the device and context calls need a context that is current on the calling thread.
// - A device address is no host pointer, and a copy must lie within one allocation.
// - An asynchronous copy needs pinned memory, and happens as late as it may: when its stream is
//   synchronised. Freeing what a pending copy uses aborts the process.
// - Memory runs out, at 256 MiB.
// - An IPC handle opens only in another process, and what it shows is ruined once the exporter
// frees.
//
// With STAND_IN_CUDA_NO_DEVICE set, it finds no GPU.
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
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
  INVALID_HANDLE = 400,
  MEMORY_SIZE = 256 << 20,
};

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

struct copy {
  STAILQ_ENTRY(copy) link;
  struct region *regions[2];
  char *to;
  const char *from;
  size_t size;
};

STAILQ_HEAD(stream, copy);

struct ipc_handle {
  int process;
  int fd;
  size_t size;
  char unused[48];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, region) regions;
static bool is_initialized;
static int context_references;
static size_t used;
static address next_address = 1ULL << 60;
// LeakSanitizer can crash on the thread-local storage that dlopen would otherwise allocate.
static _Thread_local int pushed __attribute__((tls_model("initial-exec")));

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

static struct region *find(address start, size_t size, bool is_pinned) {
  struct region *region;
  LIST_FOREACH (region, &regions, link) {
    if ((region->kind == PINNED) == is_pinned && start >= region->start &&
        start + size <= region->start + region->size)
      return region;
  }
  return NULL;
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
  struct region *region = find(start, 1, kind == PINNED);
  if (!region || region->start != start || region->kind != kind) return leave(INVALID_VALUE);
  require(region->pending == 0, "memory was freed with a copy pending");
  if (kind == DEVICE) {
    memset(region->bytes, 0xdd, region->size);
    used -= region->size;
  }
  munmap(region->bytes, region->size);
  if (region->fd >= 0) close(region->fd);
  LIST_REMOVE(region, link);
  free(region);
  return leave(0);
}

static int enqueue(struct stream *stream, address device, char *host, size_t size,
                   bool is_to_device) {
  if (!enter()) return INVALID_CONTEXT;
  struct region *remote = find(device, size, false);
  struct region *pinned = find((address)host, size, true);
  if (!remote || !pinned || !stream) return leave(INVALID_VALUE);
  char *bytes = remote->bytes + (device - remote->start);
  struct copy *copy = malloc(sizeof *copy);
  require(copy, "the host is out of memory");
  *copy = (struct copy){.regions = {remote, pinned},
                        .to = is_to_device ? bytes : host,
                        .from = is_to_device ? host : bytes,
                        .size = size};
  remote->pending++;
  pinned->pending++;
  STAILQ_INSERT_TAIL(stream, copy, link);
  return leave(0);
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

int cuMemAlloc_v2(address *out_address, size_t size) {
  if (!enter()) return INVALID_CONTEXT;
  if (size == 0 || size > MEMORY_SIZE - used) return leave(size ? OUT_OF_MEMORY : INVALID_VALUE);
  int fd = memfd_create("gpu", MFD_CLOEXEC);
  if (ftruncate(fd, (off_t)size) != 0) {
    close(fd);
    return leave(OUT_OF_MEMORY);
  }
  used += size;
  *out_address = add_region(DEVICE, fd, size)->start;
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
  if (flags > 1) return leave(INVALID_VALUE);
  *out_stream = malloc(sizeof **out_stream);
  require(*out_stream, "the host is out of memory");
  STAILQ_INIT(*out_stream);
  return leave(0);
}

int cuStreamSynchronize(struct stream *stream) {
  if (!enter()) return INVALID_CONTEXT;
  for (struct copy *copy; stream && (copy = STAILQ_FIRST(stream)); free(copy)) {
    STAILQ_REMOVE_HEAD(stream, link);
    memcpy(copy->to, copy->from, copy->size);
    copy->regions[0]->pending--;
    copy->regions[1]->pending--;
  }
  return leave(stream ? 0 : INVALID_HANDLE);
}

int cuStreamDestroy_v2(struct stream *stream) {
  int result = cuStreamSynchronize(stream);
  if (result == 0) free(stream);
  return result;
}

int cuMemcpyHtoDAsync_v2(address to, void *from, size_t size, struct stream *stream) {
  return enqueue(stream, to, from, size, true);
}

int cuMemcpyDtoHAsync_v2(void *to, address from, size_t size, struct stream *stream) {
  return enqueue(stream, from, to, size, false);
}

int cuMemcpyDtoH_v2(void *to, address from, size_t size) {
  if (!enter()) return INVALID_CONTEXT;
  const struct region *region = find(from, size, false);
  if (region) memcpy(to, region->bytes + (from - region->start), size);
  return leave(region ? 0 : INVALID_VALUE);
}

int cuMemcpyDtoD_v2(address to, address from, size_t size) {
  if (!enter()) return INVALID_CONTEXT;
  const struct region *target = find(to, size, false);
  const struct region *source = find(from, size, false);
  if (!target || !source) return leave(INVALID_VALUE);
  memcpy(target->bytes + (to - target->start), source->bytes + (from - source->start), size);
  return leave(0);
}

int cuCtxSynchronize(void) {
  return pushed > 0 ? 0 : INVALID_CONTEXT;
}

int cuIpcGetMemHandle(void *out_handle, address start) {
  if (!enter()) return INVALID_CONTEXT;
  const struct region *region = find(start, 1, false);
  if (!region || region->start != start) return leave(INVALID_VALUE);
  memcpy(out_handle, &(struct ipc_handle){getpid(), region->fd, region->size, ""},
         sizeof(struct ipc_handle));
  return leave(0);
}

int cuIpcOpenMemHandle_v2(address *out_address, struct ipc_handle handle, unsigned flags) {
  if (!enter()) return INVALID_CONTEXT;
  if (handle.process == getpid()) return leave(INVALID_CONTEXT);
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.process, handle.fd);
  int fd = flags == 1 ? open(path, O_RDWR | O_CLOEXEC) : -1;
  if (fd >= 0) *out_address = add_region(IMPORTED, fd, handle.size)->start;
  return leave(fd >= 0 ? 0 : INVALID_VALUE);
}

int cuIpcCloseMemHandle(address start) {
  return remove_region(start, IMPORTED);
}
