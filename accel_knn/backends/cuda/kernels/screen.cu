// Rules out most pairs on the tensor cores. Compiled for a formula and for BOUND, one of the structs of bounds.cuh.
#include "bounds.cuh"

// A block multiplies STRIPE queries by one stripe of rows after another, STAGE bytes of the codes at a time. Each of
// its eight warps has 64 rows and 32 queries, as DOWN x ACROSS products of 16 rows and 8 queries.
constexpr int STAGE = 64;
constexpr int PIECE = 16;  // bytes that are copied, or handed to a product, together
constexpr int PRODUCT_BYTES = 32;
constexpr int DOWN = 4, ACROSS = 4;
constexpr int EACH = 8;  // A thread ends up with the dot products of this many rows with this many queries.

// STAGE bytes of each of STRIPE codes, one line for each.
struct alignas(PIECE) Stage {
    signed char bytes[STRIPE * STAGE];

    // A line's pieces are shuffled, so that the same piece of eight consecutive lines lies in eight different banks.
    static INLINE int place(int line, int byte) { return line * STAGE + (byte ^ line / 2 % 4 * PIECE); }

    // The place that lies `lines` further down, a multiple of 8, and has `byte` added without a carry. In this form the
    // compiler keeps one place in a register, and makes the others constant offsets.
    INLINE signed char* at(int place, int lines, int byte) { return bytes + (place ^ byte) + lines * STAGE; }
};

INLINE int warp_row() { return threadIdx.x / 32 % 2 * 64; }
INLINE int warp_query() { return threadIdx.x / 64 * 32; }

// This thread's row i and query j, and where the products leave their dot product: see ptx.cuh.
INLINE int row_of(int i) { return warp_row() + 8 * i + lane() / 4; }
INLINE int query_of(int j) { return warp_query() + 8 * (j / 2) + 2 * (lane() % 4) + j % 2; }
typedef int Dots[DOWN][ACROSS][4];
INLINE int& dot_of(Dots& dots, int i, int j) { return dots[i / 2][j / 2][i % 2 * 2 + j % 2]; }

// This thread's part in copying codes to shared memory: the same piece of two lines.
struct Copier {
    static constexpr int LINES_APART = STRIPE / 2;
    static_assert(2 * THREADS * PIECE == STRIPE * STAGE, "the threads must cover a stage");
    const signed char* sources[2];

    static INLINE int line() { return threadIdx.x / (STAGE / PIECE); }
    static INLINE int byte() { return threadIdx.x % (STAGE / PIECE) * PIECE; }

    // Line i is to hold the code of row number(i).
    template <class Number> INLINE void aim(const ScreenCodes& codes, Number number) {
#pragma unroll
        for (int i = 0; i < 2; i++) sources[i] = codes.of(number(line() + i * LINES_APART)) + byte();
    }

    INLINE void start_copy(Stage& stage, int start) const {
#pragma unroll
        for (int i = 0; i < 2; i++)
            start_copy_of_16_bytes(stage.at(Stage::place(line(), byte()), i * LINES_APART, 0),
                                   sources[i] + (unsigned)start);
    }
};

// The lanes point at the pieces in the order in which a product takes them, so that no register has to be moved.
INLINE void multiply_on_tensor_cores(Dots& dots, Stage& rows, Stage& queries) {
    int row_place = Stage::place(warp_row() + lane() % 16, lane() / 16 * PIECE);
    int query_place = Stage::place(warp_query() + lane() / 16 * 8 + lane() % 8, lane() / 8 % 2 * PIECE);
#pragma unroll
    for (int byte = 0; byte < STAGE; byte += PRODUCT_BYTES) {
        unsigned x[4], q[ACROSS / 2][4];
#pragma unroll
        for (int i = 0; i < ACROSS / 2; i++) load_four_matrices(q[i], queries.at(query_place, 16 * i, byte));
#pragma unroll
        for (int down = 0; down < DOWN; down++) {
            load_four_matrices(x, rows.at(row_place, 16 * down, byte));
#pragma unroll
            for (int across = 0; across < ACROSS; across++) {
                const unsigned* words = q[across / 2] + across % 2 * 2;
                if constexpr (Bound::READS_BITS) add_common_bits(dots[down][across], x, words[0], words[1]);
                else add_int8_products(dots[down][across], x, words[0], words[1]);
            }
        }
    }
}

