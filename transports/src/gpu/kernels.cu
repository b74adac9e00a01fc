// putget's kernels. ci/generate compiles them to kernels.ptx, so users need no CUDA toolkit.
// Any number of threads in a block gives the same result. Only `resident` waits, and it has a deadline.

typedef unsigned long long u64;
typedef unsigned char u8;
typedef unsigned u32;

#define EACH(i, count)                                          \
    for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x;    \
         i < (count); i += (u64)gridDim.x * blockDim.x)

// The same bytes as bench-core/src/measure/fill_pattern.rs.
static __device__ u8 pattern(u64 seed, u64 round, u64 offset) {
    u64 x = seed + offset / 512 * 0x9e3779b97f4a7c15ull;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
    x ^= x >> 31;
    x += offset / 8 % 64 * 0x9e3779b97f4a7c15ull;
    return (u8)((x >> (offset % 8 * 8)) ^ round);
}

// The offset whose pattern the byte at `offset` in a row holds, as Origins in fill_pattern.rs says.
static __device__ u64 origin(u64 offset, u64 row, u64 stride, const u32 *origins, u64 slots) {
    return slots ? offset + (origins[row % slots] - row % slots) * stride : offset;
}

extern "C" __global__ void fill(u8 *base, u64 start, u64 len, u64 stride, u64 count, u64 seed,
                                u64 round, const u32 *origins, u64 slots, u64 first_slot, u64 *) {
    EACH(i, len * count) {
        u64 row = i / len, offset = start + row * stride + i % len;
        base[offset] = pattern(seed, round, origin(offset, first_slot + row, stride, origins, slots));
    }
}

// result[0] becomes the lowest wrong offset, and result[1] counts the wrong bytes.
extern "C" __global__ void check(const u8 *base, u64 start, u64 len, u64 stride, u64 count, u64 seed,
                                 u64 round, const u32 *origins, u64 slots, u64 first_slot,
                                 u64 *result) {
    u64 first = ~0ull, wrong = 0;
    EACH(i, len * count) {
        u64 row = i / len, offset = start + row * stride + i % len;
        u8 expected = pattern(seed, round, origin(offset, first_slot + row, stride, origins, slots));
        if (base[offset] != expected && wrong++ == 0) first = offset;
    }
    if (wrong) {
        atomicMin(&result[0], first);
        atomicAdd(&result[1], wrong);
    }
}

// Where a copy's whole words of 16 bytes start and end. Unless the two addresses are aligned alike,
// it has none.
struct Words { u64 head, count, tail; };

static __device__ Words words_of(const u8 *to, const u8 *from, u64 len) {
    u64 head = ((u64)to ^ (u64)from) % 16 ? len : -(u64)to % 16;
    if (head > len) head = len;
    u64 count = (len - head) / 16;
    return {head, count, head + count * 16};
}

// A store to host memory is posted, so nothing limits how many of them queue on the link. Here a
// thread block reads one of its words back, and so waits for its stores, before it makes more.
static __device__ void copy_words_with_read_back(uint4 *to, const uint4 *from, u64 count) {
    const u64 step = (u64)gridDim.x * blockDim.x;
    for (u64 first = (u64)blockIdx.x * blockDim.x; first < count; first += step) {
        u64 i = first + threadIdx.x;
        if (i < count) to[i] = from[i];
        if (first + step < count) __syncthreads_or(threadIdx.x == 0 && __ldcv(&to[first].x));
    }
}

// Copies one row for each blockIdx.y, from row `first` on and round to row 0.
template <bool READS_BACK>
static __device__ void copy_rows(u8 *__restrict__ to, const u8 *__restrict__ from, u64 len,
                                 u64 stride, u64 first, u64 rows) {
    u64 row = first + blockIdx.y;
    u64 at = (row < rows ? row : row - rows) * stride;
    to += at, from += at;
    Words words = words_of(to, from, len);
    uint4 *to_words = (uint4 *)(to + words.head);
    const uint4 *from_words = (const uint4 *)(from + words.head);
    if (READS_BACK) copy_words_with_read_back(to_words, from_words, words.count);
    else EACH(i, words.count) to_words[i] = from_words[i];
    EACH(i, words.head) to[i] = from[i];
    EACH(i, len - words.tail) to[words.tail + i] = from[words.tail + i];
}

extern "C" __global__ void copy(u8 *__restrict__ to, const u8 *__restrict__ from, u64 len,
                                u64 stride, u64 first, u64 rows) {
    copy_rows<false>(to, from, len, stride, first, rows);
}

