// The screen for rows that one byte cannot tell apart, as in far clusters: squared distances from slices.cuh.
// The rows are in the order of the int8 codes, so the sample comes first here too.
#include "batch.cuh"
#include "slices.cuh"

constexpr float SLACK = ALLOWANCE;

struct Sliced {
    Slices<SLICES> slices;
    SlicedRow* summaries;
};

// A block for each tile. The last tile is filled up with the last row.
KERNEL encode_slices(Rows rows, Chosen chosen, Frame frame, int64 is_right, Sliced sliced) {
    int position = thread_number() / TEAM, row = chosen.at(team_row(chosen.length));
    auto in_frame = [&](int column) { return frame.of(rows.value(row, column), column); };
    SlicedRow summary = encode_in_slices(sliced.slices, position, rows.values.columns, is_right, in_frame);
    if (team_member() == 0) sliced.summaries[position] = summary;
}

// The true squared distance lies between these.
struct Squares {
    float least, most;
};

// A block has two by two tiles. Calls use(i, first_position, squares) for each of this lane's queries, with the
// squares of its rows, at first_position + right_row(j). Queries and positions beyond the last are not left out.
template <class Use>
INLINE void for_each_query(const Batch& batch, const Sliced& queries, const Sliced& rows, int positions, Use use) {
    unsigned query_blocks = (batch.chosen.length + 2 * SIDE - 1) / (2 * SIDE);
    int down = blockIdx.x % query_blocks * 2 + threadIdx.x / 64;
    int across = blockIdx.x / query_blocks * 2 + threadIdx.x / 32 % 2;
    if (down * SIDE >= batch.chosen.length || across * SIDE >= positions) return;
    SliceProducts<SLICES> products(queries.slices, down, rows.slices, across);
#pragma unroll
    for (int i = 0; i < LEFT_ROWS; i++) {
        SlicedRow query = queries.summaries[down * SIDE + left_row(i)];
        Squares squares[RIGHT_ROWS];
#pragma unroll
        for (int j = 0; j < RIGHT_ROWS; j++) {
            SlicedRow row = rows.summaries[across * SIDE + right_row(j)];
            float square = squared_distance(sliced_dot(products, i, j), query, row);
            float error = fmaf(SLACK, fabsf(square), (1 + SLACK) * (query.error + row.error));
            squares[j] = {square - error, square + error};
        }
        use(down * SIDE + left_row(i), across * SIDE, squares);
    }
}

#define KERNEL_OF_TWO_BY_TWO extern "C" __global__ void __launch_bounds__(128, 3)

// Finds the minima from which each query's bound is guessed.
KERNEL_OF_TWO_BY_TWO scan_sample_slices(Batch batch, Sliced queries, Sliced rows) {
    const Guessing& guessing = batch.guessing;
    for_each_query(batch, queries, rows, guessing.sample.size, [&](int i, int first, const Squares* squares) {
        float least = infinity();
#pragma unroll
        for (int j = 0; j < RIGHT_ROWS; j++)
            if (batch.scope.in_mask(batch.screen.rows.order[first + right_row(j)]))
                least = fminf(least, squares[j].most);
        int lanes = (int)guessing.rows_per_minimum / RIGHT_ROWS;  // that share a minimum
        for (int flip = 1; flip < lanes; flip *= 2) least = fminf(least, __shfl_xor_sync(ALL_LANES, least, flip));
        if (i < batch.chosen.length && lane() % lanes == 0)
            batch.minimum(i, (first / RIGHT_ROWS + lane() % 4) / lanes) = short_key_of(widen(sqrtf(least)));
    });
}

KERNEL_OF_TWO_BY_TWO scan_slices(Batch batch, Sliced queries, Sliced rows) {
    int count = batch.rows.values.rows;
    for_each_query(batch, queries, rows, count, [&](int i, int first, const Squares* squares) {
        if (i >= batch.chosen.length) return;
        float reach = batch.states[i].reach;
        unsigned passing = 0;
#pragma unroll
        for (int j = 0; j < RIGHT_ROWS; j++) passing |= (squares[j].least <= reach * reach) << j;
        for (; passing; passing &= passing - 1) {
            int passed = __ffs(passing) - 1, position = first + right_row(passed);
            Squares its = {};  // Registers cannot be indexed by a variable, so it is picked from all eight.
#pragma unroll
            for (int j = 0; j < RIGHT_ROWS; j++) its = j == passed ? squares[j] : its;
            if (position < count)
                batch.offer_estimate(i, batch.screen.rows.order[position], its.most, sqrtf(fmaxf(its.least, 0)));
        }
    });
}
