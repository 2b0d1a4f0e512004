#include "device/gpu/gpu.h"

#include <string.h>

#include "base/error.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "device/placement.h"

enum {
  TENSOR_ALIGNMENT = 256, // cuMemAlloc gives this alignment, and GPU kernels expect it.
  // The driver may carve other sizes from a common block, and an IPC handle opens the whole block.
  ALLOCATION_UNIT = 2 << 20,
  LANE_SIZE = 1 << 20,
  LANES = 8,              // This many transfers can copy at once.
  PIECE_SIZE = 256 << 10, // The GPU reads one piece of a lane while the next is filled.
};

// A pinned buffer, and the stream that copies to and from it. A lane is idle while no transfer has
// taken it.
struct lane {
  void *stream;
  uint8_t *pinned;
};

struct gpu {
  td_device device;
  const td_cuda *cuda;
  int handle;
  uint8_t uuid[TD_UUID_SIZE];
  pthread_mutex_t lock; // Guards the members below.
  pthread_cond_t has_idle_lane;
  void *context; // The context is made on first use, since it takes hundreds of MiB.
  size_t lanes_opened;
  size_t idle_count;
  struct lane idle[LANES];
};

struct allocation {
  td_placement placement;
  td_gpu_address address; // 0 until the memory is allocated.
  bool has_ipc_handle;
  uint8_t ipc_handle[TD_IPC_HANDLE_SIZE];
};

// The static functions that return an int return a CUresult.

// Runs `task` with the context current, on whichever thread this is. The driver is thread-safe.
typedef int gpu_task(struct gpu *self, void *subject);

static td_code run(td_device *device, gpu_task *task, void *subject, const char *action,
                   td_error *error) {
  struct gpu *self = (struct gpu *)device;
  const td_cuda *cuda = self->cuda;
  pthread_mutex_lock(&self->lock);
  int result = self->context ? 0 : cuda->primary_ctx_retain(&self->context, self->handle);
  pthread_mutex_unlock(&self->lock);
  if (!result) result = cuda->ctx_push_current(self->context);
  if (!result) {
    result = task(self, subject);
    cuda->ctx_pop_current(&(void *){NULL});
  }
  td_code code = td_cuda_check(cuda, result, action, error);
  return code ? td_wrap(error, code, "%s", device->short_name) : TD_OK;
}

static int open_lane(struct gpu *self) {
  void *stream;
  void *pinned;
  int result = self->cuda->stream_create(&stream, TD_CUDA_STREAM_NON_BLOCKING);
  if (result) return result;
  result = self->cuda->mem_host_alloc(&pinned, LANE_SIZE, 0);
  if (result) {
    self->cuda->stream_destroy(stream);
    return result;
  }
  self->idle[self->idle_count++] = (struct lane){stream, pinned};
  self->lanes_opened++;
  return 0;
}

// The lanes are opened before the first bundle is allocated, so that a full GPU can still be read.
static int open_lanes(struct gpu *self) {
  int result = 0;
  pthread_mutex_lock(&self->lock);
  while (!result && self->lanes_opened < LANES)
    result = open_lane(self);
  pthread_mutex_unlock(&self->lock);
  return result;
}

static struct lane take_lane(struct gpu *self) {
  pthread_mutex_lock(&self->lock);
  while (self->idle_count == 0)
    pthread_cond_wait(&self->has_idle_lane, &self->lock);
  struct lane lane = self->idle[--self->idle_count];
  pthread_mutex_unlock(&self->lock);
  return lane;
}

static void return_lane(struct gpu *self, struct lane lane) {
  pthread_mutex_lock(&self->lock);
  self->idle[self->idle_count++] = lane;
  pthread_cond_signal(&self->has_idle_lane);
  pthread_mutex_unlock(&self->lock);
}

// A process that opens the IPC handle sees the whole allocation, whose padding would otherwise hold
// what was there before.
static int clear(struct gpu *self, const struct allocation *allocation) {
  struct lane lane = take_lane(self);
  int result =
      self->cuda->memset_async(allocation->address, 0, allocation->placement.room, lane.stream);
  int finished = self->cuda->stream_synchronize(lane.stream);
  return_lane(self, lane);
  return result ? result : finished;
}

static int allocate(struct gpu *self, void *subject) {
  struct allocation *allocation = subject;
  int result = open_lanes(self);
  if (!result && !allocation->address)
    result = self->cuda->mem_alloc(&allocation->address, allocation->placement.room);
  if (!result) result = clear(self, allocation);
  // A system without IPC can still hold tensors.
  allocation->has_ipc_handle =
      !result && self->cuda->ipc_get_mem_handle(allocation->ipc_handle, allocation->address) == 0;
  return result;
}

static int find_free(struct gpu *self, void *out_size) {
  return self->cuda->mem_get_info(out_size, &(size_t){0});
}

struct attempt {
  struct allocation *allocation;
  td_code code;
  td_error *error;
};

// Other programs, and the driver itself, may leave less of the GPU than the device's limit.
static uint64_t try_allocate(void *subject) {
  struct attempt *self = subject;
  const td_placement *placement = &self->allocation->placement;
  self->code = run(placement->device, allocate, self->allocation, "allocate", self->error);
  size_t available = 0;
  if (self->code != TD_RESOURCE_EXHAUSTED ||
      run(placement->device, find_free, &available, "", NULL))
    return 0;
  return placement->room > available ? placement->room - available : ALLOCATION_UNIT;
}

