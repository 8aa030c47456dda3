// Turns a metric's distances into the reaches of bounds.cuh, and back. Compiled for a formula and for BOUND.
//
//     reach_of(bound, distance, scale, shift)       every pair at that distance or nearer is within this reach
//     distance_at(bound, reach, scale, shift)       about the reverse, which only has to make a good guess
//
// `scale` is the frame's, and `shift` the query's.
#include "batch.cuh"
#include "bounds.cuh"
#include "formula.cuh"

INLINE float reach_of(EuclideanBound, double distance, double scale, double) {
    return (norm_of_distance(fmax(distance, 0.0)) * (1 + 0x1p-30) + 0x1p-520) * scale * (1 + ALLOWANCE) + 0x1p-100;
}

INLINE double distance_at(EuclideanBound, double reach, double scale, double) {
    return distance_of_total(square(reach / scale));
}

INLINE float reach_of(ProductBound, double distance, double scale, double shift) {
    double reach = shift < infinity() ? fmax(distance * scale * scale + shift, -0x1p120) : infinity();
    return reach + ALLOWANCE * fabs(reach) + 0x1p-100;
}

INLINE double distance_at(ProductBound, double reach, double scale, double shift) {
    return (reach - shift) / scale / scale + 0x1p-32 * fabs(shift / scale / scale);
}

// A column's term depends only on which of the two rows has a one there.
template <int FOLD = 0> INLINE void fold_counts(int both, int query_only, int row_only, Folds& folds) {
    auto term = [&](unsigned q, unsigned x) { return (int)Fold<FOLD>::term(q, x, folds); };
    folds[FOLD] = both * term(1, 1) + query_only * term(1, 0) + row_only * term(0, 1);
    if constexpr (FOLD + 1 < FOLDS) fold_counts<FOLD + 1>(both, query_only, row_only, folds);
}

INLINE double distance_of_counts(int shared, int query_ones, int row_ones) {
    Folds folds = {};
    fold_counts(shared, query_ones - shared, row_ones - shared, folds);
    return distance_of(folds);
}

INLINE float reach_of(HammingBound, double distance, double, double) {
    return fmax(-1.0, fmin(floor(distance), 0x1p22));
}

INLINE double distance_at(HammingBound, double reach, double, double) { return reach; }

constexpr int MANY_ONES = 1 << 29;  // in each of two rows, whose overlap can then be nearly any fraction

// Finds the greatest overlap that is too small, by bisection on the metric's own formula.
INLINE float reach_of(OverlapBound, double distance, double, double) {
    int too_few = 0;
    for (int more = MANY_ONES / 2; more > 0; more /= 2)
        if (distance_of_counts(too_few + more, MANY_ONES, MANY_ONES) > distance) too_few += more;
    return too_few * (-0.5 / MANY_ONES * (1 - ALLOWANCE));
}

INLINE double distance_at(OverlapBound, double reach, double, double) {
    return distance_of_counts(fmax(0.0, fmin(-2 * reach, 1.0)) * MANY_ONES, MANY_ONES, MANY_ONES);
}

INLINE float reach_of(NoBound, double, double, double) { return 0; }
INLINE double distance_at(NoBound, double reach, double, double) { return reach; }

typedef BOUND Bound;
template <class Other> constexpr bool BOUND_IS = false;
template <> constexpr bool BOUND_IS<Bound> = true;

// Whether candidates come with estimates, and have yet to be measured. Otherwise they come with their exact keys.
constexpr bool ESTIMATES = BOUND_IS<EuclideanBound> || BOUND_IS<ProductBound>;

INLINE float reach_of(Entry bound, const Batch& batch, double shift) {
    return reach_of(Bound{}, distance_of_key(bound.key), batch.screen.rows.frame.scale, shift);
}
