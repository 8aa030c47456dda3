// The form in which the tensor cores read rows and queries. source.py defines ALLOWANCE, SMALLEST_STEP and
// LARGEST_VALUE from backends/quantisation.py, and docs/bounds.md derives them.
#include "arrays.cuh"
#include "quantisation"

constexpr int TILE_ROWS = 128;  // rows that share a step, and are tested together
constexpr int SLAB = 128;       // bytes of a code that lie together

// What a screen knows of a code besides its bytes. A tile's has the least square of its rows, and the most of the rest.
struct alignas(16) Summary {
    float step;      // The row is close to this times its code.
    float square;    // a little below the squared length of step times code; for bits, the number of ones
    float length;    // a little above that length
    float residual;  // at least the distance from there to the row; infinite for a row far beyond the frame
};

// Codes lie as [tile][slab][line][SLAB bytes], with a line's pieces of 16 bytes in the order piece ^ line % 8.
// Hopper's products read just that from shared memory, so a slab gets there by one plain copy.
struct Codes {
    signed char* bytes;
    int64 slabs, lines;  // `lines` to a tile

    static INLINE int place(int line, int byte, int lines) {
        return (byte / SLAB * lines + line) * SLAB + (byte % SLAB ^ line % 8 * 16);
    }

    INLINE signed char* tile(int number) const { return bytes + number * slabs * lines * SLAB; }

    INLINE unsigned& word(int position, int number) const {
        return *(unsigned*)(tile(position / (int)lines) + place(position % (int)lines, 4 * number, lines));
    }
};

// Codes are made from (value - centre) * scale. Bits are their own code, and have no centre.
struct Frame {
    const double* centre;
    double scale;

    INLINE double of(double value, int column) const { return (value - centre[column]) * scale; }
};

// Rows in the order of their steps and then their lengths, so that those of a tile are alike. The sample comes first.
struct SortedCodes {
    Codes codes;
    Summary *summaries, *tiles;
    int* order;  // the row at each position
    Frame frame;
};

// The sample cuts the rows into `size` even runs, and takes one at random from each. So it suits rows in any order.
struct Sample {
    int64 rows, size;

    INLINE int row(int64 run) const {
        int first = run * rows / size, length = (run + 1) * rows / size - first;
        uint64 random = (run + 1) * 0x9e3779b97f4a7c15;
        random = (random ^ random >> 31) * 0xbf58476d1ce4e5b9;
        return first + (unsigned)(random >> 32) % length;
    }

    INLINE bool has(int64 number) const { return size && row(((number + 1) * size - 1) / rows) == number; }
};

// A whole team calls each function below, for one row. Teams that share a row store the same values.

template <class Value> INLINE double largest_magnitude(int columns, Value value) {
    return fold_in_order<Largest>(columns, [&](int column) { return fabs(value(column)); });
}

// The same steps as `Cosine.operand` and then the reference take. Rows that are used as they are get a factor of 1.
INLINE UnitScale unit_scale(const Rows& rows, int64 row) {
    if (!rows.units) return {1, 0};
    const Matrix& values = rows.values;
    int exponent;
    frexp(largest_magnitude(values.columns, [&](int column) { return values.value(row, column); }), &exponent);
    UnitScale unit = {1, exponent <= -60 || exponent >= 60 ? -exponent : 0};
    double length_squared = fold_in_order<Sum>(values.columns, [&](int column) {
        double value = unit.of(values.value(row, column));
        return value * value;
    });
    return {1 / sqrt(length_squared), unit.exponent};
}

INLINE void store_unit_scale(const Rows& rows, int64 row) {
    UnitScale unit = unit_scale(rows, row);
    if (rows.units && team_member() == 0) rows.units[row] = unit;
    __syncwarp();
}

// The word that `Hamming.operand` has at this place, so that rows from the host and from the card can be compared.
INLINE unsigned word_of_bits(const Matrix& values, int64 row, int word) {
    if (values.holds_floats()) return values.float32_bits(row, word);
    if (values.item_bytes == 8) return values.raw(row, word / 2) >> word % 2 * 32;
    int item_bits = values.type == BOOL ? 1 : 8 * values.item_bytes;
    int items = 32 / item_bits;
    unsigned bits = 0;
    for (int i = 0; i < items && word * items + i < values.columns; i++) {
        unsigned item = values.raw(row, word * items + i);
        bits |= values.type == BOOL ? (unsigned)(item != 0) << (i ^ 7) : item << i * item_bits;
    }
    return bits;
}

INLINE void store_words(const Matrix& given, const Matrix& words, int64 row) {
    for (int word = team_member(); word < words.columns; word += TEAM)
        words.item<unsigned>(row, word) = word_of_bits(given, row, word);
    __syncwarp();
}

INLINE int count_ones(const Matrix& words, int64 row) {
    return fold_in_order<Sum>(words.columns, [&](int word) { return __popc(words.item<unsigned>(row, word)); });
}

INLINE Summary encode_bits(const Matrix& words, int64 row, const Codes& codes, int position) {
    for (int word = team_member(); word < codes.slabs * SLAB / 4; word += TEAM)
        codes.word(position, word) = word < words.columns ? words.item<unsigned>(row, word) : 0;
    return {1, (float)count_ones(words, row)};
}

template <class InFrame> INLINE float step_for(int columns, InFrame in_frame) {
    return fmax(fmin(largest_magnitude(columns, in_frame), LARGEST_VALUE) / 127, SMALLEST_STEP);
}

INLINE float rounded_up(double value) { return value * (1 + 0x1p-20); }

// Rounds in_frame(column) to multiples of `step`. Any step will do, since the residual covers what it leaves out.
template <class InFrame>
INLINE Summary encode_values(int columns, InFrame in_frame, float step, const Codes& codes, int position) {
    double wide_step = widen(step), per_step = 1 / wide_step;
    double code_squares = 0, error_squares = 0;
    for (int word = team_member(); word < codes.slabs * SLAB / 4; word += TEAM) {
        unsigned bytes = 0;
        for (int column = 4 * word; column < min(4 * word + 4, columns); column++) {
            double value = in_frame(column);
            double code = fmax(-127.0, fmin(rint(value * per_step), 127.0));
            double error = value - wide_step * code;
            bytes |= ((int)code & 255u) << column % 4 * 8;
            code_squares += code * code;
            error_squares += error * error;
        }
        codes.word(position, word) = bytes;
    }
    double square = wide_step * wide_step * across_team<Sum>(code_squares), length = sqrt(square);
    double residual = sqrt(across_team<Sum>(error_squares)) + 0x1p-50 * length + SMALLEST_STEP;
    return {step, (float)((1 - ALLOWANCE) * square), rounded_up(length + SMALLEST_STEP),
            rounded_up(residual < 0x1p50 ? residual : infinity())};
}
