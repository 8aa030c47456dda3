// Prepares rows for the other kernels, with one team of threads for each row.
#include "codes.cuh"

KERNEL find_units(Rows rows) { store_unit_scale(rows, team_row(rows.values.rows)); }

KERNEL pack_bits(Matrix given, Matrix words) { store_words(given, words, team_row(words.rows)); }

// Evenly spaced rows, from which the host makes the frame.
KERNEL take_sample(Rows rows, Matrix sample) {
    int64 i = team_row(sample.rows);
    for (int column = team_member(); column < sample.columns; column += TEAM)
        sample.item<double>(i, column) = rows.value(i * rows.values.rows / sample.rows, column);
}

constexpr int ROW_BITS = 30, SQUARE_BITS = 23, CLASS_BITS = 10;  // the parts of a key, from the lowest

// Finds each row's own step, and a key that sorts it: the sample first, then by step, in classes, and then by length.
// Lengths rise in one class and fall in the next, so that a tile which spans two holds rows of like length.
KERNEL make_sort_keys(Rows rows, Frame frame, Sample sample, double classes_per_octave, float* steps,
                      uint64* keys) {
    int64 row = team_row(sample.rows);
    int columns = rows.values.columns;
    auto in_frame = [&](int column) { return frame.of(rows.value(row, column), column); };
    auto squared = [&](int column) { return in_frame(column) * in_frame(column); };
    float step = frame.centre ? step_for(columns, in_frame) : 1;
    float square = frame.centre ? fold_in_order<Sum>(columns, squared) : count_ones(rows.values, row);

    unsigned step_class = (int)ceilf((float)classes_per_octave * log2f(step)) + (1 << (CLASS_BITS - 1));
    unsigned length_rank = (__float_as_uint(square) << 1 ^ -(step_class % 2)) >> (32 - SQUARE_BITS);
    uint64 key = (uint64)(!sample.has(row) << CLASS_BITS | step_class) << SQUARE_BITS | length_rank;
    if (team_member() == 0) {
        steps[row] = step;
        keys[row] = key << ROW_BITS | row;
    }
}

// A block for each tile. The last tile is filled up with its last row, and `sort_out` drops those positions.
KERNEL encode_rows(Rows rows, const float* steps, const uint64* sorted_keys, SortedCodes sorted) {
    __shared__ int numbers[TILE_ROWS];
    __shared__ float own_steps[TILE_ROWS];
    __shared__ Summary summaries[TILE_ROWS];
    int first = blockIdx.x * TILE_ROWS, last_row = rows.values.rows - 1;
    if (int line = threadIdx.x; line < TILE_ROWS) {
        int row = at_most(sorted_keys[min(first + line, last_row)] % (1 << ROW_BITS), last_row);
        sorted.order[first + line] = numbers[line] = row;
        own_steps[line] = steps[row];
    }
    __syncthreads();
    float step = 0;
    for (int line = 0; line < TILE_ROWS; line++) step = fmaxf(step, own_steps[line]);

    for (int line = threadIdx.x / TEAM; line < TILE_ROWS; line += THREADS / TEAM) {
        int row = numbers[line];
        auto in_frame = [&](int column) { return sorted.frame.of(rows.value(row, column), column); };
        Summary summary = sorted.frame.centre
                              ? encode_values(rows.values.columns, in_frame, step, sorted.codes, first + line)
                              : encode_bits(rows.values, row, sorted.codes, first + line);
        if (team_member() == 0) sorted.summaries[first + line] = summaries[line] = summary;
    }
    __syncthreads();
    if (threadIdx.x > 0) return;
    Summary tile = summaries[0];
    for (Summary row : summaries)
        tile = {step, fminf(tile.square, row.square), fmaxf(tile.length, row.length),
                fmaxf(tile.residual, row.residual)};
    sorted.tiles[blockIdx.x] = tile;
}
