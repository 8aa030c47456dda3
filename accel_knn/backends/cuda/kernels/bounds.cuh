// What each screen makes of a dot product between codes. docs/gpu.md proves that none rules out a row that belongs.
//
// A query's `Limit` is made from the distance to beat. A pair's `estimate` comes from its codes, and `less_error`
// lowers that by the most that the codes can be off. The pair passes if what is left is at most the limit's threshold.
#include "candidates.cuh"
#include "codes.cuh"
#include "formula.cuh"

// The int8 screens first turn the distance to beat into a `reach`, in the frame's unit. `likely_reach` estimates the
// reach that one pair's own distance would give, plus `margin` times the most that the codes can be off.
struct Int8Bound {
    typedef Int8Summary Summary;
    static constexpr bool READS_BITS = false;

    struct alignas(16) Limit {
        float threshold, dot_factor, residual_factor, length_factor;
    };

    static INLINE Limit nothing_passes() { return {(float)not_a_number()}; }

    // For `less_error`: a row whose code may be off by as much as either of these.
    static INLINE Summary worse_of(Summary a, Summary b) {
        return {0, fmaxf(a.residual, b.residual), fmaxf(a.length, b.length)};
    }
};

// The distance between two codes, less both residuals, is at most the distance between the rows.
struct EuclideanBound : Int8Bound {
    static INLINE double reach(double distance, double scale, const QueryExtras&, int) {
        return (norm_of_distance(fmax(distance, 0.0)) * (1 + 0x1p-30) + 0x1p-520) * scale;
    }

    static INLINE Limit limit(Summary query, double reach) {
        double residual = widen(query.residual);
        double threshold = reach * (reach + 2 * residual) * (1 + ALLOWANCE) - widen(query.base) + 0x1p-100;
        return {(float)threshold, -2 * query.step, (float)(-2 * fmin(reach + residual, 0x1p70))};
    }

    static INLINE float estimate(float dot, Summary row, Limit limit) {
        return fmaf(dot * row.step, limit.dot_factor, row.base);
    }
    static INLINE float less_error(float estimate, Summary row, Limit limit) {
        return fmaf(limit.residual_factor, row.residual, estimate);
    }

    static INLINE float likely_reach(float dot, Summary query, Summary row, float margin) {
        float lengths = square(query.length) + square(row.length);
        float between_codes = fmaxf(lengths - 2 * query.step * (dot * row.step), 0);
        return sqrtf(between_codes + square(query.residual) + square(row.residual)) +
               margin * (query.residual + row.residual);
    }
};

// By Cauchy-Schwarz, each side's residual changes a product by at most itself times the other side's length.
struct ProductBound : Int8Bound {
    static INLINE double reach(double distance, double scale, const QueryExtras& extras, int query) {
        double shift = extras.shifts[query];
        return shift < infinity() ? distance * scale * scale + shift : infinity();
    }

    static INLINE Limit limit(Summary query, double reach) {
        double residual = widen(query.residual);
        double length = widen(query.length) + residual;
        double threshold =
            length < infinity() ? reach * (reach < 0 ? 1 - 0x1p-22 : 1 + 0x1p-22) + 0x1p-100 : infinity();
        return {(float)threshold, -query.step, (float)(-(1 + ALLOWANCE) * length),
                (float)(-(1 + ALLOWANCE) * residual - ALLOWANCE * length)};
    }

    static INLINE float estimate(float dot, Summary row, Limit limit) { return dot * row.step * limit.dot_factor; }

    static INLINE float less_error(float estimate, Summary row, Limit limit) {
        return fmaf(limit.length_factor, row.length, fmaf(limit.residual_factor, row.residual, estimate));
    }

    static INLINE float likely_reach(float dot, Summary query, Summary row, float margin) {
        float error = margin * (query.residual * row.length + query.length * row.residual);
        float reach = error + (float)ALLOWANCE * query.length * row.length - query.step * (dot * row.step);
        return reach == reach ? reach : (float)infinity();
    }
};

