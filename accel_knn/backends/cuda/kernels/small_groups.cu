// Each query's nearest rows within a small group. A thread has one query, so a warp mostly reads one row at a time.
#include "formula.cuh"

// Takes fold number FOLD of one pair, and then the later ones, in the contract's order and by this thread alone.
template <int FOLD> INLINE void fold_alone(const Rows& queries, int64 query, const Rows& rows, int64 row, Folds& folds) {
    typedef Fold<FOLD> How;
    typedef decltype(How::term(0, 0, nullptr)) Term;
    int columns = rows.values.columns;
    Term total = 0;
    for (int section = 0; section < columns; section += SECTION_COLUMNS) {
        int end = at_most(section + SECTION_COLUMNS, columns);
        Term partial[PARTIAL_SUMS] = {};
        for (int start = section; start < end; start += PARTIAL_SUMS)
#pragma unroll
            for (int i = 0; i < PARTIAL_SUMS; i++) {
                if (start + i >= end) break;
                Value q, x;
                queries.read(query, start + i, q);
                rows.read(row, start + i, x);
                partial[i] = How::combine(partial[i], How::term(q, x, folds));
            }
#pragma unroll
        for (int half = PARTIAL_SUMS / 2; half > 0; half /= 2)
#pragma unroll
            for (int i = 0; i < half; i++) partial[i] = How::combine(partial[i], partial[i + half]);
        total = How::combine(total, partial[0]);
    }
    folds[FOLD] = total;
    if constexpr (FOLD + 1 < FOLDS) fold_alone<FOLD + 1>(queries, query, rows, row, folds);
}

// `groups` has a row for each field of `QueryGroups` in protocol.py.
KERNEL nearest_in_groups(Rows queries, Rows rows, Matrix groups, Matrix distances, Matrix numbers) {
    int64 query = thread_number();
    if (query >= distances.rows) return;
    int64 start = groups.item<int64>(0, query), size = groups.item<int64>(1, query);
    int64 left_out = groups.item<int64>(2, query), first_number = groups.item<int64>(3, query);
    int64 last = distances.columns - 1;
    for (int64 slot = 0; slot <= last; slot++) {
        distances.item<double>(query, slot) = infinity();
        numbers.item<int64>(query, slot) = -1;
    }
    double bound = infinity();
    int64 filled = 0;
    for (int64 place = 0; place < size; place++) {
        Folds folds = {};
        folds[WIDTH] = rows.values.columns;
        fold_alone<0>(queries, query, rows, start + place, folds);
        double distance = distance_of(folds);
        if (place == left_out || !(distance < bound)) continue;  // Rows come in order, so a tie loses.
        int64 slot = at_most(filled++, last);
        for (; slot > 0 && distances.item<double>(query, slot - 1) > distance; slot--) {
            distances.item<double>(query, slot) = distances.item<double>(query, slot - 1);
            numbers.item<int64>(query, slot) = numbers.item<int64>(query, slot - 1);
        }
        distances.item<double>(query, slot) = distance;
        numbers.item<int64>(query, slot) = first_number + place;
        bound = distances.item<double>(query, last);
    }
}
