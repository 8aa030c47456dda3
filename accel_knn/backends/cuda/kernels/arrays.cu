// Copies and checks the caller's arrays. CuPy's own casts and comparisons would flush float32 subnormals.
#include "matrix.cuh"

// The source may be the target's own memory under another type.
KERNEL copy_items(Matrix source, Matrix target) {
    int64 row = thread_number() / target.columns, column = thread_number() % target.columns;
    if (row >= target.rows) return;
    if (source.type == target.type) target.store_raw(row, column, source.raw(row, column));
    else if (target.type == FLOAT32) target.store_raw(row, column, source.float32_bits(row, column));
    else target.store(row, column, source.value(row, column));
}

KERNEL take_columns(Matrix source, Matrix columns, Matrix target) {
    int64 row = thread_number() / target.columns, i = thread_number() % target.columns;
    if (row < target.rows) target.store_raw(row, i, source.raw(row, columns.item<int64>(row, i)));
}

struct Faults {
    int beyond_range, beyond_float32, zero_row;
};

// A team for each row. `largest` is the greatest magnitude that needs no closer look.
KERNEL find_faults(Matrix values, double largest, Faults* faults) {
    int64 row = at_most(thread_number() / TEAM, values.rows - 1);
    int nonzero = 0;
    for (int64 column = team_member(); column < values.columns; column += TEAM) {
        double size = fabs(values.value(row, column));
        if (!(size <= largest)) faults->beyond_range = 1;
        if (size <= 0x1.fffffffffffffp1023 && overflows_float32(size)) faults->beyond_float32 = 1;
        nonzero |= size != 0;
    }
    if (!across_team<Largest>(nonzero)) faults->zero_row = 1;
}