// The dot product of two rows of bits is the number of ones that they share. With each row's own count, that gives the
// exact distance, so these screens have nothing left to measure.
struct BitBound {
    typedef BitSummary Summary;
    static constexpr bool READS_BITS = true;

    template <class Score, class Limit> static INLINE Score less_error(Score estimate, Summary, Limit) {
        return estimate;
    }
    static INLINE Summary worse_of(Summary a, Summary) { return a; }

    // A column's term depends only on which of the two rows has a one there.
    template <int FOLD = 0> static INLINE void fold_counts(int both, int query_only, int row_only, Folds& folds) {
        auto term = [&](unsigned q, unsigned x) { return (int)Fold<FOLD>::term(q, x, folds); };
        folds[FOLD] = both * term(1, 1) + query_only * term(1, 0) + row_only * term(0, 1);
        if constexpr (FOLD + 1 < FOLDS) fold_counts<FOLD + 1>(both, query_only, row_only, folds);
    }

    static INLINE double distance(int dot, Summary query, Summary row) {
        Folds folds = {};
        fold_counts(dot, query.ones - dot, row.ones - dot, folds);
        return distance_of(folds);
    }
};

// The bits that differ are the ones of both rows, less twice the ones that they share.
struct HammingBound : BitBound {
    struct alignas(16) Limit {
        int threshold;
        int last_stripe_to_win_ties;  // Ties are so common here that they would fill the buffers.
    };

    static INLINE Limit nothing_passes() { return {-(1 << 30), -1}; }

    static INLINE Limit limit(Summary query, Entry bound) {
        int last_stripe = bound.row <= 0 ? -1 : at_most(bound.row / STRIPE, 1 << 30);
        return {(int)fmax(-1.0, fmin(ceil(distance_of_key(bound.key)), 0x1p30)) - query.ones - 1, last_stripe};
    }

    static INLINE int estimate(int dot, Summary row, Limit) { return row.ones - 2 * dot; }
};

// The distance depends only on the overlap, dot / (query.ones + row.ones), and falls as that grows.
struct OverlapBound : BitBound {
    struct alignas(16) Limit {
        float threshold, overlap;
    };

    static INLINE Limit nothing_passes() { return {(float)not_a_number()}; }

    // Finds the greatest overlap that is too small, by bisection on the metric's own formula for two very long rows.
    static INLINE Limit limit(Summary query, Entry bound) {
        constexpr int ONES = 1 << 29;
        int too_few = 0;
        for (int more = ONES / 2; more > 0; more /= 2)
            if (key_of(distance(too_few + more, {ONES}, {ONES})) > bound.key) too_few += more;
        float overlap = too_few * (0.5 / ONES * (1 - 0x1p-20));  // lowered to allow for rounding
        return {-overlap * query.ones, overlap};
    }

    static INLINE float estimate(int dot, Summary row, Limit limit) {
        return fmaf(limit.overlap, row.ones, -(float)dot);
    }
};

typedef BOUND Bound;
typedef Bound::Limit Limit;
typedef Codes<Bound::Summary> ScreenCodes;

template <class AnyLimit> INLINE auto threshold_in(int, AnyLimit limit) { return limit.threshold; }
INLINE int threshold_in(int stripe, HammingBound::Limit limit) {
    return limit.threshold + (stripe <= limit.last_stripe_to_win_ties);
}

template <class Dot> INLINE auto score_of(Dot dot, Bound::Summary row, Limit limit) {
    return Bound::less_error(Bound::estimate(dot, row, limit), row, limit);
}

// What a screen knows of each query between its rounds.
struct alignas(16) Progress {
    Limit limit;
    double guess;  // the lowest reach that was guessed, and so must be confirmed at the end; infinite if none was
    int64 keyed;   // Later entries of the buffer have only a dot product for a key.
};

// What the kernels of one screen share.
struct Screen {
    ScreenCodes queries, rows;
    Progress* progress;
};