// From sm_100 on the tensor cores have no one-bit product, and the compiler's imitation of it takes more instructions.
INLINE void count_common_bits(Dots& dots, Stage& rows, Stage& queries) {
    int row_place = Stage::place(row_of(0), 0);
    int query_place = Stage::place(query_of(0), 0);
#pragma unroll 1
    for (int byte = 0; byte < STAGE; byte += 8) {
        uint64 x[EACH];
#pragma unroll
        for (int i = 0; i < EACH; i++) x[i] = *(const uint64*)rows.at(row_place, 8 * i, byte);
#pragma unroll
        for (int j = 0; j < EACH; j++) {
            uint64 q = *(const uint64*)(queries.at(query_place, 8 * (j / 2), byte) + j % 2 * STAGE);
#pragma unroll
            for (int i = 0; i < EACH; i++) dot_of(dots, i, j) += __popcll(q & x[i]);
        }
    }
}

INLINE void wait_for_stage() {
    finish_copies();
    __syncthreads();  // This stage has arrived, and nobody still reads the other.
}

// A pair that passed. The block collects these in shared memory, so that no warp waits for global memory in mid-scan.
struct Survivor {
    int query, row, dot;
};

struct Survivors {
    static constexpr int ROOM = 768;
    Survivor list[ROOM];
    unsigned count;

    static INLINE void hand_over(Survivor pair, int64 rows, const Collector& collector) {
        if (pair.row < rows && collector.scope.in_mask(pair.row))
            collector.append(pair.query, pair.row, (unsigned)pair.dot);
    }

    // Returns whether it is time to empty the list.
    INLINE bool add(Survivor pair, int64 rows, const Collector& collector) {
        unsigned slot = atomicAdd(&count, 1u);
        if (slot < ROOM) list[slot] = pair;
        else hand_over(pair, rows, collector);
        return slot >= ROOM / 2;
    }

    INLINE void empty(int64 rows, const Collector& collector) {
        for (int slot = threadIdx.x; slot < at_most(count, ROOM); slot += THREADS)
            hand_over(list[slot], rows, collector);
        __syncthreads();
        if (threadIdx.x == 0) count = 0;
    }
};

// Calls use(query, row, dot), with numbers within the tile, for each of this thread's pairs that passes.
template <class Use>
INLINE void for_each_survivor(Dots& dots, const Bound::Summary* summaries, const Limit* limits, int stripe, Use use) {
    Bound::Summary rows[EACH];
    Bound::Summary worst = summaries[row_of(0)];
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        rows[i] = summaries[row_of(i)];
        worst = Bound::worse_of(worst, rows[i]);
    }
#pragma unroll
    for (int j = 0; j < EACH; j++) {
        Limit limit = limits[query_of(j)];
        auto threshold = threshold_in(stripe, limit);
        // Usually none of the rows passes, which one test shows: of their best estimate with their worst error.
        decltype(threshold) estimates[EACH], best;
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            estimates[i] = Bound::estimate(dot_of(dots, i, j), rows[i], limit);
            best = i == 0 ? estimates[i] : min(best, estimates[i]);
        }
        if (!(Bound::less_error(best, worst, limit) <= threshold)) continue;

        unsigned passing = 0;
#pragma unroll
        for (int i = 0; i < EACH; i++) passing |= (Bound::less_error(estimates[i], rows[i], limit) <= threshold) << i;
        for (; passing; passing &= passing - 1) {
            int passed = __ffs(passing) - 1;
            int dot = 0;  // Registers cannot be indexed by a variable, so it is picked from all eight.
#pragma unroll
            for (int i = 0; i < EACH; i++) dot = i == passed ? dot_of(dots, i, j) : dot;
            use(query_of(j), row_of(passed), dot);
        }
    }
}