extern "C" __global__ void copy_with_read_back(u8 *__restrict__ to, const u8 *__restrict__ from,
                                               u64 len, u64 stride, u64 first, u64 rows) {
    copy_rows<true>(to, from, len, stride, first, rows);
}

// A list of `count` blocks is in host memory: the slots of the source, and then those of the
// destination, with `slot_bytes` for each. Its first entries are also an argument of `gather`, so that
// the first tiles need not wait for a read across PCIe.
#define HEAD_BLOCKS 256
struct ListHead { u32 from[HEAD_BLOCKS], to[HEAD_BLOCKS]; };

static __device__ u32 slot_at(const void *list, u64 slot_bytes, u32 entry) {
    return slot_bytes == 2 ? ((const unsigned short *)list)[entry] : ((const u32 *)list)[entry];
}

// Copies `len` bytes of each block. A thread has several loads in flight before its first store.
template <typename Word, u32 LOADS>
static __device__ void copy_tile(u8 *to, const u8 *from, const u32 *to_slots, const u32 *from_slots,
                                 u32 blocks, u32 len, u64 pitch) {
    const u32 words = len / sizeof(Word), total = blocks * words;
    for (u32 first = threadIdx.x; first < total; first += LOADS * blockDim.x) {
        Word values[LOADS];
#pragma unroll
        for (u32 n = 0; n < LOADS; n++) {
            u32 i = first + n * blockDim.x;
            if (i < total) values[n] = __ldcs((const Word *)(from + from_slots[i / words] * pitch) + i % words);
        }
#pragma unroll
        for (u32 n = 0; n < LOADS; n++) {
            u32 i = first + n * blockDim.x;
            if (i < total) __stcs((Word *)(to + to_slots[i / words] * pitch) + i % words, values[n]);
        }
    }
}

// Copies scattered blocks, with a thread block for each tile. A tile is `per_tile` whole blocks, or
// TILE_BYTES of a longer block.
extern "C" __global__ void __launch_bounds__(512, 3)
gather(u8 *to, const u8 *from, const void *list, u64 count, u64 slot_bytes, u64 pitch, u64 size,
       u64 per_tile, const ListHead head) {
    const u64 TILE_BYTES = 32 << 10, MAX_TILE_BLOCKS = 256;
    __shared__ u32 from_slots[MAX_TILE_BLOCKS], to_slots[MAX_TILE_BLOCKS];
    u32 pieces = (size + TILE_BYTES - 1) / TILE_BYTES, first = blockIdx.x / pieces * per_tile;
    u32 blocks = count - first < per_tile ? count - first : per_tile;
    for (u32 i = threadIdx.x; i < blocks; i += blockDim.x) {
        u32 entry = first + i, from_slot, to_slot;
        if (entry < HEAD_BLOCKS) from_slot = head.from[entry], to_slot = head.to[entry];
        else from_slot = slot_at(list, slot_bytes, entry), to_slot = slot_at(list, slot_bytes, count + entry);
        from_slots[i] = from_slot, to_slots[i] = to_slot;
    }
    __syncthreads();
    u64 skip = blockIdx.x % pieces * TILE_BYTES;
    u32 len = size - skip < TILE_BYTES ? size - skip : TILE_BYTES;
    u32 alignment = (u64)to | (u64)from | size | pitch;
    to += skip, from += skip;
    if (alignment % 16 == 0) copy_tile<uint4, 4>(to, from, to_slots, from_slots, blocks, len, pitch);
    else if (alignment % 4 == 0) copy_tile<u32, 2>(to, from, to_slots, from_slots, blocks, len, pitch);
    else copy_tile<u8, 2>(to, from, to_slots, from_slots, blocks, len, pitch);
}

// One thread copies blocks of one word. `zero` is 0, which the compiler cannot know, so each address
// depends on the word before it and only one load is in flight.
extern "C" __global__ void load_serially(u8 *to, const u8 *from, const void *list, u64 count,
                                         u64 slot_bytes, u64 pitch, u64 zero) {
    const u32 TILE_BLOCKS = 4096;
    __shared__ u32 from_slots[TILE_BLOCKS], to_slots[TILE_BLOCKS];
    for (u64 first = 0; first < count; first += TILE_BLOCKS) {
        u32 blocks = count - first < TILE_BLOCKS ? count - first : TILE_BLOCKS;
        __syncthreads();
        for (u32 i = threadIdx.x; i < blocks; i += blockDim.x) {
            from_slots[i] = slot_at(list, slot_bytes, first + i);
            to_slots[i] = slot_at(list, slot_bytes, count + first + i);
        }
        __syncthreads();
        if (threadIdx.x > 0) continue;
        u64 word = __ldcv((const u64 *)(from + from_slots[0] * pitch));
        for (u32 i = 1; i < blocks; i++) {
            // The addresses are worked out while the load is in flight, and the store follows the next.
            const u8 *next = from + from_slots[i] * pitch;
            u64 *place = (u64 *)(to + to_slots[i - 1] * pitch), earlier = word;
            word = __ldcv((const u64 *)((u64)next | (earlier & zero)));
            *place = earlier;
        }
        *(u64 *)(to + to_slots[blocks - 1] * pitch) = word;
    }
}

