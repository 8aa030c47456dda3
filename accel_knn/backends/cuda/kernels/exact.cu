// Exact distances with no screen: for every pair of a tile, or for listed pairs. Compiled for each metric's formula.
#include "batch.cuh"
#include "formula.cuh"

constexpr int TILE = 32;    // A block holds this many queries, rows and columns at once.
constexpr int SPREAD = 16;  // A thread's queries lie this far apart in the tile, and so do its rows.
constexpr int EACH = TILE / SPREAD;
constexpr int PAIRS = EACH * EACH;
static_assert(SPREAD * SPREAD == THREADS && SECTION_COLUMNS % TILE == 0, "tiles must fit evenly");

typedef Value Held[TILE][TILE + 1];  // The odd length spreads a column over the banks of shared memory.

INLINE int query_of(int pair) { return threadIdx.x / SPREAD + pair / EACH * SPREAD; }
INLINE int row_of(int pair) { return threadIdx.x % SPREAD + pair % EACH * SPREAD; }

// One side of a tile: up to TILE of the chosen rows, from the one at `first` on. `which` is like `Chosen`.
template <class Which> struct Side {
    const Rows& rows;
    Which which;
    int64 first;

    INLINE bool has(int i) const { return first + i < which.length; }
    INLINE int number(int i) const { return which.at(first + i); }

    INLINE void load(Held& held, int start) const {
        int column = threadIdx.x % TILE;
        for (int i = threadIdx.x / TILE; i < TILE; i += THREADS / TILE) {
            held[i][column] = 0;
            if (has(i) && start + column < rows.values.columns) rows.read(number(i), start + column, held[i][column]);
        }
    }
};

// Takes fold number FOLD, and then the later ones, for each of this thread's pairs.
template <int FOLD, class Right>
INLINE void fold_tile(const Side<Chosen>& queries, const Right& rows, Held& q, Held& x, Folds (&folds)[PAIRS]) {
    typedef Fold<FOLD> How;
    typedef decltype(How::term(0, 0, nullptr)) Term;
    int columns = rows.rows.values.columns;
    bool busy = queries.has(query_of(0)) && rows.has(row_of(0));
    Term totals[PAIRS] = {};
    for (int section = 0; section < columns; section += SECTION_COLUMNS) {
        Term partial[PAIRS][PARTIAL_SUMS] = {};
        for (int start = section; start < columns && start < section + SECTION_COLUMNS; start += TILE) {
            queries.load(q, start);
            rows.load(x, start);
            __syncthreads();
            int length = busy ? at_most(columns - start, TILE) : 0;
#pragma unroll 1
            for (int group = 0; group < length; group += PARTIAL_SUMS)
#pragma unroll
                for (int i = 0; i < PARTIAL_SUMS; i++) {
                    if (group + i >= length) break;
#pragma unroll
                    for (int pair = 0; pair < PAIRS; pair++) {
                        Term term = How::term(q[query_of(pair)][group + i], x[row_of(pair)][group + i], folds[pair]);
                        partial[pair][i] = How::combine(partial[pair][i], term);
                    }
                }
            __syncthreads();
        }
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++)
            totals[pair] = How::combine(totals[pair], combine_partial_sums<How>(partial[pair]));
    }
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair++) folds[pair][FOLD] = totals[pair];
    if constexpr (FOLD + 1 < FOLDS) fold_tile<FOLD + 1>(queries, rows, q, x, folds);
}

// Calls use(pair, query, row) for each of this thread's pairs that exists.
template <class Right, class Use> INLINE void for_each_pair(const Side<Chosen>& queries, const Right& rows, Use use) {
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair++)
        if (queries.has(query_of(pair)) && rows.has(row_of(pair)))
            use(pair, queries.number(query_of(pair)), rows.number(row_of(pair)));
}

// Calls use(pair, query, row, distance) for each of them.
template <class Right, class Use> INLINE void measure_tile(const Side<Chosen>& queries, const Right& rows, Use use) {
    __shared__ Held q, x;
    Folds folds[PAIRS] = {};
#pragma unroll
    for (int pair = 0; pair < PAIRS; pair++) folds[pair][WIDTH] = rows.rows.values.columns;
    fold_tile<0>(queries, rows, q, x, folds);
    for_each_pair(queries, rows,
                  [&](int pair, int query, int row) { use(pair, query, row, distance_of(folds[pair])); });
}

