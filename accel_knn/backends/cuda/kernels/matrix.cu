// The float32 distance matrix, tiled in registers as a matrix product is. docs/gpu.md bounds its error.
// Compiled for a formula and for TERMS, one of the structs below.
#include "formula.cuh"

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

constexpr int PANEL = 128;   // A block computes PANEL x PANEL entries,
constexpr int EACH = 8;      // and a thread EACH x EACH of them,
constexpr int SPREAD = 16;   // in rows and columns that lie this far apart, so that a warp writes consecutive entries.
constexpr int DEPTH = 16;    // columns of the input that are in shared memory at once
constexpr int SECTION = 32;  // columns that are summed before the sum is added to the total
static_assert(SPREAD * SPREAD == THREADS && SPREAD * EACH == PANEL && SECTION % DEPTH == 0, "tiles must fit evenly");

struct alignas(16) Four {
    float values[4];
};

// Rows in float32, PANEL at a time and column by column, padded with zeros to whole panels and whole sections.
struct Panels {
    float* values;
    float* floors;  // for each row, the smallest total of which we know that underflow has not spoilt it
    int64 columns;

    INLINE float* column(int64 panel, int64 number) const { return values + (panel * columns + number) * PANEL; }
};

// Where a panel's column holds row i. The rows of one thread make two runs of four, which it reads as vectors.
INLINE int place_in_panel(int i) { return i / 64 * 64 + i % SPREAD * 4 + i / SPREAD % 4; }

// A team for each row of each panel.
KERNEL make_panels(Rows rows, Panels panels) {
    int64 row = thread_number() / TEAM;
    double largest = 0;
    int has_tiny_value = 0;
    for (int column = team_member(); column < panels.columns; column += TEAM) {
        double value = row < rows.values.rows && column < rows.values.columns ? rows.value(row, column) : 0;
        panels.column(row / PANEL, column)[place_in_panel(row % PANEL)] = value;
        largest = fmax(largest, fabs(value));
        has_tiny_value |= value != 0 && fabs(value) < 0x1p-40;
    }
    largest = across_team<Largest>(largest);
    has_tiny_value = across_team<Largest>(has_tiny_value);
    if (team_member() == 0) panels.floors[row] = !has_tiny_value ? 0 : largest < 0x1p-40 ? infinity() : 0x1p-70;
}

constexpr int FOURS_IN_SLICE = DEPTH * PANEL / 4;
typedef Four Slice[FOURS_IN_SLICE];  // DEPTH columns of a panel

// This thread's share of a slice, on its way from global to shared memory.
struct Share {
    Four fours[FOURS_IN_SLICE / THREADS];

    INLINE void fetch(const float* columns) {
#pragma unroll
        for (int i = 0; i < FOURS_IN_SLICE / THREADS; i++) fours[i] = ((const Four*)columns)[i * THREADS + threadIdx.x];
    }

    INLINE void store(Slice& slice) const {
#pragma unroll
        for (int i = 0; i < FOURS_IN_SLICE / THREADS; i++) slice[i * THREADS + threadIdx.x] = fours[i];
    }
};

INLINE void add_slice(float (&sums)[EACH][EACH], const Slice& left, const Slice& right) {
#pragma unroll 4
    for (int column = 0; column < DEPTH; column++) {
        const Four* q = left + column * PANEL / 4 + threadIdx.x / SPREAD;
        const Four* x = right + column * PANEL / 4 + threadIdx.x % SPREAD;
        Four queries[2] = {q[0], q[SPREAD]};
        Four rows[2] = {x[0], x[SPREAD]};
#pragma unroll
        for (int i = 0; i < EACH; i++)
#pragma unroll
            for (int j = 0; j < EACH; j++)
                sums[i][j] = TERMS::add(sums[i][j], queries[i / 4].values[i % 4], rows[j / 4].values[j % 4]);
    }
}

// Kahan's summation: what the addition rounds away starts the next section's sum. So the error does not grow with the
// number of sections.
INLINE void end_section(float (&totals)[EACH][EACH], float (&sums)[EACH][EACH]) {
#pragma unroll
    for (int i = 0; i < EACH; i++)
#pragma unroll
        for (int j = 0; j < EACH; j++) {
            float total = TERMS::IS_SUM ? totals[i][j] + sums[i][j] : sums[i][j];
            if (TERMS::IS_SUM) sums[i][j] -= total - totals[i][j];
            totals[i][j] = total;
        }
}

// An entry that overflowed, or that underflow may have spoilt, is left as NaN for the exact kernel to fill.
KERNEL fill_float32_matrix(Panels left, Panels right, Matrix out, int* left_gaps) {
    __shared__ Slice left_slices[2], right_slices[2];
    unsigned across = (out.columns + PANEL - 1) / PANEL;
    int64 left_panel = blockIdx.x / across;
    int64 right_panel = blockIdx.x % across;
    int64 first_query = left_panel * PANEL + threadIdx.x / SPREAD;
    int64 first_row = right_panel * PANEL + threadIdx.x % SPREAD;
    bool busy = first_query < out.rows && first_row < out.columns;

    float totals[EACH][EACH] = {}, sums[EACH][EACH] = {};
    Share queries, rows;
    queries.fetch(left.column(left_panel, 0));
    rows.fetch(right.column(right_panel, 0));
    for (int end = DEPTH, now = 0; end <= left.columns; end += DEPTH, now ^= 1) {
        queries.store(left_slices[now]);
        rows.store(right_slices[now]);
        __syncthreads();  // These slices are whole, and nobody still reads the other two.
        if (end < left.columns) {
            queries.fetch(left.column(left_panel, end));
            rows.fetch(right.column(right_panel, end));
        }
        if (busy) add_slice(sums, left_slices[now], right_slices[now]);
        if (busy && end % SECTION == 0) end_section(totals, sums);
    }

    bool has_gap = false;
    int columns_left = at_most(out.columns - first_row, PANEL);
    float row_floors[EACH];
#pragma unroll
    for (int j = 0; j < EACH; j++) row_floors[j] = right.floors[first_row + j * SPREAD];
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        int64 query = first_query + i * SPREAD;
        if (query >= out.rows) break;
        float query_floor = left.floors[query];
        char* entry = (char*)&out.item<float>(query, first_row);
#pragma unroll
        for (int j = 0; j < EACH; j++, entry += SPREAD * out.column_stride) {
            float folds[FOLDS + 1] = {totals[i][j]};
            float distance = distance_of_total(total_of(folds));
            float size = fabsf(totals[i][j]);
            bool is_sound = (size >= fmaxf(query_floor, row_floors[j])) & (size < 0x1p126f);
            if (j * SPREAD >= columns_left) continue;
            has_gap |= !is_sound;
            *(float*)entry = is_sound ? distance : (float)not_a_number();
        }
    }
    if (has_gap) *left_gaps = 1;
}
