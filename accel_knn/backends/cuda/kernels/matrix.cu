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

// Rows in float32, padded to whole tiles and, with zeros, to a multiple of DEPTH. A panel holds `height` of them column
// by column: SIDE for whole tiles, and one for single entries.
struct Panels {
    float* values;
    float* floors;  // for each row, the smallest total of which we know that underflow has not spoilt it
    int64 columns, height;

    INLINE float* at(int64 row, int column) const {
        int64 line = row & (height - 1);
        return values + (row - line) * columns + column * height + line;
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
INLINE void end_section(float& total, float& sum) {
    float next = TERMS::IS_SUM ? total + sum : sum;
    if (TERMS::IS_SUM) sum -= next - total;
    total = next;
}

// An entry that overflowed, or that underflow may have spoilt, is left as NaN for the exact kernel.
INLINE float entry_of(float total, float left_floor, float right_floor, unsigned* left_gaps) {
    float folds[FOLDS + 1] = {total};
    bool is_sound = fabsf(total) >= fmaxf(left_floor, right_floor) && fabsf(total) < 0x1p126f;
    if (!is_sound) *left_gaps = 1;
    return is_sound ? distance_of_total(total_of(folds)) : (float)not_a_number();
}

// Fills all tiles, or just the entries of the listed ones that are NaN, so that no entry depends on its neighbours.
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
#pragma unroll
        for (int i = 0; i < LEFT_ROWS; i++)
#pragma unroll
            for (int j = 0; j < RIGHT_ROWS; j++) end_section(totals[i][j], sums[i][j]);
    }

    float left_floors[LEFT_ROWS], right_floors[RIGHT_ROWS];
#pragma unroll
    for (int i = 0; i < LEFT_ROWS; i++) left_floors[i] = left.floors[down * SIDE + left_row(i)];
#pragma unroll
    for (int j = 0; j < RIGHT_ROWS; j++) right_floors[j] = right.floors[across * SIDE + right_row(j)];
    auto entry = [&](int i, int j) { return entry_of(totals[i][j], left_floors[i], right_floors[j], left_gaps); };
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

// The same bits for listed tiles with few entries that are NaN, which a lane takes one at a time. Each lane has a
// diagonal of the tile, so that the entries of one row are shared out.
KERNEL fill_single_entries(Panels left, Panels right, Matrix out, TileList tiles, unsigned* left_gaps) {
    int64 turn = thread_number() / 32;
    if (turn >= tiles.length) return;
    unsigned tile = tiles.numbers[turn], tiles_across = tiles_for(out.columns);
    auto row_of = [&](int i) { return (int64)(tile / tiles_across) * SIDE + i; };
    auto column_of = [&](int i) { return (int64)(tile % tiles_across) * SIDE + (lane() + i) % SIDE; };
    unsigned gaps = 0;
    for (int i = 0; i < SIDE; i++) {
        float stored = row_of(i) < out.rows && column_of(i) < out.columns ? out.item<float>(row_of(i), column_of(i)) : 0;
        gaps |= (unsigned)(stored != stored) << i;
    }
    for (; gaps; gaps &= gaps - 1) {
        int64 row = row_of(__ffs(gaps) - 1), column = column_of(__ffs(gaps) - 1);
        auto q = (const Four<float>*)left.at(row, 0), x = (const Four<float>*)right.at(column, 0);
        float total = 0, sum = 0;
        for (int remaining = left.columns; remaining > 0; remaining -= SECTION) {
#pragma unroll 4
            for (int done = 0; done < min(remaining, SECTION); done += DEPTH) {
                Four<float> left_values = *q++, right_values = *x++;
#pragma unroll
                for (int i = 0; i < DEPTH; i++) sum = TERMS::add(sum, left_values.items[i], right_values.items[i]);
            }
            end_section(total, sum);
        }
        out.item<float>(row, column) = entry_of(total, left.floors[row], right.floors[column], left_gaps);
    }
}
