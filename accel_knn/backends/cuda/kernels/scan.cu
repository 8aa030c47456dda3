// Rules out most pairs on the tensor cores. Compiled for BOUND, one of the structs of bounds.cuh, and for a main loop.
//
// A main loop defines KERNEL_OF_SCAN, BLOCK_QUERIES and for_each_tile(batch, share, tiles, use). It gives each warp 16
// queries, and calls use(tile, summary, dots) for its share of the tiles. Lane l then has in dots[j / 2][2 h + j % 2]
// the product of the warp's query 8 h + l / 4 with the row at position_of(tile, l, j).
#include "batch.cuh"
#include "bounds.cuh"

typedef BOUND Bound;
typedef int Dots[16][4];

INLINE int warp() { return __shfl_sync(ALL_LANES, threadIdx.x / 32, 0); }  // The compiler then knows it to be uniform.

// A block takes every parts-th tile. Its neighbours have other queries and the same rows, which so leave memory once.
struct Share {
    int query_block, part, parts;

    INLINE Share(int parts) : parts(parts) {
        unsigned query_blocks = gridDim.x / parts;
        query_block = blockIdx.x % query_blocks;
        part = blockIdx.x / query_blocks;
    }
};

#include "hopper_loop.cuh"
#include "mma_loop.cuh"

constexpr int PARTS = 4, PART_ROWS = 8;  // of a thread's 32 rows

INLINE int dot_of(const Dots& dots, int half, int j) { return dots[j / 2][2 * half + j % 2]; }

INLINE int query_of(const Share& share, int half) {
    return share.query_block * BLOCK_QUERIES + threadIdx.x / 32 * WARP_QUERIES + 8 * half + lane() / 4;
}

INLINE unsigned rows_in_mask(const Screen& screen, int tile) {
    return screen.in_mask ? screen.in_mask[4 * tile + lane() % 4] : ~0u;
}

constexpr int MOST = 0x7fffffff;  // beyond any dot product

// The largest key(dot, j) among the rows j of a part that are in the mask.
template <class Key> INLINE int largest_key(const Dots& dots, int half, int part, unsigned in_mask, Key key) {
    int first = part * PART_ROWS;
    auto at = [&](int j) { return in_mask >> (first + j) & 1 ? key(dot_of(dots, half, first + j), j) : ~MOST; };
    return max(__vimax3_s32(__vimax3_s32(at(0), at(1), at(2)), __vimax3_s32(at(3), at(4), at(5)), at(6)), at(7));
}

INLINE int largest_dot(const Dots& dots, int half, int part, unsigned in_mask = ~0u) {
    return largest_key(dots, half, part, in_mask, [](int dot, int) { return dot; });
}

// The largest dot product, with its row's place in the last three bits. Counts of bits are small, and must stay exact.
constexpr int DOT_SHIFT = BITS ? 3 : 0;

INLINE int numbered_largest_dot(const Dots& dots, int half, int part, unsigned in_mask = ~0u) {
    return largest_key(dots, half, part, in_mask, [](int dot, int j) { return (dot << DOT_SHIFT & -PART_ROWS) | j; });
}

