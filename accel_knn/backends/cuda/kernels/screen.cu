// Proves most pairs too far on the tensor cores, and measures the rest. Compiled for each METRIC that has a screen.
#include "codes.cuh"

// The distance between two codes, less both residuals, is at most the distance between the rows.
template <class Formula> struct ScreenFor {
    typedef Int8Summary Summary;
    struct alignas(16) Limit {
        float threshold, dot_factor, residual_factor;
    };

    static INLINE Limit limit(Summary query, double bound, int64, double scale) {
        double reach = (Formula::length_of_difference(bound) * (1 + 0x1p-30) + 0x1p-520) * scale;
        double residual = widen(query.residual);
        double threshold = reach * (reach + 2 * residual) * (1 + ALLOWANCE) - widen(query.base) + 0x1p-100;
        return {(float)threshold, -2 * query.step, (float)(-2 * fmin(reach + residual, 0x1p70))};
    }

    static INLINE void multiply(int (&dots)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
        add_int8_products(dots, a, b0, b1);
    }

    static INLINE bool passes(int dot, Summary row, Limit limit, int) {
        float score = fmaf((float)dot * row.step, limit.dot_factor, row.base);
        return fmaf(limit.residual_factor, row.residual, score) <= limit.threshold;
    }
};

// Differing bits are the ones of both rows, less twice the ones that they share.
template <> struct ScreenFor<Hamming> {
    typedef BitSummary Summary;
    struct alignas(16) Limit {
        int threshold, last_stripe_to_win_ties;  // ties are so common here that they would fill the buffers
    };

    static INLINE Limit limit(Summary query, double bound, int64 bound_row, double) {
        int last_stripe = bound_row <= 0 ? -1 : at_most(bound_row / STRIPE, 1 << 30);
        return {(int)fmin(bound, 0x1p30) - query.ones, last_stripe};
    }

    static INLINE void multiply(int (&dots)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
        add_common_bits(dots, a, b0, b1);
    }

    static INLINE bool passes(int dot, Summary row, Limit limit, int stripe) {
        return row.ones - 2 * dot < limit.threshold + (stripe <= limit.last_stripe_to_win_ties);
    }
};

typedef ScreenFor<METRIC> Screen;
typedef Codes<Screen::Summary> ScreenCodes;

KERNEL set_limits(ScreenCodes queries, double scale, Collector collector, Screen::Limit* limits) {
    int64 query = thread_number();
    if (query >= queries.rows) return;
    Entry bound = collector.best.to_beat(query);
    int64 bound_row = (int64)bound.row - collector.scope.first_row;
    limits[query] = Screen::limit(queries.summaries[query], __longlong_as_double(bound.key), bound_row, scale);
}

// A block multiplies one stripe of rows by as many queries, STAGE bytes at a time. Each of its eight warps has
// 64 rows and 32 queries, as 4 x 4 products of 16 rows and 8 queries.
constexpr int STAGE = 64;
constexpr int PITCH = STAGE + 16;  // puts eight consecutive lines in different banks
constexpr int PRODUCT_BYTES = 32;
constexpr int DOWN = 4, ACROSS = 4;
typedef signed char Stage[STRIPE][PITCH];

INLINE int lane() { return threadIdx.x % 32; }
INLINE int warp_row() { return threadIdx.x / 32 % 2 * 64; }
INLINE int warp_query() { return threadIdx.x / 64 * 32; }

// Whose dot product dots[down][across][i] is: see ptx.cuh.
INLINE int row_of(int down, int i) { return warp_row() + 16 * down + 8 * (i / 2) + lane() / 4; }
INLINE int query_of(int across, int i) { return warp_query() + 8 * across + 2 * (lane() % 4) + i % 2; }

// Past the last row it repeats that row.
INLINE void start_loading(Stage& stage, const ScreenCodes& codes, int first, int start) {
    int byte = threadIdx.x % (STAGE / 16) * 16;
#pragma unroll
    for (int line = 0; line < STRIPE; line += THREADS * 16 / STAGE) {
        int i = line + threadIdx.x / (STAGE / 16);
        int64 row = at_most(first + i, codes.rows - 1);
        start_copy_of_16_bytes(&stage[i][byte], codes.bytes + row * codes.width + start + byte);
    }
}

