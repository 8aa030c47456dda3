// How threads are grouped. Every block has THREADS of them. Eight neighbouring threads form a team that shares a row.

typedef long long int64;
typedef unsigned long long uint64;

constexpr int THREADS = 256;
constexpr int TEAM = 8;

// Limits a kernel's registers so that this many blocks fit one multiprocessor. One then computes while another waits.
#define KERNEL_WITH_BLOCKS(blocks) extern "C" __global__ void __launch_bounds__(THREADS, blocks)
#define KERNEL KERNEL_WITH_BLOCKS(1)
#define INLINE __device__ __forceinline__

INLINE int64 thread_number() { return (int64)blockIdx.x * THREADS + threadIdx.x; }
INLINE int64 at_most(int64 value, int64 limit) { return value < limit ? value : limit; }
INLINE double infinity() { return __longlong_as_double(0x7ff0000000000000); }
INLINE double not_a_number() { return __longlong_as_double(0x7ff8000000000000); }

constexpr int WARPS = THREADS / 32;
constexpr unsigned ALL_LANES = 0xffffffff;
INLINE int lane() { return threadIdx.x % 32; }
INLINE int lanes_before_mine(unsigned lanes) { return __popc(lanes & ((1u << lane()) - 1)); }

// For kernels with a team for each of `rows` rows. A whole warp must take part in a shuffle, so the teams that are
// left over repeat the last row, and store nothing.
INLINE int team_member() { return threadIdx.x % TEAM; }
INLINE int64 team_row(int64 rows) { return at_most(thread_number() / TEAM, rows - 1); }
INLINE bool owns_row(int64 rows) { return thread_number() / TEAM < rows; }

// The two ways to fold a pair's terms into one number.
struct Sum {
    template <class T> static INLINE T combine(T a, T b) { return a + b; }
};

struct Largest {
    template <class T> static INLINE T combine(T a, T b) { return a > b ? a : b; }
};

// Combines the members' values in the reference's order, and gives every member the result.
template <class How, class T> INLINE T across_team(T value) {
    for (int half = TEAM / 2; half > 0; half /= 2)
        value = How::combine(value, __shfl_xor_sync(ALL_LANES, value, half));
    return value;
}

// The contract's order of summation.
constexpr int PARTIAL_SUMS = 8;
constexpr int SECTION_COLUMNS = 4096;
static_assert(PARTIAL_SUMS == TEAM, "each member of a team holds one partial sum");

template <class How, class T> INLINE T combine_partial_sums(const T (&p)[PARTIAL_SUMS]) {
    return How::combine(How::combine(How::combine(p[0], p[4]), How::combine(p[2], p[6])),
                        How::combine(How::combine(p[1], p[5]), How::combine(p[3], p[7])));
}

// Folds term(column) over all columns in that order. A whole team calls it.
template <class How, class Term> INLINE auto fold_in_order(int columns, Term term) {
    decltype(term(0)) total = 0;
    for (int section = 0; section < columns; section += SECTION_COLUMNS) {
        int end = at_most(section + SECTION_COLUMNS, columns);
        decltype(total) partial = 0;
        for (int column = section + team_member(); column < end; column += TEAM)
            partial = How::combine(partial, term(column));
        total = How::combine(total, across_team<How>(partial));
    }
    return total;
}