// With `only_gaps`, it fills just the entries that the float32 kernel (matrix.cu) left as NaN.
KERNEL_WITH_BLOCKS(RESIDENT_BLOCKS)
fill_matrix(Rows queries, Rows rows, Matrix out, int64 only_gaps, int* overflowed) {
    unsigned across = (out.columns + TILE - 1) / TILE;
    Side<Chosen> left = {queries, {nullptr, out.rows}, (int64)(blockIdx.x / across) * TILE};
    Side<Chosen> right = {rows, {nullptr, out.columns}, (int64)(blockIdx.x % across) * TILE};
    auto is_wanted = [&](int query, int row) {
        return !only_gaps || out.item<float>(query, row) != out.item<float>(query, row);
    };
    bool wants_any = false;
    for_each_pair(left, right, [&](int, int query, int row) { wants_any |= is_wanted(query, row); });
    if (!__syncthreads_or(wants_any)) return;
    measure_tile(left, right, [&](int, int query, int row, double distance) {
        if (!is_wanted(query, row)) return;
        if (out.type == FLOAT32 && overflows_float32(distance) && fabs(distance) < infinity()) *overflowed = 1;
        out.store(query, row, distance);
    });
}

struct Sampled {
    Sample sample;
    int64 length;

    INLINE int at(int64 i) const { return sample.row(i); }
};

// Calls use(pair, i, row, distance) for this block's tile of the batch's queries and of these rows.
template <class Which, class Use> INLINE void measure_batch(const Batch& batch, Which rows, int64 first_row, Use use) {
    unsigned query_tiles = (batch.chosen.length + TILE - 1) / TILE;
    Side<Chosen> left = {batch.queries, batch.chosen, (int64)(blockIdx.x % query_tiles) * TILE};
    Side<Which> right = {batch.rows, rows, first_row + (int64)(blockIdx.x / query_tiles) * TILE};
    measure_tile(left, right, [&](int pair, int, int row, double distance) {
        use(pair, left.first + query_of(pair), row, distance);
    });
}

// Finds the minima from which each query's bound is guessed.
KERNEL_WITH_BLOCKS(RESIDENT_BLOCKS) scan_sample_exactly(Batch batch) {
    const Guessing& guessing = batch.guessing;
    unsigned least[EACH] = {~0u, ~0u};
    Sampled rows = {guessing.sample, guessing.sample.size};
    measure_batch(batch, rows, 0, [&](int pair, int i, int row, double distance) {
        if (batch.allows(i, row)) least[pair / EACH] = min(least[pair / EACH], short_key_of(distance));
    });
    unsigned query_tiles = (batch.chosen.length + TILE - 1) / TILE;
    int lanes = (int)guessing.rows_per_minimum / EACH;  // that share a minimum
    int number = (blockIdx.x / query_tiles * SPREAD + threadIdx.x % SPREAD) / lanes;
#pragma unroll
    for (int each = 0; each < EACH; each++) {
        for (int flip = 1; flip < lanes; flip *= 2)
            least[each] = min(least[each], __shfl_xor_sync(ALL_LANES, least[each], flip));
        int i = blockIdx.x % query_tiles * TILE + query_of(each * EACH);
        if (i < batch.chosen.length && threadIdx.x % lanes == 0) batch.minimum(i, number) = least[each];
    }
}

KERNEL_WITH_BLOCKS(RESIDENT_BLOCKS) scan_exactly(Batch batch, int64 first_row, int64 end) {
    measure_batch(batch, Chosen{nullptr, end}, first_row,
                  [&](int, int i, int row, double distance) { batch.offer(i, row, distance); });
}

template <int FOLD> INLINE void fold_pair(const Rows& queries, int64 query, const Rows& rows, int64 row, Folds& folds) {
    folds[FOLD] = fold_in_order<Fold<FOLD>>(rows.values.columns, [&](int column) {
        Value q, x;
        queries.read(query, column, q);
        rows.read(row, column, x);
        return Fold<FOLD>::term(q, x, folds);
    });
    if constexpr (FOLD + 1 < FOLDS) fold_pair<FOLD + 1>(queries, query, rows, row, folds);
}

// `pairs` has two columns: a query's number and a row's. A team for each pair.
KERNEL measure_pairs(Rows queries, Rows rows, Matrix pairs, double* distances) {
    int64 pair = team_row(pairs.rows);
    Folds folds = {};
    folds[WIDTH] = rows.values.columns;
    fold_pair<0>(queries, pairs.item<int64>(pair, 0), rows, pairs.item<int64>(pair, 1), folds);
    if (owns_row(pairs.rows) && team_member() == 0) distances[pair] = distance_of(folds);
}