static td_code reserve(td_bundle *bundle, td_error *error) {
  struct allocation *allocation = td_placement_create(bundle, sizeof *allocation, error);
  if (!allocation) return TD_RESOURCE_EXHAUSTED;
  uint64_t size = 0;
  for (size_t i = 0; i < bundle->count; i++) {
    allocation->placement.places[i] = size;
    size = td_round_up(td_add(size, td_bundle_view(bundle, i).size), TENSOR_ALIGNMENT);
  }
  TD_TRY(td_placement_claim(&allocation->placement, td_round_up(td_max(size, 1), ALLOCATION_UNIT),
                            error));
  struct attempt attempt = {allocation, .error = error};
  td_device_make_room(&(td_shortage){bundle->device, try_allocate, &attempt, false});
  return attempt.code;
}

// A part of a bundle's stream, and host memory on one side of it or the other.
struct copy {
  const struct allocation *allocation;
  uint64_t offset;
  size_t size;
  const uint8_t *from;
  uint8_t *to;
};

static int copy_through(const td_cuda *cuda, struct lane lane, const struct copy *copy,
                        size_t start, size_t size) {
  int result = 0;
  for (size_t done = 0; done < size && !result;) {
    td_device_run piece =
        td_placement_run(&copy->allocation->placement, copy->offset + start + done,
                         td_min(size - done, copy->from ? PIECE_SIZE : LANE_SIZE));
    td_gpu_address address = copy->allocation->address + piece.place;
    uint8_t *pinned = lane.pinned + done;
    if (copy->from) memcpy(pinned, copy->from + start + done, piece.size);
    result = copy->from ? cuda->memcpy_htod_async(address, pinned, piece.size, lane.stream)
                        : cuda->memcpy_dtoh_async(pinned, address, piece.size, lane.stream);
    done += piece.size;
  }
  // The stream must be idle before the lane is reused, even after a failure.
  int finished = cuda->stream_synchronize(lane.stream);
  if (!result && !finished && copy->to) memcpy(copy->to + start, lane.pinned, size);
  return result ? result : finished;
}

static int copy_all(struct gpu *self, void *subject) {
  const struct copy *copy = subject;
  int result = 0;
  for (size_t done = 0; done < copy->size && !result; done += LANE_SIZE) {
    struct lane lane = take_lane(self);
    result = copy_through(self->cuda, lane, copy, done, td_min(copy->size - done, LANE_SIZE));
    return_lane(self, lane);
  }
  return result;
}

static td_code write_slice(td_bundle *bundle, td_slice slice, const void *data, td_error *error) {
  struct copy copy = {(struct allocation *)bundle->storage, td_stream_offset(bundle, slice),
                      slice.size, .from = data};
  return run(bundle->device, copy_all, &copy, "copy to the GPU", error);
}

static td_code read_slice(const td_bundle *bundle, td_slice slice, void *data, td_error *error) {
  struct copy copy = {(struct allocation *)bundle->storage, td_stream_offset(bundle, slice),
                      slice.size, .to = data};
  return run(bundle->device, copy_all, &copy, "copy from the GPU", error);
}

static td_code share(const td_bundle *source, td_bundle *copy, td_error *error) {
  (void)error;
  td_placement_of(source)->references++;
  copy->storage = source->storage;
  return TD_OK;
}

static void locate(const td_bundle *bundle, td_location *out_location) {
  const struct allocation *allocation = (struct allocation *)bundle->storage;
  out_location->path[0] = '\0';
  out_location->size = allocation->placement.room;
  out_location->has_ipc_handle = allocation->has_ipc_handle;
  memcpy(out_location->ipc_handle, allocation->ipc_handle, TD_IPC_HANDLE_SIZE);
  memcpy(out_location->gpu_uuid, ((struct gpu *)bundle->device)->uuid, TD_UUID_SIZE);
}

static int free_allocation(struct gpu *self, void *subject) {
  return self->cuda->mem_free(((struct allocation *)subject)->address);
}

static void discard(td_placement *placement) {
  td_error error;
  if (((struct allocation *)placement)->address &&
      run(placement->device, free_allocation, placement, "free", &error))
    td_device_notice(placement->device->context, &error);
}

static int close_lanes(struct gpu *self, void *unused) {
  (void)unused;
  for (struct lane *lane = self->idle; lane < self->idle + self->idle_count; lane++) {
    self->cuda->stream_destroy(lane->stream);
    self->cuda->mem_free_host(lane->pinned);
  }
  return 0;
}

static void destroy(td_device *device) {
  struct gpu *self = (struct gpu *)device;
  if (self->context) {
    run(device, close_lanes, NULL, "close", NULL);
    self->cuda->primary_ctx_release(self->handle);
  }
  pthread_cond_destroy(&self->has_idle_lane);
  pthread_mutex_destroy(&self->lock);
  td_deallocate(NULL, self, sizeof *self);
}

td_code td_gpu_create(td_device_context *context, const td_cuda *cuda, unsigned index,
                      td_device **out_device, td_error *error) {
  static const td_device_ops ops = {
      .reserve = reserve,
      .write = write_slice,
      .share = share,
      .read = read_slice,
      .locate = locate,
      .discard = discard,
      .capacity = td_device_own_capacity,
      .destroy = destroy,
  };
  struct gpu *self = td_allocate_zeroed(NULL, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  td_device_init(&self->device, &ops, context, "GPU", index);
  self->device.unit = ALLOCATION_UNIT;
  self->cuda = cuda;
  pthread_mutex_init(&self->lock, NULL);
  pthread_cond_init(&self->has_idle_lane, NULL);
  size_t total = 0;
  int result = cuda->device_get(&self->handle, (int)index);
  if (!result) result = cuda->device_get_uuid(self->uuid, self->handle);
  if (!result) result = cuda->device_total_mem(&total, self->handle);
  self->device.limit =
      context->options.gpu_limit ? td_min(context->options.gpu_limit, total) : total;
  if (result)
    destroy(&self->device);
  else
    *out_device = &self->device;
  return td_cuda_check(cuda, result, "query a GPU", error);
}
