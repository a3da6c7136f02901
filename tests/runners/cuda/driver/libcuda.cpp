// A stand-in for NVIDIA's driver, as far as cuda-core uses it here. Its "cubins" are libraries for
// the host, its memory is the host's, and work is done as late as its stream allows. Its times mean
// nothing. Using a stream that has been destroyed ends the process.
//
// STAND_IN_GPUS       how many GPUs there are
// STAND_IN_VERSION    the version of CUDA that it is for
// STAND_IN_EXCLUSIVE  a folder for locks, by which each GPU admits only one process
// STAND_IN_ERROR      the number of an error that every launch gives

#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#define DRIVER(name, ...) extern "C" int stand_in_##name(__VA_ARGS__)
#define NOTHING(name) DRIVER(name) { return 0; }
#define GIVES(name, type, value) DRIVER(name, type *out) { return *out = value, 0; }

enum { INVALID_VALUE = 1, DEVICE_UNAVAILABLE = 46, INVALID_CONTEXT = 201, NOT_SUPPORTED = 801 };

using Graph = std::vector<std::function<void()>>;
struct Stream {
  Graph *capture, queue;
  size_t done;
  bool destroyed;
  void finish(size_t count) {
    while (done < count) std::exchange(queue[done++], nullptr)();
  }
};
struct Event { Stream *stream; size_t position; double time; };
struct Kernel { void (*launch)(unsigned, int, int, void **); int parameters, most_shared; };
struct Launch { unsigned grid[3], block[3], shared; Stream *stream; };

static thread_local void *context;
static char contexts[8];
static bool active[8];
extern "C" { void *last_stream; }

static std::vector<Stream *> streams = {new Stream{}};

static Stream *of(Stream *handle) {
  if ((uintptr_t)handle <= 4096) return streams[0];
  if (handle->destroyed) fputs("A destroyed stream was used\n", stderr), abort();
  return handle;
}
static Graph *capture_of(Stream *stream) { return of(stream)->capture; }
static int later(Stream *stream, std::function<void()> work) {
  (capture_of(stream) ? *capture_of(stream) : of(stream)->queue).push_back(work);
  return context ? 0 : INVALID_CONTEXT;
}
static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static int gpus() {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && !*visible ? 0 : atoi(getenv("STAND_IN_GPUS"));
}

NOTHING(cuInit)
NOTHING(cuEventDestroy)
NOTHING(cuGraphUpload)
NOTHING(cuGraphDestroy)
NOTHING(cuGraphExecDestroy)
NOTHING(cuLibraryUnload)
NOTHING(cuDevicePrimaryCtxRelease)
NOTHING(cuMemPoolSetAttribute)
NOTHING(cuUserObjectRelease)
NOTHING(cuGraphRetainUserObject)
NOTHING(cuGraphReleaseUserObject)
NOTHING(cuThreadExchangeStreamCaptureMode)
GIVES(cuDriverGetVersion, int, setting("STAND_IN_VERSION", 13050))
GIVES(cuDeviceGetCount, int, gpus())
GIVES(cuDeviceTotalMem, size_t, size_t(8) << 30)
GIVES(cuCtxGetCurrent, void *, context)
GIVES(cuDeviceGetMemPool, void *, contexts)
GIVES(cuStreamCreateWithPriority, Stream *, streams.emplace_back(new Stream{}))
GIVES(cuEventCreate, Event *, new Event{})
GIVES(cuUserObjectCreate, void *, contexts)

DRIVER(cuGetErrorName, int error, const char **name) {
  switch (error) {
    case INVALID_VALUE: return *name = "CUDA_ERROR_INVALID_VALUE", 0;
    case 2: return *name = "CUDA_ERROR_OUT_OF_MEMORY", 0;
    case DEVICE_UNAVAILABLE: return *name = "CUDA_ERROR_DEVICE_UNAVAILABLE", 0;
    case 214: return *name = "CUDA_ERROR_ECC_UNCORRECTABLE", 0;
    case 700: return *name = "CUDA_ERROR_ILLEGAL_ADDRESS", 0;
    default: return *name = "CUDA_ERROR_UNKNOWN", 0;
  }
}
DRIVER(cuGetErrorString, int, const char **text) { return *text = "from the stand-in", 0; }
DRIVER(cuDeviceGet, int *device, int number) { return *device = number, 0; }
DRIVER(cuDeviceGetName, char *name) { return strcpy(name, "NVIDIA Stand-In"), 0; }
DRIVER(cuDeviceGetUuid, char *uuid, int device) { return memset(uuid, 1 + device, 16), 0; }
DRIVER(cuDevicePrimaryCtxRetain, void **out, int device) {
  if (const char *folder = getenv("STAND_IN_EXCLUSIVE"); folder && !active[device]) {
    const std::string path = folder + ("/gpu" + std::to_string(device));
    if (flock(open(path.c_str(), O_CREAT | O_CLOEXEC, 0600), LOCK_EX | LOCK_NB)) return DEVICE_UNAVAILABLE;
  }
  return active[device] = true, *out = contexts + device, 0;
}
DRIVER(cuDevicePrimaryCtxGetState, int device, unsigned *flags, int *is_active) {
  return *flags = 0, *is_active = active[device], 0;
}
DRIVER(cuStreamDestroy, Stream *stream) { return of(stream)->destroyed = true, 0; }
DRIVER(cuCtxSetCurrent, void *given) { return context = given, 0; }
DRIVER(cuCtxGetDevice, int *device) {
  return context ? *device = (char *)context - contexts, 0 : INVALID_CONTEXT;
}
DRIVER(cuCtxGetStreamPriorityRange, int *least, int *most) { return *least = *most = 0; }
DRIVER(cuStreamGetCtx, void *, void **out) { return *out = context, 0; }
DRIVER(cuMemPoolGetAttribute, void *, int, uint64_t *value) { return *value = 1, 0; }

