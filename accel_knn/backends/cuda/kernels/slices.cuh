// Dot products to about seven digits, from exact int8 products on the tensor cores. docs/bounds.md proves the error.
//
// A row is rounded to 24-bit multiples of its own step, and each of those is cut into three signed bytes: its slices.
// Six of the nine products between two rows' slices are enough. Nothing rounds until they are added up.
#include "tiles.cuh"

constexpr int SLICES = 3;
constexpr int STEP_WORDS = 8;  // of one slice of one row, that one product takes
static_assert(STEP_WORDS == TEAM, "each member of a team encodes one word of each step");

// The `COUNT` slices of some rows, padded to whole tiles and whole steps. They lie in the order in which the lanes hand
// them to the tensor cores, [tile][step][slice][half][lane], so a product needs no shared memory.
template <int COUNT> struct Slices {
    Four<unsigned>* fragments;
    int64 steps;

    INLINE Four<unsigned>* of(int64 tile, int step) const { return fragments + (tile * steps + step) * (COUNT * 64); }

    // The two sides of a product want the four words of a fragment in different orders: see ptx.cuh.
    INLINE void put(int64 row, int word, int slice, bool is_right, unsigned bytes) const {
        int group = row % 16 / 4 * 2 + row / 16 % 2, line = row % 2, later = word / 4 % 2;
        int fragment = slice * 64 + row / 2 % 2 * 32 + group * 4 + word % 4;
        of(row / SIDE, word / STEP_WORDS)[fragment].items[is_right ? 2 * line + later : 2 * later + line] = bytes;
    }
};

// A warp's products for one tile of pairs. Those of slices s and t are added to level s + t.
template <int COUNT> struct SliceProducts {
    int sums[COUNT][2][4][4] = {};

    INLINE int level(int number, int i, int j) const { return sums[number][i / 2][j % 4][i % 2 * 2 + j / 4]; }

    // With one slice, the words hold bits and not bytes.
    INLINE SliceProducts(const Slices<COUNT>& left, int64 left_tile, const Slices<COUNT>& right, int64 right_tile) {
        const Four<unsigned>* q = left.of(left_tile, 0) + lane();
        const Four<unsigned>* x = right.of(right_tile, 0) + lane();
#pragma unroll 2
        for (int step = 0; step < (int)left.steps; step++, q += COUNT * 64, x += COUNT * 64) {
            Four<unsigned> a[2 * COUNT], b[2 * COUNT];
#pragma unroll
            for (int i = 0; i < 2 * COUNT; i++) a[i] = q[32 * i], b[i] = x[32 * i];
#pragma unroll
            for (int s = 0; s < COUNT; s++)
#pragma unroll
                for (int t = 0; s + t < COUNT; t++)
#pragma unroll
                    for (int i = 0; i < 8; i++) {
                        int half = i / 4, line = i % 4;
                        const unsigned* pair = b[2 * t + line / 2].items + line % 2 * 2;
                        if constexpr (COUNT == 1) add_common_bits(sums[0][half][line], a[half].items, pair[0], pair[1]);
                        else add_int8_products(sums[s + t][half][line], a[2 * s + half].items, pair[0], pair[1]);
                    }
        }
    }
};

// What the products need of a row besides its slices.
struct SlicedRow {
    float scale;   // 256 steps
    float square;  // its squared length, once rounded
    float error;   // its part in the error of a squared distance; infinite for a row too large to be encoded
};

// Encodes value(column), a double, as row number `row`, for at most 32,768 columns. A whole warp calls it, with a team
// for each row. Every member gets the result.
template <class Value>
INLINE SlicedRow encode_in_slices(const Slices<SLICES>& slices, int64 row, int columns, bool is_right, Value value) {
    double largest = 0;
    for (int column = team_member(); column < columns; column += TEAM) largest = fmax(largest, fabs(value(column)));
    largest = across_team<Largest>(largest);
    bool fits = largest <= 0x1p40;
    double step = fits ? widen(fmax(largest * ((1 + 0x1p-20) / (127 << 16)), 0x1p-60)) : 1, inverse = 1 / step;

    int squares[SLICES] = {};
    int64 square = 0;
    double residual_square = 0;
    for (int word = team_member(); word < slices.steps * STEP_WORDS; word += TEAM) {
        unsigned words[SLICES] = {};
        for (int byte = 0; byte < 4 && 4 * word + byte < columns && fits; byte++) {
            double given = value(4 * word + byte), rounded = rint(given * inverse);
            residual_square += (given - rounded * step) * (given - rounded * step);
            int rest = rounded;
            square += (int64)rest * rest;
#pragma unroll
            for (int slice = SLICES - 1; slice >= 0; slice--, rest = (rest + 128) >> 8) {
                words[slice] |= (rest & 255u) << 8 * byte;
                squares[slice] += (signed char)rest * (signed char)rest;
            }
        }
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++) slices.put(row, word, slice, is_right, words[slice]);
    }

    double high = across_team<Sum>(squares[0]), middle = across_team<Sum>(squares[1]);
    double low = across_team<Sum>(squares[2]);
    double size = step * (65536 * sqrt(high) + 256 * sqrt(middle) + sqrt(low));
    double dropped = step * step * (256 * middle + 257 * low);
    double error = dropped + 6 * 0x1p-24 * size * size + 0x1p22 * across_team<Sum>(residual_square) + 0x1p-100;
    error = !fits ? infinity() : largest == 0 ? 0 : error * (1 + 0x1p-16);
    return {(float)(256 * step), (float)(step * step * across_team<Sum>(square)), (float)error};
}

// In units of both rows' scales.
INLINE float sliced_dot(const SliceProducts<SLICES>& products, int i, int j) {
    return fmaf(fmaf(products.level(0, i, j), 256, products.level(1, i, j)), 256, products.level(2, i, j));
}

// It is off by at most left.error + right.error + 1.1e-6 times its own size. Swapping the rows changes no bit.
INLINE float squared_distance(float dot, const SlicedRow& left, const SlicedRow& right) {
    return fmaf(dot, -2 * left.scale * right.scale, left.square + right.square);
}
