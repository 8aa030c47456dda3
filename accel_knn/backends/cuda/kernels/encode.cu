// Prepares rows for the other kernels, with one team of threads for each row.
#include "codes.cuh"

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

// This team's row. Making it stores the row's unit scale, so no kernel here needs another to run first.
struct TeamRow {
    const Matrix& values;
    int64 number;
    bool owned;
    UnitScale unit;

    INLINE TeamRow(const Rows& rows)
        : values(rows.values), number(team_row(values.rows)), owned(owns_row(values.rows)),
          unit(unit_scale(rows, number)) {
        if (rows.units && leads()) rows.units[number] = unit;
    }

    INLINE bool leads() const { return owned && team_member() == 0; }
    INLINE double at(int column) const { return unit.of(values.value(number, column)); }
};

KERNEL find_units(Rows rows) { TeamRow row(rows); }

// Evenly spaced rows, from which the host makes the frame.
KERNEL take_sample(Rows rows, Matrix sample) {
    int64 i = team_row(sample.rows);
    int64 row = i * rows.values.rows / sample.rows;
    UnitScale unit = unit_scale(rows, row);
    for (int column = team_member(); owns_row(sample.rows) && column < sample.columns; column += TEAM)
        sample.item<double>(i, column) = unit.of(rows.values.value(row, column));
}

INLINE float rounded_up(double value) { return value * (1 + 0x1p-20); }

// Rounds in_frame(column) to integers between -max_code and max_code.
template <class Item, class InFrame>
INLINE void quantise(const TeamRow& row, InFrame in_frame, int max_code, const Codes<Int8Summary, Item>& codes) {
    int columns = row.values.columns;
    double largest = largest_magnitude(columns, in_frame);
    bool fits = largest <= LARGEST_VALUE;
    double step = widen((float)fmax(fmin(largest, LARGEST_VALUE) / max_code, SMALLEST_STEP));
    double per_step = 1 / step;

    double code_squares = 0, error_squares = 0;
    for (int column = team_member(); column < codes.width; column += TEAM) {
        double value = fits && column < columns ? in_frame(column) : 0;
        double code = rint(value * per_step);
        double error = value - step * code;
        if (row.owned) codes.of(row.number)[column] = (int)code;
        code_squares += code * code;
        error_squares += error * error;
    }
    double length_squared = step * step * across_team<Sum>(code_squares);
    double length = sqrt(length_squared);
    double residual = widen(rounded_up(sqrt(across_team<Sum>(error_squares)) + 0x1p-50 * length + SMALLEST_STEP));
    double base = (1 - ALLOWANCE) * length_squared - (1 + ALLOWANCE) * residual * residual;
    if (!fits) {
        length = infinity();
        base = -infinity();
    }
    if (row.leads())
        codes.summaries[row.number] = {(float)step, (float)residual, rounded_up(length + SMALLEST_STEP), (float)base};
}

KERNEL encode_rows(Rows rows, Frame frame, Codes<Int8Summary> codes) {
    TeamRow row(rows);
    quantise(row, [&](int column) { return (row.at(column) - frame.centre[column]) * frame.scale; }, 127, codes);
}

// An inner product splits into q·(x - centre) + q·centre. So its queries, which have `shifts`, are not centred.
KERNEL encode_queries(Rows queries, Frame frame, Codes<Int8Summary> codes, QueryExtras extras) {
    TeamRow query(queries);
    int columns = queries.values.columns;
    auto in_frame = [&](int column) {
        return (query.at(column) - (extras.shifts ? 0 : frame.centre[column])) * frame.scale;
    };
    quantise(query, in_frame, 127, codes);
    quantise(query, in_frame, 32767, extras.fine);
    for (int column = team_member(); query.owned && column < columns; column += TEAM)
        extras.values[query.number * extras.fine.width + column] = query.at(column);
    if (!extras.shifts) return;

    auto product = [&](int column) { return in_frame(column) * (frame.centre[column] * frame.scale); };
    double shift = fold_in_order<Sum>(columns, product);
    double size = fold_in_order<Sum>(columns, [&](int column) { return fabs(product(column)); });
    double rounding = 0x1p-34 * size + frame.scale * frame.scale * 0x1p-1050 + 0x1p-100;
    if (query.leads()) extras.shifts[query.number] = size < 0x1p900 ? shift + rounding : infinity();
}

// The word that `Hamming.operand` has at this place, so that rows from the host and from the card can be compared.
INLINE unsigned word_of_bits(const Matrix& values, int64 row, int word) {
    if (values.holds_floats()) return word < values.columns ? values.float32_bits(row, word) : 0;
    if (values.item_bytes == 8) return word / 2 < values.columns ? values.raw(row, word / 2) >> word % 2 * 32 : 0;
    int item_bits = values.type == BOOL ? 1 : 8 * values.item_bytes;
    int items = 32 / item_bits;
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
        if (owns_row(codes.rows)) ((unsigned*)codes.of(row))[word] = bits;
        ones += __popc(bits);
    }
    ones = across_team<Sum>(ones);
    if (owns_row(codes.rows) && team_member() == 0) codes.summaries[row].ones = ones;
}
