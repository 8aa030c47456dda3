// Rules out most pairs on the tensor cores. Compiled for a formula and for BOUND, one of the structs of bounds.cuh.
#include "bounds.cuh"

// A block multiplies STRIPE queries by one stripe of rows after another, STAGE bytes of the codes at a time. Each of
// its eight warps has 64 rows and 32 queries, as DOWN x ACROSS products of 16 rows and 8 queries.
constexpr int STAGE = 64;
constexpr int PIECE = 16;  // bytes that are copied, or handed to a product, together
constexpr int PRODUCT_BYTES = 32;
constexpr int DOWN = 4, ACROSS = 4;
constexpr int EACH = 8;  // A thread ends up with the dot products of this many rows with this many queries.

struct alignas(PIECE) Stage {
    signed char bytes[STRIPE * STAGE];

    // A line's pieces are shuffled so that the same piece of eight consecutive lines lies in eight different banks.
    INLINE signed char* at(int line, int byte) { return bytes + line * STAGE + (byte ^ line / 2 % 4 * PIECE); }
};

INLINE int lane() { return threadIdx.x % 32; }
INLINE int warp_row() { return threadIdx.x / 32 % 2 * 64; }
INLINE int warp_query() { return threadIdx.x / 64 * 32; }

// This thread's row i and query j, and where the products leave their dot product: see ptx.cuh.
INLINE int row_of(int i) { return warp_row() + 8 * i + lane() / 4; }
INLINE int query_of(int j) { return warp_query() + 8 * (j / 2) + 2 * (lane() % 4) + j % 2; }
typedef int Dots[DOWN][ACROSS][4];
INLINE int& dot_of(Dots& dots, int i, int j) { return dots[i / 2][j / 2][i % 2 * 2 + j % 2]; }

// Starts to copy the codes of rows number(0) to number(STRIPE - 1), from byte `start` on.
template <class Number> INLINE void start_loading(Stage& stage, const ScreenCodes& codes, int start, Number number) {
    int byte = threadIdx.x % (STAGE / PIECE) * PIECE;
#pragma unroll
    for (int first = 0; first < STRIPE; first += THREADS * PIECE / STAGE) {
        int line = first + threadIdx.x / (STAGE / PIECE);
        start_copy_of_16_bytes(stage.at(line, byte), codes.items + (uint64)(unsigned)number(line) * (unsigned)codes.width + start + byte);
    }
}

// The bytes are loaded in the order in which a product takes them, so that no register has to be moved.
INLINE void multiply_on_tensor_cores(Dots& dots, Stage& rows, Stage& queries) {
#pragma unroll
    for (int byte = 0; byte < STAGE; byte += PRODUCT_BYTES) {
        unsigned x[4], q[ACROSS / 2][4];
#pragma unroll
        for (int i = 0; i < ACROSS / 2; i++)
            load_four_matrices(q[i], queries.at(warp_query() + 16 * i + lane() / 16 * 8 + lane() % 8, byte + lane() / 8 % 2 * PIECE));
#pragma unroll
        for (int down = 0; down < DOWN; down++) {
            load_four_matrices(x, rows.at(warp_row() + 16 * down + lane() % 16, byte + lane() / 16 * PIECE));
#pragma unroll
            for (int across = 0; across < ACROSS; across++) {
                const unsigned* words = q[across / 2] + across % 2 * 2;
                if constexpr (Bound::READS_BITS) add_common_bits(dots[down][across], x, words[0], words[1]);
                else add_int8_products(dots[down][across], x, words[0], words[1]);
            }
        }
    }
}