// Of 16 lines: words 0 and 1 hold the first 16 bytes of lines 0-7 and 8-15, and words 2 and 3 the next 16.
INLINE void load_16_lines(unsigned (&words)[4], const Stage& stage, int first, int byte) {
    load_four_matrices(words, &stage[first + lane() % 16][byte + lane() / 16 * 16]);
}

INLINE void multiply_stage(int (&dots)[DOWN][ACROSS][4], const Stage& rows, const Stage& queries) {
#pragma unroll
    for (int byte = 0; byte < STAGE; byte += PRODUCT_BYTES) {
        unsigned x[4], q[ACROSS / 2][4];
#pragma unroll
        for (int i = 0; i < ACROSS / 2; i++) load_16_lines(q[i], queries, warp_query() + 16 * i, byte);
#pragma unroll
        for (int down = 0; down < DOWN; down++) {
            load_16_lines(x, rows, warp_row() + 16 * down, byte);
#pragma unroll
            for (int across = 0; across < ACROSS; across++)
                Screen::multiply(dots[down][across], x, q[across / 2][across % 2], q[across / 2][across % 2 + 2]);
        }
    }
}

KERNEL_WITH_BLOCKS(2)
screen(ScreenCodes queries, ScreenCodes rows, const Screen::Limit* all_limits, Stripes stripes, Collector collector) {
    __shared__ __align__(16) Stage row_stages[2], query_stages[2];
    __shared__ Screen::Summary summaries[STRIPE];
    __shared__ Screen::Limit limits[STRIPE];
    // Neighbouring blocks share their rows, which therefore leave main memory once.
    unsigned query_tiles = (queries.rows + STRIPE - 1) / STRIPE;
    int stripe = stripes.number(blockIdx.x / query_tiles);
    int first_row = stripe * STRIPE, first_query = blockIdx.x % query_tiles * STRIPE;

    start_loading(row_stages[0], rows, first_row, 0);
    start_loading(query_stages[0], queries, first_query, 0);
    if (threadIdx.x < STRIPE) {
        summaries[threadIdx.x] = rows.summaries[at_most(first_row + threadIdx.x, rows.rows - 1)];
        limits[threadIdx.x] = all_limits[at_most(first_query + threadIdx.x, queries.rows - 1)];
    }

    int dots[DOWN][ACROSS][4] = {};
    bool busy = first_row + warp_row() < rows.rows && first_query + warp_query() < queries.rows;
    for (int start = 0, now = 0; start < rows.width; start += STAGE, now ^= 1) {
        finish_copies();
        __syncthreads();  // this stage has arrived, and nobody still reads the other
        if (start + STAGE < rows.width) {
            start_loading(row_stages[now ^ 1], rows, first_row, start + STAGE);
            start_loading(query_stages[now ^ 1], queries, first_query, start + STAGE);
        }
        if (busy) multiply_stage(dots, row_stages[now], query_stages[now]);
    }
    if (!busy) return;

    uint64 survivors = 0;
#pragma unroll
    for (int bit = 0; bit < DOWN * ACROSS * 4; bit++) {
        int down = bit / (4 * ACROSS), across = bit / 4 % ACROSS, i = bit % 4;
        if (Screen::passes(dots[down][across][i], summaries[row_of(down, i)], limits[query_of(across, i)], stripe))
            survivors |= 1ull << bit;
    }
    for (; survivors; survivors &= survivors - 1) {
        int bit = __ffsll(survivors) - 1;
        int row = first_row + row_of(bit / (4 * ACROSS), bit % 4);
        int query = first_query + query_of(bit / 4 % ACROSS, bit % 4);
        if (row < rows.rows && query < queries.rows && collector.scope.allows(query, row))
            collector.found.append(query, row, 0);
    }
}

// Gives each survivor its exact distance: a block for each query, and a team for each pair.
KERNEL refine(Rows queries, Rows rows, Candidates found) {
    int query = blockIdx.x, count = found.usable(query);
    for (int start = 0; start + (int)threadIdx.x / 32 * (32 / TEAM) < count; start += THREADS / TEAM) {
        int slot = start + threadIdx.x / TEAM;
        int row = found.rows[found.place(query, at_most(slot, count - 1))];
        METRIC::Value total = ordered_sum<METRIC::Value>(rows.values.columns, [&](int column) {
            return METRIC::term(METRIC::load(queries, query, column), METRIC::load(rows, row, column), {});
        });
        if (slot < count && team_member() == 0)
            found.keys[found.place(query, slot)] = key_of(METRIC::distance(total, {}));
    }
}
