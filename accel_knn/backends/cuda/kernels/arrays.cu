// Fills, copies and checks the caller's arrays. CuPy's own casts and comparisons would flush float32 subnormals.
#include "arrays.cuh"

// This thread's item, in kernels that have a thread for each item of a matrix.
struct Place {
    int64 row, column;

    INLINE Place(const Matrix& matrix)
        : row(thread_number() / matrix.columns), column(thread_number() % matrix.columns) {}
};

// Sets every place of a result to one distance and one row.
KERNEL fill_result(double* distances, int64* rows, int64 count, double distance, int64 row) {
    if (thread_number() >= count) return;
    distances[thread_number()] = distance;
    rows[thread_number()] = row;
}

// The source may be the target's own memory under another type.
KERNEL copy_items(Matrix source, Matrix target) {
    Place at(target);
    if (at.row >= target.rows) return;
    if (source.type == target.type) target.store_raw(at.row, at.column, source.raw(at.row, at.column));
    else if (target.type == FLOAT32) target.store_raw(at.row, at.column, source.float32_bits(at.row, at.column));
    else target.store(at.row, at.column, source.value(at.row, at.column));
}

KERNEL take_rows(Matrix source, const int64* positions, Matrix target) {
    Place at(target);
    if (at.row < target.rows) target.store_raw(at.row, at.column, source.raw(positions[at.row], at.column));
}

KERNEL take_columns(Matrix source, Matrix columns, Matrix target) {
    Place at(target);
    if (at.row >= target.rows) return;
    target.store_raw(at.row, at.column, source.raw(at.row, columns.item<int64>(at.row, at.column)));
}

struct Faults {
    int beyond_range, beyond_float32, zero_row;
};

// A team for each row. Magnitudes up to `largest` are acceptable.
KERNEL find_faults(Matrix values, double largest, Faults* faults) {
    int64 row = team_row(values.rows);
    int nonzero = 0;
    for (int64 column = team_member(); column < values.columns; column += TEAM) {
        double size = fabs(values.value(row, column));
        if (!(size <= largest)) faults->beyond_range = 1;
        if (size < infinity() && overflows_float32(size)) faults->beyond_float32 = 1;
        nonzero |= size != 0;
    }
    if (!across_team<Largest>(nonzero)) faults->zero_row = 1;
}
