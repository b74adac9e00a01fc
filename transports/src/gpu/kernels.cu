// putget's kernels. ci/generate compiles them to kernels.ptx, so users need no CUDA toolkit.
// Every loop strides over the whole grid, so any launch shape gives the same result. None waits.

typedef unsigned long long u64;
typedef unsigned char u8;

#define EACH(i, count)                                          \
    for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x;    \
         i < (count); i += (u64)gridDim.x * blockDim.x)

// The same bytes as bench-core/src/pattern.rs.
static __device__ u8 pattern(u64 seed, u64 round, u64 offset) {
    u64 x = seed + offset / 8 * 0x9e3779b97f4a7c15ull;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebull;
    x ^= x >> 31;
    return (u8)((x >> (offset % 8 * 8)) ^ round);
}

extern "C" __global__ void fill(u8 *base, u64 start, u64 len, u64 stride, u64 count, u64 seed,
                                u64 round) {
    EACH(i, len * count) {
        u64 offset = start + i / len * stride + i % len;
        base[offset] = pattern(seed, round, offset);
    }
}

// result[0] becomes the lowest wrong offset, and result[1] counts the wrong bytes.
extern "C" __global__ void check(const u8 *base, u64 start, u64 len, u64 stride, u64 count,
                                 u64 seed, u64 round, u64 *result) {
    u64 first = ~0ull, wrong = 0;
    EACH(i, len * count) {
        u64 offset = start + i / len * stride + i % len;
        if (base[offset] != pattern(seed, round, offset) && wrong++ == 0) first = offset;
    }
    if (wrong) {
        atomicMin(&result[0], first);
        atomicAdd(&result[1], wrong);
    }
}

// Moves 16 bytes at a time where the two addresses allow it.
extern "C" __global__ void copy(u8 *__restrict__ to, const u8 *__restrict__ from, u64 len) {
    u64 head = ((u64)to ^ (u64)from) % 16 ? len : -(u64)to % 16;
    if (head > len) head = len;
    u64 words = (len - head) / 16, tail = head + words * 16;
    EACH(i, words) ((uint4 *)(to + head))[i] = ((const uint4 *)(from + head))[i];
    EACH(i, head) to[i] = from[i];
    EACH(i, len - tail) to[tail + i] = from[tail + i];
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