KERNEL_WITH_BLOCKS(2)
screen(Screen screen, Stripes stripes, int64 stripes_per_block, Chosen chosen, Collector collector) {
    __shared__ Stage row_stages[2], query_stages[2];
    __shared__ Bound::Summary summaries[2][STRIPE];
    __shared__ Limit limits[STRIPE];
    __shared__ int query_numbers[STRIPE];
    __shared__ Survivors survivors;
    int row_count = screen.rows.rows;
    int width = screen.rows.width;

    // Neighbouring blocks have the same rows, which therefore leave main memory once.
    unsigned query_tiles = (chosen.length + STRIPE - 1) / STRIPE;
    int first_query = blockIdx.x % query_tiles * STRIPE;
    int first_turn = blockIdx.x / query_tiles * stripes_per_block;
    int turns = at_most(stripes_per_block, stripes.length - first_turn);
    int stripe = stripes.number(first_turn);
    bool busy = first_query + warp_query() < chosen.length;

    if (threadIdx.x < STRIPE) {
        int i = first_query + threadIdx.x;
        int query = query_numbers[threadIdx.x] = chosen.at(at_most(i, chosen.length - 1));
        bool is_open = i < chosen.length && !collector.has_failed(query);
        limits[threadIdx.x] = is_open ? screen.progress[query].limit : Bound::nothing_passes();
    }
    if (threadIdx.x == 0) survivors.count = 0;
    __syncthreads();

    Copier rows, queries;
    auto start_stripe = [&](int turn, int stripe, Stage& stage) {
        // A short stripe is filled up with its last row.
        auto number = [&](int line) { return min(stripe * STRIPE + line, row_count - 1); };
        rows.aim(screen.rows, number);
        rows.start_copy(stage, 0);
        if (threadIdx.x < STRIPE)
            start_copy_of_16_bytes(&summaries[turn % 2][threadIdx.x], &screen.rows.summaries[number(threadIdx.x)]);
    };
    start_stripe(0, stripe, row_stages[0]);

    // Queries of one or two stages fill both buffers now, and stay there for all the stripes.
    bool queries_stay = width <= 2 * STAGE;
    queries.aim(screen.queries, [&](int line) { return query_numbers[line]; });
    queries.start_copy(query_stages[0], 0);
    if (queries_stay) queries.start_copy(query_stages[1], width - STAGE);

    for (int turn = 0, now = 0; turn < turns; turn++) {
        int next_stripe = stripes.after(stripe);
        Dots dots = {};
        auto multiply = [&] {
            if constexpr (Bound::READS_BITS && !HAS_BIT_PRODUCT)
                count_common_bits(dots, row_stages[now], query_stages[now]);
            else multiply_on_tensor_cores(dots, row_stages[now], query_stages[now]);
        };
        // While one stage is multiplied, the next is on its way: after a stripe's last stage, the next stripe's first.
#pragma unroll 1
        for (int next = STAGE; next < width; next += STAGE, now ^= 1) {
            wait_for_stage();
            rows.start_copy(row_stages[now ^ 1], next);
            if (!queries_stay) queries.start_copy(query_stages[now ^ 1], next);
            if (busy) multiply();
        }
        wait_for_stage();
        if (turn + 1 < turns) {
            start_stripe(turn + 1, next_stripe, row_stages[now ^ 1]);
            if (!queries_stay) queries.start_copy(query_stages[now ^ 1], 0);
        }
        if (busy) multiply();
        now ^= 1;

        bool must_empty = turn + 1 == turns;
        if (busy)
            for_each_survivor(dots, summaries[turn % 2], limits, stripe, [&](int query, int row, int dot) {
                must_empty |= survivors.add({query_numbers[query], stripe * STRIPE + row, dot}, row_count, collector);
            });
        if (__syncthreads_or(must_empty)) survivors.empty(row_count, collector);
        stripe = next_stripe;
    }
}