enum { ADD, FETCH_ADD, SWAP, COMPARE_SWAP };

template <typename Word>
static __device__ void apply(Word *word, Word *fetched, u64 op, Word operand, Word compare) {
    Word earlier = op == SWAP           ? atomicExch(word, operand)
                   : op == COMPARE_SWAP ? atomicCAS(word, compare, operand)
                                        : atomicAdd(word, operand);
    if (op != ADD) *fetched = earlier;
}

extern "C" __global__ void atomic(void *word, void *fetched, u64 size, u64 op, u64 operand,
                                  u64 compare) {
    EACH(i, 1) {
        if (size == 4) apply<unsigned>((unsigned *)word, (unsigned *)fetched, op, operand, compare);
        else apply<u64>((u64 *)word, (u64 *)fetched, op, operand, compare);
    }
}

// The resident kernel stays on the GPU and copies message n once the host has posted more than n.
// Messages take their rows as RowOrder in layout.rs says. cuda/engine/resident.rs has the same structures.

struct Doorbell { u64 posted, payload; };

struct KernelArgs {
    u8 *to;
    const u8 *from;
    u64 len, stride, rows, period, chunk;
    // The first message of this launch, and its position in the period.
    u64 first, position;
    // Whether the message travels in the doorbell, and whether it goes to this GPU's own memory.
    u64 is_inline, is_local;
    // In host memory. `state` becomes RUNNING, and at the end STOP with the count of messages taken.
    // `done` has n + 1 at n & mask when message n has arrived.
    Doorbell *doorbell;
    u64 *state, *done, mask;
    // In device memory, and zero: the doorbell for all blocks, the count of chunks handed out, and
    // at n & mask the count of those copied.
    u64 *relay;
    u32 *chunks_taken, *chunks_done;
    u64 lifetime_ns;
};

#define STOP (1ull << 63)
#define RUNNING 1
#define LOAD(address) (*(volatile u64 *)(address))

#ifdef __CUDACC__
static __device__ u64 now_ns() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

// One read, so that the payload is no older than the count.
static __device__ Doorbell ring_of(Doorbell *doorbell) {
    Doorbell seen;
    asm volatile("ld.volatile.v2.u64 {%0, %1}, [%2];"
                 : "=l"(seen.posted), "=l"(seen.payload) : "l"(doorbell) : "memory");
    return seen;
}

static __device__ void spin(u32 cycles) {
    for (u32 start = clock(); (u32)clock() - start < cycles;) {}
}

#define PAUSE()
#endif

// Loads skip every cache that could spare the link: the same row may come again and again.
static __device__ void copy_chunk(u8 *to, const u8 *from, u64 len) {
    Words words = words_of(to, from, len);
    uint4 *target = (uint4 *)(to + words.head);
    const uint4 *source = (const uint4 *)(from + words.head);
    u32 i = threadIdx.x, step = blockDim.x;
    for (; i + 3 * step < words.count; i += 4 * step) {
        uint4 a = __ldcv(source + i), b = __ldcv(source + i + step);
        uint4 c = __ldcv(source + i + 2 * step), d = __ldcv(source + i + 3 * step);
        target[i] = a, target[i + step] = b, target[i + 2 * step] = c, target[i + 3 * step] = d;
    }
    for (; i < words.count; i += step) target[i] = __ldcv(source + i);
    for (i = threadIdx.x; i < words.head; i += step) to[i] = __ldcv(from + i);
    for (i = words.tail + threadIdx.x; i < len; i += step) to[i] = __ldcv(from + i);
}

static __device__ void store_payload(u8 *to, u64 payload, u32 len) {
    if (len == 8 && (u64)to % 8 == 0) *(u64 *)to = payload;
    else for (u32 i = 0; i < len; i++) to[i] = payload >> 8 * i;
}

