// The float32 distance matrix from direct differences, a warp for each tile. docs/bounds.md bounds its error.
// Compiled for a formula and for TERMS, one of the structs below.
#include "formula.cuh"
#include "tiles.cuh"

struct SquaredDifferences {
    static constexpr bool IS_SUM = true;
    static INLINE float add(float sum, float q, float x) { return fmaf(q - x, q - x, sum); }
};

struct AbsoluteDifferences {
    static constexpr bool IS_SUM = true;
    static INLINE float add(float sum, float q, float x) { return sum + fabsf(q - x); }
};

struct LargestDifference {
    static constexpr bool IS_SUM = false;
    static INLINE float add(float largest, float q, float x) { return fmaxf(largest, fabsf(q - x)); }
};

struct Products {
    static constexpr bool IS_SUM = true;
    static INLINE float add(float sum, float q, float x) { return fmaf(q, x, sum); }
};

constexpr int DEPTH = 4;     // columns that are loaded together
constexpr int SECTION = 32;  // columns that are summed before the sum is added to the total

// Rows in float32, SIDE at a time and column by column, padded to whole tiles and, with zeros, to a multiple of DEPTH.
struct Panels {
    float* values;
    float* floors;  // for each row, the smallest total of which we know that underflow has not spoilt it
    int64 columns;

    INLINE float* at(int64 row, int column) const {
        return values + (row / SIDE * columns + column) * SIDE + row % SIDE;
    }
};

// A block for each tile of rows. The last tile is filled up with the last row.
KERNEL make_panels(Rows rows, Panels panels) {
    int64 place = thread_number() / TEAM, row = team_row(rows.values.rows);
    double largest = 0;
    int has_tiny_value = 0;
    for (int column = team_member(); column < panels.columns; column += TEAM) {
        double value = column < rows.values.columns ? rows.value(row, column) : 0;
        *panels.at(place, column) = value;
        largest = fmax(largest, fabs(value));
        has_tiny_value |= value != 0 && fabs(value) < 0x1p-40;
    }
    largest = across_team<Largest>(largest);
    has_tiny_value = across_team<Largest>(has_tiny_value);
    if (team_member() == 0) panels.floors[place] = !has_tiny_value ? 0 : largest < 0x1p-40 ? infinity() : 0x1p-70;
}

typedef float Sums[LEFT_ROWS][RIGHT_ROWS];

INLINE void add_column(Sums& sums, const float* left, const float* right) {
    Four<float> q = *(const Four<float>*)left;
    Four<float> x[2] = {*(const Four<float>*)right, *(const Four<float>*)(right + SIDE / 2)};
#pragma unroll
    for (int i = 0; i < LEFT_ROWS; i++)
#pragma unroll
        for (int j = 0; j < RIGHT_ROWS; j++) sums[i][j] = TERMS::add(sums[i][j], q.items[i], x[j / 4].items[j % 4]);
}

// Kahan's summation: what the addition rounds away starts the next section's sum. So the error does not grow with the
// number of sections.
INLINE void end_section(Sums& totals, Sums& sums) {
#pragma unroll
    for (int i = 0; i < LEFT_ROWS; i++)
#pragma unroll
        for (int j = 0; j < RIGHT_ROWS; j++) {
            float total = TERMS::IS_SUM ? totals[i][j] + sums[i][j] : sums[i][j];
            if (TERMS::IS_SUM) sums[i][j] -= total - totals[i][j];
            totals[i][j] = total;
        }
}

// Fills all tiles, or just the entries of the listed ones that are NaN, so that no entry depends on its neighbours.
// An entry that overflowed, or that underflow may have spoilt, is left as NaN for the exact kernel.
KERNEL_WITH_BLOCKS(2)
fill_from_differences(Panels left, Panels right, Matrix out, TileList tiles, unsigned* left_gaps) {
    int64 turn = thread_number() / 32;
    if (turn >= tiles.length) return;
    unsigned tile = tiles.numbers ? tiles.numbers[turn] : turn, tiles_across = tiles_for(out.columns);
    int64 down = tile / tiles_across, across = tile % tiles_across;

    Sums totals = {}, sums = {};
    const float* q = left.at(down * SIDE + left_row(0), 0);
    const float* x = right.at(across * SIDE + right_row(0), 0);
    for (int remaining = left.columns; remaining > 0; remaining -= SECTION) {
#pragma unroll 1
        for (int done = 0; done < min(remaining, SECTION); done += DEPTH, q += DEPTH * SIDE, x += DEPTH * SIDE)
#pragma unroll
            for (int column = 0; column < DEPTH; column++) add_column(sums, q + column * SIDE, x + column * SIDE);
        end_section(totals, sums);
    }

    float left_floors[LEFT_ROWS], right_floors[RIGHT_ROWS];
#pragma unroll
    for (int i = 0; i < LEFT_ROWS; i++) left_floors[i] = left.floors[down * SIDE + left_row(i)];
#pragma unroll
    for (int j = 0; j < RIGHT_ROWS; j++) right_floors[j] = right.floors[across * SIDE + right_row(j)];
    auto entry = [&](int i, int j) {
        float folds[FOLDS + 1] = {totals[i][j]}, size = fabsf(totals[i][j]);
        bool is_sound = size >= fmaxf(left_floors[i], right_floors[j]) && size < 0x1p126f;
        if (!is_sound) *left_gaps = 1;
        return is_sound ? distance_of_total(total_of(folds)) : (float)not_a_number();
    };
    if (!tiles.numbers) return store_tile<float>(out, down, across, entry);
#pragma unroll
    for (int i = 0; i < LEFT_ROWS; i++)
#pragma unroll
        for (int j = 0; j < RIGHT_ROWS; j++) {
            int64 row = down * SIDE + left_row(i), column = across * SIDE + right_row(j);
            if (row >= out.rows || column >= out.columns) continue;
            float& stored = out.item<float>(row, column);
            if (stored != stored) stored = entry(i, j);
        }
}
