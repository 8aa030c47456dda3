// The exact distances of a screen's survivors, each by two threads, with wide loads where the rows allow them.
// ITEM is the C++ type for which those are compiled, and ITEM_TYPE its name in `Type`.
#include "formula.cuh"

typedef signed char Int8;
typedef unsigned char Uint8;

// Four consecutive items, which one instruction loads (or two, for float64).
template <class Item> struct alignas(sizeof(Item) < 4 ? 4 * sizeof(Item) : 16) FourItems {
    Item items[4];
};

// A pair's exact distance, by two threads. Each holds four of the reference's eight partial sums, and so reads four
// consecutive columns of every eight. for_four(column, use) calls use(i, value) for those of them that exist.
// The loads of UNROLLED such steps are in flight together.
template <int UNROLLED, class ForFour>
INLINE double distance_by_two(const double* query, int columns, ForFour for_four) {
    Folds folds = {};
    for (int section = 0; section < columns; section += SECTION_COLUMNS) {
        int end = at_most(section + SECTION_COLUMNS, columns);
        double partial[4] = {};
#pragma unroll UNROLLED
        for (int column = section + threadIdx.x % 2 * 4; column < end; column += PARTIAL_SUMS) {
            FourItems<double> q = *(const FourItems<double>*)(query + column);
            for_four(column, [&](int i, double x) { partial[i] += Fold<0>::term(q.items[i], x, folds); });
        }
#pragma unroll
        for (int i = 0; i < 4; i++) partial[i] += __shfl_xor_sync(ALL_LANES, partial[i], 1);
        folds[0] += (partial[0] + partial[2]) + (partial[1] + partial[3]);
    }
    return distance_of(folds);
}

template <class Item> INLINE double distance_to_packed_row(const double* query, const Rows& rows, int row) {
    const Item* items = &rows.values.item<Item>(row, 0);
    UnitScale unit = UNIT_LENGTH ? rows.units[row] : UnitScale{};
    return distance_by_two<4>(query, rows.values.columns, [&](int column, auto use) {
        FourItems<Item> four = *(const FourItems<Item>*)(items + column);
#pragma unroll
        for (int i = 0; i < 4; i++) use(i, UNIT_LENGTH ? unit.of(to_double(four.items[i])) : to_double(four.items[i]));
    });
}

INLINE double distance_to_row(const double* query, const Rows& rows, int row) {
    const Matrix& values = rows.values;
    bool is_aligned = ((uint64)values.data | values.row_stride) % alignof(FourItems<ITEM>) == 0;
    if (values.type == ITEM_TYPE && is_aligned && values.column_stride == sizeof(ITEM) && values.columns % 4 == 0)
        return distance_to_packed_row<ITEM>(query, rows, row);
    return distance_by_two<1>(query, values.columns, [&](int column, auto use) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (column + i < values.columns) use(i, rows.value(row, column + i));
    });
}
