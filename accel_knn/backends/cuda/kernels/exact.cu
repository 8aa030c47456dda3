// The plain kernel: every distance of a tile, exactly. Compiled once for each METRIC of formulas.cuh.
#include "candidates.cuh"
#include "formulas.cuh"

constexpr int TILE = 32;         // queries, rows, and columns held at once
constexpr int SPREAD = 16;       // a thread has the queries, and the rows, that lie this far apart
constexpr int EACH = TILE / SPREAD;
constexpr int PAIRS = EACH * EACH;
static_assert(SPREAD * SPREAD == THREADS && SECTION_COLUMNS % TILE == 0 && STRIPE % TILE == 0, "tiles must fit evenly");

INLINE int query_of(int pair) { return threadIdx.x / SPREAD + pair / EACH * SPREAD; }
INLINE int row_of(int pair) { return threadIdx.x % SPREAD + pair % EACH * SPREAD; }

// One side of a tile: up to TILE rows, either consecutive or picked by number.
struct Side {
    const Rows& rows;
    const int* picks;
    int64 first, end;

    INLINE bool has(int i) const { return first + i < end; }
    INLINE int64 number(int i) const { return picks ? picks[first + i] : first + i; }

    // Zeros beyond the last column add nothing under any metric.
    template <class Formula> INLINE void load(typename Formula::Value (&held)[TILE][TILE + 1], int start) const {
        int column = threadIdx.x % TILE;
        for (int i = threadIdx.x / TILE; i < TILE; i += THREADS / TILE) {
            bool inside = has(i) && start + column < rows.values.columns;
            held[i][column] = inside ? Formula::load(rows, number(i), start + column) : 0;
        }
    }
};

template <class Formula, class Value> INLINE Value halving_tree(const Value (&p)[PARTIAL_SUMS]) {
    return Formula::combine(Formula::combine(Formula::combine(p[0], p[4]), Formula::combine(p[2], p[6])),
                            Formula::combine(Formula::combine(p[1], p[5]), Formula::combine(p[3], p[7])));
}

template <class Formula>
INLINE void fold_tile(const Side& queries, const Side& rows, const Power (&powers)[PAIRS], double (&distances)[PAIRS]) {
    typedef typename Formula::Value Value;
    __shared__ Value q[TILE][TILE + 1], x[TILE][TILE + 1];  // the odd length spreads a column over the banks
    int columns = rows.rows.values.columns;
    bool busy = queries.has(query_of(0)) && rows.has(row_of(0));
    Value totals[PAIRS] = {};
    for (int section = 0; section < columns; section += SECTION_COLUMNS) {
        Value partial[PAIRS][PARTIAL_SUMS] = {};
        for (int start = section; start < columns && start < section + SECTION_COLUMNS; start += TILE) {
            queries.load<Formula>(q, start);
            rows.load<Formula>(x, start);
            __syncthreads();
#pragma unroll 1
            for (int group = 0; busy && group < TILE && start + group < columns; group += PARTIAL_SUMS)
#pragma unroll
                for (int i = 0; i < PARTIAL_SUMS; i++)
#pragma unroll
                    for (int pair = 0; pair < PAIRS; pair++) {
                        Value a = q[query_of(pair)][group + i], b = x[row_of(pair)][group + i];
                        partial[pair][i] = Formula::combine(partial[pair][i], Formula::term(a, b, powers[pair]));
                    }
            __syncthreads();
        }
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++)
            totals[pair] = Formula::combine(totals[pair], halving_tree<Formula>(partial[pair]));
    }
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair++) distances[pair] = Formula::distance(totals[pair], powers[pair]);
}

// Calls use(query, row, distance) for each of this thread's pairs.
template <class Use> INLINE void measure_tile(const Side& queries, const Side& rows, double p, Use use) {
    Power powers[PAIRS] = {};
    double distances[PAIRS];
    if constexpr (METRIC::NEEDS_LARGEST) {
        fold_tile<Chebyshev>(queries, rows, powers, distances);
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++) powers[pair] = {p, distances[pair]};
    }
    fold_tile<METRIC>(queries, rows, powers, distances);
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair++)
        if (queries.has(query_of(pair)) && rows.has(row_of(pair)))
            use(queries.number(query_of(pair)), rows.number(row_of(pair)), distances[pair]);
}

KERNEL_WITH_BLOCKS(METRIC::RESIDENT_BLOCKS)
fill_matrix(Rows queries, Rows rows, double p, Matrix out, int* overflowed) {
    unsigned across = (out.columns + TILE - 1) / TILE;
    Side left = {queries, nullptr, (int64)(blockIdx.x / across) * TILE, out.rows};
    Side right = {rows, nullptr, (int64)(blockIdx.x % across) * TILE, out.columns};
    measure_tile(left, right, p, [&](int64 query, int64 row, double distance) {
        if (out.type == FLOAT32 && overflows_float32(distance)) *overflowed = 1;
        out.store(query, row, distance);
    });
}

KERNEL_WITH_BLOCKS(METRIC::RESIDENT_BLOCKS)
scan_exactly(Rows queries, Rows rows, double p, Stripes stripes, Chosen chosen, Collector collector) {
    constexpr int TILES_IN_STRIPE = STRIPE / TILE;
    unsigned query_tiles = (chosen.length + TILE - 1) / TILE, tile = blockIdx.x / query_tiles;
    int64 first_row = (int64)stripes.number(tile / TILES_IN_STRIPE) * STRIPE + tile % TILES_IN_STRIPE * TILE;
    if (first_row >= rows.values.rows) return;
    Side left = {queries, chosen.numbers, (int64)(blockIdx.x % query_tiles) * TILE, chosen.length};
    Side right = {rows, nullptr, first_row, rows.values.rows};
    measure_tile(left, right, p, [&](int query, int row, double distance) {
        collector.offer(query, row, key_of(distance));
    });
}
