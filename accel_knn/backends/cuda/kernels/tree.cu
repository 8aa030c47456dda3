// A k-d tree for rows of few columns, compiled for a formula. A warp walks it for one query, so each node has 32
// children, one for each lane. Node n of level l holds the positions from n 32^l on, and level 0 is the rows.
#include "batch.cuh"
#include "formula.cuh"
#include "warp_list.cuh"

constexpr int LEVELS = 6;  // enough for 2³⁰ rows
constexpr int MOST_COLUMNS = PARTIAL_SUMS;
constexpr int MOST_NEIGHBOURS = 256;

struct Tree {
    int* order;        // the row at each position
    double* corners;   // of the nodes' boxes: [column][low, high][node], with the levels one after another
    int* lowest_rows;  // of each node, which decide its ties
    int64 rows, nodes;
    double trust;  // the share of a box's distance that its rows are sure to have

    INLINE int count(int level) const { return ((rows - 1) >> 5 * level) + 1; }

    INLINE double& corner(int node, int column, int is_high) const {
        return corners[(2 * column + is_high) * nodes + node];
    }

    INLINE int first(int level) const {
        int before = 0;
        for (int lower = 1; lower < level; lower++) before += count(lower);
        return before;
    }
};

template <class T> INLINE T least_in_warp(T value) {
    for (int flip = 16; flip > 0; flip /= 2) value = min(value, __shfl_xor_sync(ALL_LANES, value, flip));
    return value;
}

// One step of building. Sorting by the new keys orders each run of 2^run_bits positions along its widest column. A key
// has the run, as much of that column's value as there is room for, and the row. A thread for each position.
KERNEL make_split_keys(Rows rows, const uint64* sorted_keys, int64 row_bits, int64 run_bits, uint64* keys) {
    int64 count = rows.values.rows, position = at_most(thread_number(), count - 1);
    auto row_at = [&](int64 at) { return sorted_keys ? at_most(sorted_keys[at] % (1ull << row_bits), count - 1) : at; };
    int64 run = position >> run_bits, first = run << run_bits, row = row_at(position);
    int64 sampled = row_at(first + lane() * at_most(count - first, 1ll << run_bits) / 32);
    double widest = -1, value = 0;
    for (int column = 0; column < rows.values.columns; column++) {
        double sampled_value = rows.value(sampled, column);
        double width = -least_in_warp(-sampled_value) - least_in_warp(sampled_value);
        double from_middle = rows.value(row, column) - __shfl_sync(ALL_LANES, sampled_value, 16);
        if (width > widest) widest = width, value = from_middle;
    }
    int value_bits = 64 - (row_bits - run_bits) - row_bits;
    if (thread_number() < count)
        keys[position] = (run << value_bits | key_of(value) >> (64 - value_bits)) << row_bits | row;
}

// A warp for each node of the level, from the lowest level up.
KERNEL make_boxes(Rows rows, const uint64* sorted_keys, int64 row_bits, Tree tree, int64 level) {
    int node = thread_number() / 32;
    if (node >= tree.count(level)) return;
    int child = min(32 * node + lane(), tree.count(level - 1) - 1), row;
    if (level == 1) row = tree.order[child] = at_most(sorted_keys[child] % (1ull << row_bits), tree.rows - 1);
    else row = tree.lowest_rows[child += tree.first(level - 1)];
    node += tree.first(level);
    for (int column = 0; column < rows.values.columns; column++) {
        double low = least_in_warp(level == 1 ? rows.value(row, column) : tree.corner(child, column, 0));
        double high = -least_in_warp(level == 1 ? -rows.value(row, column) : -tree.corner(child, column, 1));
        if (lane() < 2) tree.corner(node, column, lane()) = lane() ? high : low;
    }
    row = least_in_warp(row);
    if (lane() == 0) tree.lowest_rows[node] = row;
}

struct Point {
    double values[MOST_COLUMNS];

    template <class ValueAt> INLINE Point(int columns, ValueAt value_at) {
#pragma unroll
        for (int column = 0; column < MOST_COLUMNS; column++) values[column] = column < columns ? value_at(column) : 0;
    }
};