// Finds the minima from which each query's bound is guessed. The rows of a part are nearly equally long, so only the
// one with the largest dot product gets an estimate.
KERNEL_OF_SCAN scan_sample(Batch batch, int64 parts) {
    const Guessing& guessing = batch.guessing;
    int queries = batch.chosen.length;
    Share share(parts);
    Summary codes[2];
    for (int half = 0; half < 2; half++) codes[half] = batch.states[min(query_of(share, half), queries - 1)].code;
    bool by_parts = guessing.rows_per_minimum == PART_ROWS;
    float margin = guessing.margin;

    int tiles = guessing.sample.size / TILE_ROWS;
    for_each_tile(batch, share, tiles, [&](int tile, Summary summary, const Dots& dots) {
        int chosen[2 * PARTS];
        if (batch.screen.in_mask) {
            unsigned in_mask = rows_in_mask(batch.screen, tile);
#pragma unroll
            for (int i = 0; i < 2 * PARTS; i++) chosen[i] = numbered_largest_dot(dots, i / PARTS, i % PARTS, in_mask);
        } else {
#pragma unroll
            for (int i = 0; i < 2 * PARTS; i++) chosen[i] = numbered_largest_dot(dots, i / PARTS, i % PARTS);
        }

        const Summary* rows = batch.screen.rows.summaries + position_of(tile, lane(), 0);
        float scores[2 * PARTS];
#pragma unroll
        for (int i = 0; i < 2 * PARTS; i++) {
            float square = rows[position_of(0, 0, i % PARTS * PART_ROWS + (chosen[i] & (PART_ROWS - 1)))].square;
            float score = Bound::score((chosen[i] & -PART_ROWS) >> DOT_SHIFT, codes[i / PARTS], summary.step, square);
            scores[i] = chosen[i] == ~MOST ? infinity() : score;
        }

#pragma unroll
        for (int half = 0; half < 2; half++) {
            int i = query_of(share, half);
            if (i >= queries) continue;
            auto store = [&](int number, float score) {
                float likely = Bound::likely(score, codes[half], summary, margin);
                batch.minimum(i, 4 * number + lane() % 4) = short_key_of(widen(likely));
            };
            const float* own = scores + half * PARTS;
            if (!by_parts) store(tile, fminf(fminf(own[0], own[1]), fminf(own[2], own[3])));
            else
#pragma unroll
                for (int part = 0; part < PARTS; part++) store(PARTS * tile + part, own[part]);
        }
    });
}

// A tile's rows share their step and nearly their length, so one integer decides for all of them.
KERNEL_OF_SCAN scan(Batch batch, int64 parts) {
    const Logs& logs = batch.screen.logs;
    int queries = batch.chosen.length;
    Share share(parts);
    // Four lanes share two queries. Each lane works out the threshold of only one, which saves registers.
    int own_query = query_of(share, lane() % 2);
    QueryState own = batch.states[min(own_query, queries - 1)];
    int first_query = share.query_block * BLOCK_QUERIES + warp() * WARP_QUERIES;
    unsigned log = first_query / WARP_QUERIES * share.parts + share.part, length = 0;
    unsigned room = first_query < queries ? logs.room : 0;  // Otherwise there is no such log.

    int tiles = (batch.rows.values.rows + TILE_ROWS - 1) / TILE_ROWS;
    for_each_tile(batch, share, tiles, [&](int tile, Summary summary, const Dots& dots) {
        int own_needed = own_query < queries ? max(Bound::least_dot(own.code, own.reach, summary), -MOST) : MOST;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int needed = __shfl_sync(ALL_LANES, own_needed, lane() / 2 * 2 + half);
            int largest[PARTS];
#pragma unroll
            for (int part = 0; part < PARTS; part++) largest[part] = largest_dot(dots, half, part);
            if (!__any_sync(ALL_LANES, max(__vimax3_s32(largest[0], largest[1], largest[2]), largest[3]) >= needed))
                continue;

            if (batch.screen.in_mask) {
                unsigned in_mask = rows_in_mask(batch.screen, tile);
#pragma unroll
                for (int part = 0; part < PARTS; part++) largest[part] = largest_dot(dots, half, part, in_mask);
            }
#pragma unroll
            for (int part = 0; part < PARTS; part++) {
                auto dot = [&](int j) { return dot_of(dots, half, part * PART_ROWS + j); };
                bool passes = largest[part] >= needed;
                unsigned lanes = __ballot_sync(ALL_LANES, passes);
                if (!lanes) continue;
                unsigned slot = length + lanes_before_mine(lanes);
                length += __popc(lanes);
                if (!passes || slot >= room) continue;
                slot += log * room;
                logs.places[slot] = tile << 8 | part << 6 | half << 5 | lane();
                logs.dots[2ull * slot] = {dot(0), dot(1), dot(2), dot(3)};
                logs.dots[2ull * slot + 1] = {dot(4), dot(5), dot(6), dot(7)};
            }
        }
    });
    if (threadIdx.x < 2 * BLOCK_QUERIES && lane() == 0 && first_query < queries) logs.lengths[log] = length;
}