// From sm_100 on the tensor cores have no one-bit product, and the compiler's imitation of it is slower than this.
INLINE void count_common_bits(Dots& dots, Stage& rows, Stage& queries) {
#pragma unroll 1
    for (int byte = 0; byte < STAGE; byte += 8) {
        uint64 x[EACH];
#pragma unroll
        for (int i = 0; i < EACH; i++) x[i] = *(const uint64*)rows.at(row_of(i), byte);
#pragma unroll
        for (int j = 0; j < EACH; j++) {
            uint64 q = *(const uint64*)queries.at(query_of(j), byte);
#pragma unroll
            for (int i = 0; i < EACH; i++) dot_of(dots, i, j) += __popcll(q & x[i]);
        }
    }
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
        if (pair.row < rows && collector.scope.in_mask(pair.row)) collector.append(pair.query, pair.row, (unsigned)pair.dot);
    }

    // Returns whether it is time to empty the list.
    INLINE bool add(Survivor pair, int64 rows, const Collector& collector) {
        unsigned slot = atomicAdd(&count, 1u);
        if (slot < ROOM) list[slot] = pair;
        else hand_over(pair, rows, collector);
        return slot >= ROOM / 2;
    }

    INLINE void empty(int64 rows, const Collector& collector) {
        for (int slot = threadIdx.x; slot < at_most(count, ROOM); slot += THREADS) hand_over(list[slot], rows, collector);
        __syncthreads();
        if (threadIdx.x == 0) count = 0;
    }
};

// Calls use(query, row, dot), with numbers within the tile, for each of this thread's pairs that passes.
template <class Use> INLINE void for_each_survivor(Dots& dots, const Bound::Summary* summaries, const Limit* limits, int stripe, Use use) {
    Bound::Summary rows[EACH];
#pragma unroll
    for (int i = 0; i < EACH; i++) rows[i] = summaries[row_of(i)];
#pragma unroll
    for (int j = 0; j < EACH; j++) {
        Limit limit = limits[query_of(j)];
        auto threshold = threshold_in(stripe, limit);
        decltype(threshold) scores[EACH];
        bool any_passes = false;
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            scores[i] = Bound::score(dot_of(dots, i, j), rows[i], limit);
            any_passes |= scores[i] <= threshold;
        }
        if (!any_passes) continue;

        unsigned passing = 0;
#pragma unroll
        for (int i = 0; i < EACH; i++) passing |= (scores[i] <= threshold) << i;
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

    auto load_queries = [&](int buffer, int start) {
        start_loading(query_stages[buffer], screen.queries, start, [&](int line) { return query_numbers[line]; });
    };
    auto load_rows = [&](int buffer, int start, int turn, int stripe) {
        auto number = [&](int line) { return min(stripe * STRIPE + line, row_count - 1); };  // The last row fills a short stripe.
        start_loading(row_stages[buffer], screen.rows, start, number);
        if (start == 0 && threadIdx.x < STRIPE)
            start_copy_of_16_bytes(&summaries[turn % 2][threadIdx.x], &screen.rows.summaries[number(threadIdx.x)]);
    };

    // Queries of one or two stages are loaded once, and stay for all the stripes.
    bool queries_stay = width <= 2 * STAGE;
    load_rows(0, 0, 0, stripe);
    load_queries(0, 0);
    if (width == 2 * STAGE) load_queries(1, STAGE);

    for (int turn = 0, now = 0; turn < turns; turn++) {
        int next_stripe = stripes.after(stripe);
        Dots dots = {};
        for (int start = 0; start < width; start += STAGE, now ^= 1) {
            finish_copies();
            __syncthreads();  // This stage has arrived, and nobody still reads the other.
            bool goes_on = start + STAGE < width;
            if (goes_on || turn + 1 < turns) {
                int next_start = goes_on ? start + STAGE : 0;
                load_rows(now ^ 1, next_start, turn + 1, goes_on ? stripe : next_stripe);
                if (!queries_stay) load_queries(now ^ 1, next_start);
            }
            if (!busy) continue;
            Stage& queries = query_stages[width == STAGE ? 0 : now];
            if constexpr (Bound::READS_BITS && !HAS_BIT_PRODUCT) count_common_bits(dots, row_stages[now], queries);
            else multiply_on_tensor_cores(dots, row_stages[now], queries);
        }

        bool must_empty = turn + 1 == turns;
        if (busy)
            for_each_survivor(dots, summaries[turn % 2], limits, stripe, [&](int query, int row, int dot) {
                must_empty |= survivors.add({query_numbers[query], stripe * STRIPE + row, dot}, row_count, collector);
            });
        if (__syncthreads_or(must_empty)) survivors.empty(row_count, collector);
        stripe = next_stripe;
    }
}
