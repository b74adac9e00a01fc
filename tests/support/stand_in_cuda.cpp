// A stand-in for libcuda for machines that have none. It checks putget's use of the
// driver and runs the real kernels' source on the CPU. It proves nothing about hardware.
//
// As on a GPU, the CPU cannot touch device memory, kernels cannot touch pageable memory, and a
// stream's work happens later than its submission.
// It has two GPUs, or as many as STAND_IN_GPUS says, up to eight. STAND_IN_BUSES lists their PCI
// addresses, and cuInit takes STAND_IN_START_MS milliseconds.
// STAND_IN_NO_PEER=1 takes peer access away; STAND_IN_FAIL=cuName makes that function fail, with
// the code in STAND_IN_ERROR if that is set. With STAND_IN_NO_SHARING=1 it has no VMM and no pools.

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

// Each block runs as one thread. Only the blocks of a resident kernel run concurrently.
#define __global__
#define __device__
#define __launch_bounds__(...)
#define __shared__
#define __syncthreads()
#define __syncthreads_or(predicate) (void)(predicate)
#define __threadfence() __sync_synchronize()
#define __threadfence_system() __sync_synchronize()
#define __ldcv(address) (*(address))
#define __ldcs(address) (*(address))
#define __stcs(address, value) (*(address) = (value))
#define spin(cycles) (void)(cycles)
#define PAUSE() sched_yield()
#define ring_of(doorbell) Doorbell{LOAD(&doorbell->posted), LOAD(&doorbell->payload)}
struct Index { unsigned x, y; };
static thread_local Index blockIdx{0, 0}, threadIdx{0, 0}, blockDim{1, 1}, gridDim{1, 1};
static unsigned long long now_ns() { return std::chrono::steady_clock::now().time_since_epoch().count(); }
struct uint4 { unsigned x, y, z, w; };
template <typename T> T atomicAdd(T *p, T v) { return __atomic_fetch_add(p, v, __ATOMIC_SEQ_CST); }
template <typename T> T atomicExch(T *p, T v) { return __atomic_exchange_n(p, v, __ATOMIC_SEQ_CST); }
template <typename T> T atomicCAS(T *p, T c, T v) { return __sync_val_compare_and_swap(p, c, v); }
template <typename T> void atomicMin(T *p, T v) { if (v < *p) *p = v; }
#include "../../transports/src/gpu/kernels.cu"

