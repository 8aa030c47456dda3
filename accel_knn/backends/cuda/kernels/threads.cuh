// How threads are grouped. Every block has THREADS of them, and eight neighbours form a team that shares a row.

typedef long long int64;
typedef unsigned long long uint64;

constexpr int THREADS = 256;
constexpr int TEAM = 8;

// Uses so few registers that this many blocks fit a multiprocessor, where each computes while another loads.
#define KERNEL_WITH_BLOCKS(blocks) extern "C" __global__ void __launch_bounds__(THREADS, blocks)
#define KERNEL KERNEL_WITH_BLOCKS(1)
#define INLINE __device__ __forceinline__

INLINE int64 thread_number() { return (int64)blockIdx.x * THREADS + threadIdx.x; }
INLINE int team_member() { return threadIdx.x % TEAM; }
INLINE int64 at_most(int64 value, int64 limit) { return value < limit ? value : limit; }

struct Sum {
    template <class T> static INLINE T combine(T a, T b) { return a + b; }
};

struct Largest {
    template <class T> static INLINE T combine(T a, T b) { return a > b ? a : b; }
};

// The reference's halving tree. Every member gets the result. The whole warp must call it, so a team with
// no row of its own repeats the last one and stores nothing.
template <class Fold, class T> INLINE T across_team(T value) {
    for (int half = TEAM / 2; half > 0; half /= 2)
        value = Fold::combine(value, __shfl_xor_sync(0xffffffff, value, half));
    return value;
}