// Passes the doorbell on, so that only one thread reads across PCIe.
static __device__ void relay(const KernelArgs &args, u64 deadline) {
    for (u64 known = 0; !(known & STOP);) {
        u64 posted = ring_of(args.doorbell).posted | (now_ns() > deadline ? STOP : 0);
        if (posted != known) LOAD(args.relay) = known = posted;
        if (known & STOP) LOAD(args.state) = known;
        PAUSE();
    }
}

// A read of the doorbell sent right behind a completion would reach the host just before its next
// post, and the following read only a whole trip across PCIe later. How long to hold the read back
// differs between machines, so it is learnt: much longer after a miss, and a little less after a hit.
struct PollDelay {
    static const u32 AFTER_MISS = 32, HITS_PER_CYCLE = 2, LONGEST = 2000;
    u32 credit;

    __device__ u32 cycles() const { return credit / HITS_PER_CYCLE; }
    __device__ void learn(bool is_hit) {
        if (is_hit) credit -= credit > 0;
        else if (cycles() < LONGEST) credit += AFTER_MISS * HITS_PER_CYCLE;
    }
};

// Waits until `message` is posted or never will be. A lone block reads the doorbell itself.
static __device__ Doorbell await(const KernelArgs &args, u64 message, u64 deadline, PollDelay &poll_delay) {
    bool is_alone = gridDim.x == 1;
    if (is_alone) spin(poll_delay.cycles());
    for (bool is_first = true;; is_first = false) {
        // The relay ends at the deadline. The later one is for a relay that never got to run.
        u64 stop = now_ns() > deadline + (is_alone ? 0 : args.lifetime_ns) ? STOP : 0;
        Doorbell seen = is_alone ? ring_of(args.doorbell) : Doorbell{LOAD(args.relay), 0};
        seen.posted |= stop;
        if (is_alone && seen.posted & STOP) LOAD(args.state) = seen.posted;
        if (seen.posted > message) return poll_delay.learn(is_first), seen;
        PAUSE();
    }
}

// Reports `count` chunks of a message that has `chunks`, once their stores have landed.
static __device__ void report(const KernelArgs &args, u64 message, u32 count, u32 chunks) {
    if (args.is_local) __threadfence(); else __threadfence_system();
    u64 slot = message & args.mask;
    if (count == chunks || (atomicAdd(&args.chunks_done[slot], count) + count) % chunks == 0) {
        LOAD(&args.done[slot]) = message + 1;
    }
}

// Block 0 of several is the relay. Each of the others takes the next chunk that none has taken, of
// whichever message: that keeps their accesses close together, which device memory rewards.
extern "C" __global__ void __launch_bounds__(512, 2) resident(KernelArgs args) {
    __shared__ u64 posted;
    __shared__ u32 step;
    u64 deadline = now_ns() + args.lifetime_ns;
    if (blockIdx.x == 0 && threadIdx.x == 0) LOAD(args.state) = RUNNING;
    if (gridDim.x > 1 && blockIdx.x == 0) {
        if (threadIdx.x == 0) relay(args, deadline);
        return;
    }
    u32 workers = gridDim.x > 1 ? gridDim.x - 1 : 1, ticket = gridDim.x > 1 ? blockIdx.x - 1 : 0;
    u32 chunks = (args.len + args.chunk - 1) / args.chunk, period = args.period;
    u32 last_row = args.rows - 1, position = args.position, chunk = ticket, unreported = 0;
    Doorbell seen = {0, 0};
    PollDelay poll_delay = {0};
    for (u64 message = args.first;;) {
        u32 passed = chunk / chunks;
        message += passed, position = (position + passed) % period, chunk %= chunks;
        u32 row = position < last_row ? position : last_row;
        if (threadIdx.x == 0) {
            if (seen.posted <= message) seen = await(args, message, deadline, poll_delay);
            posted = seen.posted & ~STOP;
        }
        __syncthreads();
        if (posted <= message) return;

        // Asked for before the copy, which hides the wait for it.
        u32 next = ticket + 1;
        if (threadIdx.x == 0 && workers > 1) next = workers + atomicAdd(args.chunks_taken, 1u);
        u64 skip = chunk * args.chunk, at = row * args.stride + skip, left = args.len - skip;
        if (!args.is_inline) {
            copy_chunk(args.to + at, args.from + at, left < args.chunk ? left : args.chunk);
        } else if (threadIdx.x == 0) {
            store_payload(args.to + at, seen.payload, left);
        }
        if (threadIdx.x == 0) step = next - ticket, ticket = next;
        __syncthreads();

        chunk += step, unreported++;
        if (chunk < chunks) continue;
        if (threadIdx.x == 0) report(args, message, unreported, chunks);
        unreported = 0;
    }
}