namespace {

enum { OK, INVALID = 1, NO_DEVICE = 100, NO_CONTEXT = 201, NOT_READY = 600, ILLEGAL = 700, PLANTED = 999 };

enum { MULTIPROCESSORS = 16 };

struct Range { size_t len; u8 *data; int file; };
typedef std::deque<std::function<void()>> Work;
struct Stream { Work work, *capture = nullptr; u64 submitted = 0, done = 0; bool asked = false; std::vector<std::thread> blocks; };
struct Event { Stream *stream; u64 after; bool asked; u64 time; };
struct Handle { int process, file; size_t len; char rest[48]; };

std::recursive_mutex lock;
std::map<u64, Range> ranges;
std::vector<int> visible;
thread_local void *context;

// Returns the address at which the GPU accesses this memory, or null if it cannot access all of it.
u8 *reach(u64 address, size_t len) {
    auto next = ranges.upper_bound(address);
    if (next == ranges.begin()) return nullptr;
    auto &[start, range] = *--next;
    return address + len <= start + range.len ? range.data + (address - start) : nullptr;
}

u8 *reach_or_host(u64 address, size_t len) {
    u8 *data = reach(address, len);
    return data ? data : (u8 *)address;
}

int map_device(u64 *address, int file, size_t len) {
    if (file < 0) return INVALID;
    *address = (u64)mmap(nullptr, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ranges[*address] = {len, (u8 *)mmap(nullptr, len, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), file};
    return OK;
}

int release(u64 address, bool unmap) {
    auto found = ranges.find(address);
    if (found == ranges.end()) return INVALID;
    if (unmap) {
        munmap((void *)address, found->second.len);
        if (found->second.file >= 0) munmap(found->second.data, found->second.len), close(found->second.file);
    }
    ranges.erase(found);
    return OK;
}

int submit(Stream *stream, std::function<void()> work) {
    if (!stream) return work(), OK;
    if (stream->capture) return stream->capture->push_back(work), OK;
    stream->work.push_back(work);
    return stream->submitted++, stream->asked = false, OK;
}

void run(Stream *stream, u64 until) {
    for (; stream->done < until; stream->done++) stream->work.front()(), stream->work.pop_front();
}

void synchronise(Stream *stream) {
    for (auto &block : stream->blocks) block.join();
    stream->blocks.clear();
    run(stream, stream->submitted);
}

// STAND_IN_LIFETIME_NS makes the resident kernel reach its deadline early.
int start_resident(Stream *stream, unsigned blocks, KernelArgs args) {
    synchronise(stream);
    u64 extent = (args.rows - 1) * args.stride + args.len;
    args.to = reach((u64)args.to, extent), args.from = reach((u64)args.from, extent);
    args.relay = (u64 *)reach((u64)args.relay, 8);
    args.chunks_taken = (u32 *)reach((u64)args.chunks_taken, 4);
    args.chunks_done = (u32 *)reach((u64)args.chunks_done, 4 * (args.mask + 1));
    if (!args.to || !args.from || !args.relay || !args.chunks_taken || !args.chunks_done) return ILLEGAL;
    if (const char *time = getenv("STAND_IN_LIFETIME_NS")) args.lifetime_ns = atoll(time);
    for (unsigned block = 0; block < blocks; block++)
        stream->blocks.emplace_back([=] { blockIdx.x = block, gridDim.x = blocks, resident(args); });
    return OK;
}

bool planted(const char *function) {
    static const char *name = getenv("STAND_IN_FAIL");
    return name && !strcmp(name, function);
}

int number(const char *variable, int usual) {
    const char *text = getenv(variable);
    return text ? atoi(text) : usual;
}

int planted_error() { return number("STAND_IN_ERROR", PLANTED); }

std::string bus_id(int device) {
    const char *list = getenv("STAND_IN_BUSES");
    return list ? std::string(list).substr(13 * device, 12) : "FFFF:0" + std::to_string(device) + ":00.0";
}

}  // namespace

#define ANYWHERE std::lock_guard guard(lock); if (planted(__func__)) return planted_error()
#define IN_CONTEXT ANYWHERE; if (!context) return NO_CONTEXT

extern "C" {

int cuInit(unsigned) {
    ANYWHERE;
    if (getenv("STAND_IN_STUB")) return 34;
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    visible.clear();
    for (char digit : std::string(list ? list : "01234567"))
        if (digit >= '0' && digit < '0' + number("STAND_IN_GPUS", 2)) visible.push_back(digit - '0');
    std::this_thread::sleep_for(std::chrono::milliseconds(number("STAND_IN_START_MS", 0)));
    return visible.empty() ? NO_DEVICE : OK;
}
int cuGetErrorName(int error, const char **name) {
    *name = error == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : error == PLANTED ? "CUDA_ERROR_UNKNOWN" : nullptr;
    return OK;
}
int cuGetErrorString(int, const char **text) { return *text = "from the stand-in", OK; }
int cuDriverGetVersion(int *version) { return *version = number("STAND_IN_VERSION", 12000), OK; }
int cuDeviceGetCount(int *count) { return *count = visible.size(), OK; }
int cuDeviceGet(int *device, int number) { return *device = visible.at(number), OK; }
int cuDeviceGetName(char *name, int len, int) { return snprintf(name, len, "Stand-in GPU"), OK; }
int cuDeviceGetAttribute(int *value, int which, int) {
    // The memory clock is in kHz. These values give a peak copy rate of 64 GB/s.
    enum { MEMORY_CLOCK = 36, BUS_WIDTH = 37, L2_SIZE = 38, VMM_DESCRIPTORS = 103, POOL_HANDLES = 119 };
    std::map<int, int> known = {{MULTIPROCESSORS, 2}, {MEMORY_CLOCK, 1000000}, {BUS_WIDTH, 512}, {L2_SIZE, 64 << 10}};
    known[VMM_DESCRIPTORS] = known[POOL_HANDLES] = !getenv("STAND_IN_NO_SHARING");
    return *value = known[which], OK;
}
int cuDeviceGetPCIBusId(char *id, int len, int device) { return snprintf(id, len, "%s", bus_id(device).c_str()), OK; }
int cuDeviceGetByPCIBusId(int *device, const char *id) {
    for (int known : visible)
        if (!strcasecmp(id, bus_id(known).c_str())) return *device = known, OK;
    return INVALID;
}
int cuDeviceCanAccessPeer(int *can, int, int) { return *can = !getenv("STAND_IN_NO_PEER"), OK; }
int cuDevicePrimaryCtxRetain(void **handle, int device) { ANYWHERE; return *handle = (void *)(device + 1L), OK; }
int cuCtxSetCurrent(void *handle) { return context = handle, OK; }
int cuCtxEnablePeerAccess(void *, unsigned) { IN_CONTEXT; return OK; }
int cuCtxSynchronize() { IN_CONTEXT; return OK; }

int cuMemGetInfo_v2(size_t *free, size_t *total) { IN_CONTEXT; return *free = *total = 1 << 30, OK; }
int cuMemAlloc_v2(u64 *address, size_t len) {
    IN_CONTEXT;
    int file = memfd_create("stand-in", MFD_CLOEXEC);
    return ftruncate(file, len) ? INVALID : map_device(address, file, len);
}
int cuMemAllocManaged(u64 *address, size_t len, unsigned) {
    IN_CONTEXT;
    *address = (u64)mmap(nullptr, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return ranges[*address] = {len, (u8 *)*address, -1}, OK;
}
int cuMemHostAlloc(u64 *address, size_t len, unsigned flags) { return cuMemAllocManaged(address, len, flags); }
int cuMemFreeHost(u64 address) { IN_CONTEXT; return release(address, true); }
int cuMemFree_v2(u64 address) { IN_CONTEXT; return release(address, true); }
int cuMemHostRegister_v2(u8 *address, size_t len, unsigned) {
    IN_CONTEXT;
    return reach((u64)address, 1) ? INVALID : (ranges[(u64)address] = {len, address, -1}, OK);
}
int cuMemHostUnregister(u64 address) { IN_CONTEXT; return release(address, false); }
int cuMemHostGetDevicePointer_v2(u64 *view, u64 address, unsigned) {
    IN_CONTEXT;
    return reach(address, 1) ? (*view = address, OK) : INVALID;
}
int cuPointerSetAttribute(const void *, int, u64 address) { IN_CONTEXT; return reach(address, 1) ? OK : INVALID; }
int cuIpcGetMemHandle(Handle *handle, u64 address) {
    IN_CONTEXT;
    auto found = ranges.find(address);
    if (found == ranges.end() || found->second.file < 0) return INVALID;
    return *handle = {getpid(), found->second.file, found->second.len, {}}, OK;
}
int cuIpcOpenMemHandle_v2(u64 *address, Handle handle, unsigned) {
    IN_CONTEXT;
    if (handle.process == getpid()) return NO_CONTEXT;
    auto path = "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
    return map_device(address, open(path.c_str(), O_RDWR | O_CLOEXEC), handle.len);
}
int cuIpcCloseMemHandle(u64 address) { IN_CONTEXT; return release(address, true); }

// A VMM allocation or a pool is a file, and its handle is the file's descriptor.
int cuMemGetAllocationGranularity(size_t *bytes, const void *, int) { return *bytes = 2 << 20, OK; }
int cuMemCreate(u64 *handle, size_t len, const void *, u64) {
    IN_CONTEXT;
    *handle = memfd_create("stand-in", MFD_CLOEXEC);
    return len % (2 << 20) || ftruncate(*handle, len) ? INVALID : OK;
}
int cuMemExportToShareableHandle(int *file, u64 handle, int, u64) { IN_CONTEXT; return *file = dup(handle), OK; }
int cuMemImportFromShareableHandle(u64 *handle, long file, int) { IN_CONTEXT; return *handle = dup(file), OK; }
int cuMemRelease(u64 handle) { return close(handle) ? INVALID : OK; }
int cuMemAddressReserve(u64 *address, size_t len, size_t, u64, u64) {
    return *address = (u64)mmap(nullptr, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), OK;
}
int cuMemAddressFree(u64 address, size_t len) { return munmap((void *)address, len) ? INVALID : OK; }
// No GPU can reach a mapping until it has been given access.
int cuMemMap(u64 address, size_t len, size_t, u64 handle, u64) {
    IN_CONTEXT;
    if ((size_t)lseek(handle, 0, SEEK_END) != len) return INVALID;
    return ranges[address] = {0, (u8 *)mmap(nullptr, len, PROT_READ | PROT_WRITE, MAP_SHARED, handle, 0), -1}, OK;
}
int cuMemSetAccess(u64 address, size_t len, const void *, size_t) { IN_CONTEXT; return ranges.at(address).len = len, OK; }
int cuMemUnmap(u64 address, size_t len) {
    IN_CONTEXT;
    return ranges.count(address) ? (munmap(ranges[address].data, len), release(address, false)) : INVALID;
}
int cuMemPoolCreate(u64 *pool, const void *) { IN_CONTEXT; return *pool = memfd_create("stand-in", MFD_CLOEXEC), OK; }
int cuMemPoolDestroy(u64 pool) { return cuMemRelease(pool); }
int cuMemPoolSetAccess(u64, const void *, size_t) { IN_CONTEXT; return OK; }
int cuPointerGetAttribute(u64 *pool, int, u64 address) { IN_CONTEXT; return *pool = ranges.at(address).file, OK; }
int cuMemAllocFromPoolAsync(u64 *address, size_t len, u64 pool, Stream *) {
    IN_CONTEXT;
    return ftruncate(pool, len) ? INVALID : map_device(address, dup(pool), len);
}
int cuMemPoolExportToShareableHandle(int *file, u64 pool, int, u64) { IN_CONTEXT; return *file = dup(pool), OK; }
int cuMemPoolImportFromShareableHandle(u64 *pool, long file, int, u64) { IN_CONTEXT; return *pool = dup(file), OK; }
int cuMemPoolExportPointer(size_t *data, u64 address) { IN_CONTEXT; return *data = ranges.at(address).len, OK; }
int cuMemPoolImportPointer(u64 *address, u64 pool, size_t *data) { IN_CONTEXT; return map_device(address, dup(pool), *data); }

int cuMemcpyAsync(u64 to, u64 from, size_t len, Stream *stream) {
    IN_CONTEXT;
    u8 *target = reach_or_host(to, len), *source = reach_or_host(from, len);
    return submit(stream, [=] { memcpy(target, source, len); });
}
int cuMemcpyBatchAsync(u64 *to, u64 *from, size_t *lens, size_t count, void *, size_t *, size_t, size_t *, Stream *stream) {
    IN_CONTEXT;
    for (size_t i = 0; i < count; i++) {
        for (size_t earlier = 0; earlier < i; earlier++)
            if (to[earlier] == to[i]) return INVALID;
        cuMemcpyAsync(to[i], from[i], lens[i], stream);
    }
    return OK;
}
int cuMemsetD8Async(u64 address, u8 value, size_t len, Stream *stream) {
    IN_CONTEXT;
    u8 *data = reach(address, len);
    return data ? submit(stream, [=] { memset(data, value, len); }) : INVALID;
}
int cuMemcpyHtoD_v2(u64 to, u64 from, size_t len) { return cuMemcpyAsync(to, from, len, nullptr); }
int cuMemcpyDtoH_v2(u64 to, u64 from, size_t len) { return cuMemcpyAsync(to, from, len, nullptr); }

int cuStreamCreate(Stream **stream, unsigned) { IN_CONTEXT; return *stream = new Stream, OK; }
int cuStreamDestroy_v2(Stream *stream) { return delete stream, OK; }
int cuStreamSynchronize(Stream *stream) { return synchronise(stream), OK; }
int cuStreamQuery(Stream *stream) {
    ANYWHERE;
    if (!stream->blocks.empty() || !stream->asked) return stream->asked = true, NOT_READY;
    return run(stream, stream->submitted), OK;
}
int cuStreamBeginCapture_v2(Stream *stream, int) { IN_CONTEXT; return stream->capture = new Work, OK; }
int cuStreamEndCapture(Stream *stream, Work **graph) { return *graph = stream->capture, stream->capture = nullptr, OK; }
int cuGraphInstantiateWithFlags(Work **runnable, Work *graph, u64) { return *runnable = new Work(*graph), OK; }
int cuGraphDestroy(Work *graph) { return delete graph, OK; }
int cuGraphExecDestroy(Work *graph) { return delete graph, OK; }
int cuGraphLaunch(Work *graph, Stream *stream) {
    IN_CONTEXT;
    for (auto &work : *graph) submit(stream, work);
    return OK;
}
int cuEventElapsedTime(float *time, Event *start, Event *end) { return *time = (end->time - start->time) / 1e6, OK; }
int cuEventCreate(Event **event, unsigned) { IN_CONTEXT; return *event = new Event, OK; }
int cuEventDestroy_v2(Event *event) { return delete event, OK; }
int cuEventRecord(Event *event, Stream *stream) { IN_CONTEXT; return *event = {stream, stream->submitted, false, now_ns()}, OK; }
int cuEventQuery(Event *event) {
    ANYWHERE;
    if (!event->asked) return event->asked = true, NOT_READY;
    return run(event->stream, event->after), event->time = now_ns(), OK;
}

int cuModuleLoadData(void **module, const char *) { IN_CONTEXT; return *module = context, OK; }
int cuModuleGetFunction(const char **kernel, void *, const char *name) { return *kernel = strdup(name), OK; }
int cuLaunchKernel(const char *kernel, unsigned blocks, unsigned layers, unsigned, unsigned, unsigned, unsigned,
                   unsigned, Stream *stream, u64 **arguments, void **) {
    IN_CONTEXT;
    std::string name = kernel;
    if (name == "resident") return start_resident(stream, blocks, *(KernelArgs *)arguments[0]);
    bool has_pattern = name == "fill" || name == "check";
    int count = has_pattern ? 11 : name == "gather" ? 8 : name == "load_serially" ? 7 : 6;
    u64 a[11] = {};
    for (int i = 0; i < count; i++) a[i] = *arguments[i];
    if (has_pattern) {
        u8 *base = reach(a[0], a[1] + (a[4] - 1) * a[3] + a[2]);
        u32 *origins = (u32 *)reach(a[7], 4 * a[8]);
        u64 *result = (u64 *)reach(a[10], 16);
        if (!base || (a[8] && !origins)) return ILLEGAL;
        return submit(stream, [=] {
            if (name == "fill") fill(base, a[1], a[2], a[3], a[4], a[5], a[6], origins, a[8], a[9], result);
            else check(base, a[1], a[2], a[3], a[4], a[5], a[6], origins, a[8], a[9], result);
        });
    }
    if (name == "gather" || name == "load_serially") {
        u8 *to = reach(a[0], 1), *from = reach(a[1], 1);
        u8 *list = reach(a[2], 2 * a[3] * a[4]);
        if (!to || !from || !list) return ILLEGAL;
        if (name != "gather") return submit(stream, [=] { load_serially(to, from, list, a[3], a[4], a[5], a[6]); });
        ListHead head = *(ListHead *)arguments[8];
        return submit(stream, [=] {
            for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) gather(to, from, list, a[3], a[4], a[5], a[6], a[7], head);
            blockIdx.x = 0;
        });
    }
    u64 extent = name == "atomic" ? a[2] : (a[5] - 1) * a[3] + a[2];
    u8 *first = reach(a[0], extent), *second = reach(a[1], extent);
    if (!first || !second) return ILLEGAL;
    if (name == "atomic") return submit(stream, [=] { atomic(first, second, a[2], a[3], a[4], a[5]); });
    auto copier = name == "copy" ? copy : copy_with_read_back;
    return submit(stream, [=] {
        for (blockIdx.y = 0; blockIdx.y < layers; blockIdx.y++) copier(first, second, a[2], a[3], a[4], a[5]);
    });
}

}  // extern "C"