// With so few columns, each of the reference's partial sums has one term at most.
template <int FOLD = 0> INLINE void fold_points(const Point& q, const Point& x, int columns, Folds& folds) {
    typedef Fold<FOLD> How;
    decltype(How::term(0, 0, nullptr)) partial[PARTIAL_SUMS] = {}, zero = 0;
#pragma unroll
    for (int i = 0; i < PARTIAL_SUMS; i++)
        if (i < columns) partial[i] = How::combine(zero, How::term(q.values[i], x.values[i], folds));
    folds[FOLD] = combine_partial_sums<How>(partial);
    if constexpr (FOLD + 1 < FOLDS) fold_points<FOLD + 1>(q, x, columns, folds);
}

// `Collector` has last(), which a row must beat, and offer(brings, entry), for each lane's row.
template <class Collector> struct Walk {
    const Batch& batch;
    const Tree& tree;
    int i, columns;
    Point query;
    Collector collector;
    int measured;

    template <class ValueAt> INLINE double distance_to(ValueAt value_at) const {
        Folds folds = {};
        folds[WIDTH] = columns;
        fold_points(query, Point(columns, value_at), columns, folds);
        return distance_of(folds);
    }

    // Visits each child at most once, the nearest first, for as long as its box could hold a row that enters.
    template <int LEVEL> INLINE void visit(int node) {
        int children = tree.count(LEVEL - 1), child = min(32 * node + lane(), children - 1);
        bool waits = 32 * node + lane() < children;
        if constexpr (LEVEL == 1) {
            int row = tree.order[child];
            Entry entry = {key_of(distance_to([&](int column) { return batch.rows.value(row, column); })), row};
            collector.offer(waits && entry < collector.last() && batch.allows(i, row), entry);
            measured += min(32, children - 32 * node);
        } else {
            child += tree.first(LEVEL - 1);
            double distance = distance_to([&](int column) {
                return fmax(tree.corner(child, column, 0), fmin(query.values[column], tree.corner(child, column, 1)));
            });
            Entry box = {key_of(distance * tree.trust), tree.lowest_rows[child]};
            while (__any_sync(ALL_LANES, waits = waits && box < collector.last())) {
                int nearest = least_in_warp(waits ? short_key_of(distance) / 64 * 32 + lane() : ~0u) % 32;
                waits &= lane() != nearest;
                visit<LEVEL - 1>(32 * node + nearest);
            }
        }
    }
};

template <class Collector> INLINE void walk(const Batch& batch, const Tree& tree, int i, Collector collector) {
    int columns = batch.rows.values.columns, query = batch.chosen.at(i);
    Point point(columns, [&](int column) { return batch.queries.value(query, column); });
    Walk<Collector> walk = {batch, tree, i, columns, point, collector};
    walk.template visit<LEVELS>(0);
    if (lane() == 0) atomicAdd(&batch.totals->measured, (uint64)walk.measured);
}

KERNEL_WITH_BLOCKS(2) walk_to_nearest(Batch batch, Tree tree) {
    __shared__ Entry lists[WARPS][MOST_NEIGHBOURS];
    int i = thread_number() / 32;
    if (i >= batch.chosen.length || batch.best.k > MOST_NEIGHBOURS) return;
    WarpList list(lists[threadIdx.x / 32], batch.best, batch.chosen.at(i));
    walk(batch, tree, i, list);
    list.store(batch.best, batch.chosen.at(i));
}

// Leaves the rows within each query's bound as its candidates.
KERNEL_WITH_BLOCKS(2) walk_within(Batch batch, Tree tree) {
    struct Within {
        const Batch& batch;
        int i;
        Entry bound;

        INLINE Entry last() const { return bound; }
        INLINE void offer(bool brings, Entry entry) const { if (brings) batch.append(i, entry); }
    };
    if (int i = thread_number() / 32; i < batch.chosen.length)
        walk(batch, tree, i, Within{batch, i, batch.states[i].bound});
}