DRIVER(cuDeviceGetAttribute, int *value, int attribute) {
  enum { MULTIPROCESSORS = 16, MODE = 20, L2 = 38, MAJOR = 75, MINOR, MOST_SHARED = 97, POOLS = 115 };
  switch (attribute) {
    case MULTIPROCESSORS: return *value = 4, 0;
    case MODE: return *value = getenv("STAND_IN_EXCLUSIVE") ? 3 : 0, 0;
    case L2: return *value = 1 << 20, 0;
    case MAJOR: return *value = 9, 0;
    case MOST_SHARED: return *value = 227 << 10, 0;
    default: return *value = attribute == POOLS, 0;
  }
}

DRIVER(cuMemAllocFromPoolAsync, void **out, size_t size) { return posix_memalign(out, 256, size); }
DRIVER(cuMemFreeAsync, void *memory, Stream *stream) {
  later(stream, [=] { explicit_bzero(memory, malloc_usable_size(memory)), free(memory); });
  return 0;
}
DRIVER(cuStreamSynchronize, Stream *stream) { return of(stream)->finish(of(stream)->queue.size()), 0; }
DRIVER(cuCtxSynchronize) {
  for (Stream *stream : streams) stream->finish(stream->queue.size());
  return 0;
}
#define COPY(name) DRIVER(name, void *to, void *from, size_t size, Stream *stream) { \
  return later(stream, [=] { memcpy(to, from, size); }); }
COPY(cuMemcpyHtoDAsync) COPY(cuMemcpyDtoHAsync) COPY(cuMemcpyDtoDAsync)

DRIVER(cuEventRecord, Event *event, Stream *stream) {
  using namespace std::chrono;
  *event = {of(stream), of(stream)->queue.size() + 1};
  return later(stream, [=] { event->time = steady_clock::now().time_since_epoch() / 1.0ms; });
}
DRIVER(cuEventSynchronize, Event *event) { return event->stream->finish(event->position), 0; }
DRIVER(cuStreamWaitEvent, Stream *stream, Event *event) {
  return later(stream, [seen = *event] { seen.stream->finish(seen.position); });
}
DRIVER(cuEventElapsedTime, float *time, Event *start, Event *end) { return *time = end->time - start->time, 0; }

// A cubin is a library after its size.
DRIVER(cuLibraryLoadData, void **library, const uint64_t *cubin) {
  const int file = memfd_create("cubin", 0);
  if (write(file, cubin + 1, *cubin) < 0) return INVALID_VALUE;
  *library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  return *library ? 0 : INVALID_VALUE;
}
DRIVER(cuLibraryGetKernel, void **kernel, void *library, const char *name) {
  return (*kernel = dlsym(library, (std::string("about_") + name).c_str())) ? 0 : INVALID_VALUE;
}
DRIVER(cuKernelSetAttribute, int attribute, int value, Kernel *kernel) {
  return attribute == 8 ? kernel->most_shared = value, 0 : INVALID_VALUE;
}
DRIVER(cuLaunchKernelEx, const Launch *given, Kernel *kernel, void ***arguments) {
  if (int error = setting("STAND_IN_ERROR", 0)) return error;
  if ((int)given->shared > kernel->most_shared) return INVALID_VALUE;
  std::vector<void *> values;
  for (int n = 0; n < kernel->parameters; n++) values.push_back(*arguments[n]);
  auto work = [launch = *given, kernel, values]() mutable {
    std::vector<void *> places;
    for (void *&value : values) places.push_back(&value);
    kernel->launch(launch.grid[0], launch.block[0], launch.shared, places.data());
  };
  return later((Stream *)(last_stream = given->stream), work);
}

DRIVER(cuStreamIsCapturing, Stream *stream, int *status) { return *status = !!capture_of(stream), 0; }
DRIVER(cuStreamBeginCapture, Stream *stream) { return stream->capture = new Graph, 0; }
DRIVER(cuStreamEndCapture, Stream *stream, Graph **graph) {
  return *graph = stream->capture, stream->capture = nullptr, 0;
}
DRIVER(cuStreamGetCaptureInfo, Stream *stream, int *status, void *, Graph **graph) {
  if (graph) *graph = capture_of(stream);
  return *status = !!capture_of(stream), 0;
}
DRIVER(cuGraphInstantiateWithParams, Graph **made, Graph *graph) { return *made = graph, 0; }
DRIVER(cuGraphLaunch, Graph *graph, Stream *stream) {
  for (auto &work : *graph) later(stream, work);
  return 0;
}

static const char *lacking[1024];
template <int N> static int lacks() { return fprintf(stderr, "The stand-in lacks %s\n", lacking[N]), NOT_SUPPORTED; }
template <int... N> static void *stub(int number, std::integer_sequence<int, N...>) {
  void *stubs[] = {(void *)lacks<N>...};
  return stubs[number];
}

extern "C" int cuGetProcAddress_v2(const char *name, void **function, int, uint64_t, int *status) {
  static int count;
  Dl_info self;
  dladdr((void *)gpus, &self);
  *function = dlsym(dlopen(self.dli_fname, RTLD_NOW), (std::string("stand_in_") + name).c_str());
  if (!*function)
    lacking[count] = strdup(name), *function = stub(count++, std::make_integer_sequence<int, 1024>());
  if (status) *status = 0;
  return 0;
}
