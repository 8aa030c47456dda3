// Prepares rows, with one team for each.
#include "codes.cuh"

INLINE int64 team_row(int64 rows) { return at_most(thread_number() / TEAM, rows - 1); }
INLINE bool owns_row(int64 rows) { return thread_number() / TEAM < rows; }

template <class Value> INLINE double largest_magnitude(int columns, Value value) {
    double largest = 0;
    for (int column = team_member(); column < columns; column += TEAM) largest = fmax(largest, fabs(value(column)));
    return across_team<Largest>(largest);
}

// The arithmetic of `Cosine.operand`, and then of the reference.
KERNEL find_units(Matrix values, Unit* units) {
    int64 row = team_row(values.rows);
    int exponent;
    frexp(largest_magnitude(values.columns, [&](int column) { return values.value(row, column); }), &exponent);
    Unit unit = {1, exponent <= -60 || exponent >= 60 ? -exponent : 0};
    double length_squared = ordered_sum<double>(values.columns, [&](int column) {
        double value = unit.of(values.value(row, column));
        return value * value;
    });
    if (owns_row(values.rows) && team_member() == 0) units[row] = {1 / sqrt(length_squared), unit.exponent};
}

// Evenly spaced rows.
KERNEL take_sample(Rows rows, Matrix sample) {
    if (!owns_row(sample.rows)) return;
    int64 i = team_row(sample.rows);
    for (int column = team_member(); column < sample.columns; column += TEAM)
        sample.item<double>(i, column) = rows.value(i * rows.values.rows / sample.rows, column);
}

KERNEL round_to_int8(Rows rows, const double* centre, double scale, Codes<Int8Summary> codes) {
    int64 row = team_row(codes.rows);
    int columns = rows.values.columns;
    auto in_frame = [&](int column) { return (rows.value(row, column) - centre[column]) * scale; };
    double largest = largest_magnitude(columns, in_frame);
    bool codable = largest <= LARGEST_VALUE;
    double step = widen((float)fmax(fmin(largest, LARGEST_VALUE) / 127, SMALLEST_STEP)), per_step = 1 / step;

    double level_squares = 0, error_squares = 0;
    for (int column = team_member(); column < codes.width; column += TEAM) {
        double value = codable && column < columns ? in_frame(column) : 0;
        double level = rint(value * per_step), error = value - step * level;
        if (owns_row(codes.rows)) codes.bytes[row * codes.width + column] = (int)level;
        level_squares += level * level;
        error_squares += error * error;
    }
    double length_squared = step * step * across_team<Sum>(level_squares);
    double error = sqrt(across_team<Sum>(error_squares)) + 0x1p-50 * sqrt(length_squared) + SMALLEST_STEP;
    double residual = widen((float)(error * (1 + 0x1p-20)));  // the factor makes this round up
    double base = (1 - ALLOWANCE) * length_squared - (1 + ALLOWANCE) * residual * residual;
    float always_passes = __uint_as_float(0xff800000);  // minus infinity
    if (owns_row(codes.rows) && team_member() == 0)
        codes.summaries[row] = {codable ? (float)base : always_passes, (float)step, (float)residual};
}

// The word that `Hamming.operand` has there, so that rows from the host and from the card can meet.
INLINE unsigned word_of_bits(const Matrix& values, int64 row, int word) {
    if (values.holds_floats()) return word < values.columns ? values.float32_bits(row, word) : 0;
    if (values.item_bytes == 8) return word / 2 < values.columns ? values.raw(row, word / 2) >> word % 2 * 32 : 0;
    int item_bits = values.type == BOOL ? 1 : 8 * values.item_bytes, items = 32 / item_bits;
    unsigned bits = 0;
    for (int i = 0; i < items && word * items + i < values.columns; i++) {
        unsigned item = values.raw(row, word * items + i);
        bits |= values.type == BOOL ? (unsigned)(item != 0) << (i ^ 7) : item << i * item_bits;
    }
    return bits;
}

KERNEL pack_bits(Matrix values, Codes<BitSummary> codes) {
    int64 row = team_row(codes.rows);
    int ones = 0;
    for (int word = team_member(); word < codes.width / 4; word += TEAM) {
        unsigned bits = word_of_bits(values, row, word);
        if (owns_row(codes.rows)) ((unsigned*)(codes.bytes + row * codes.width))[word] = bits;
        ones += __popc(bits);
    }
    ones = across_team<Sum>(ones);
    if (owns_row(codes.rows) && team_member() == 0) codes.summaries[row].ones = ones;
}
