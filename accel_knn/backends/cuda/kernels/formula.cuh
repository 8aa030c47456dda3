// A metric's formula. formula.py translates its declaration into the header that is included last, which defines:
//
//     Value                           what a column holds: double, or a word of bits
//     FOLDS                           how many sums or maxima over the columns the formula takes, one after another
//     Fold<i>::term(q, x, folds)      one column's part in fold i, which may use the results of earlier folds
//     Fold<i>::combine(a, b)          from Sum or Largest
//     total_of(folds), distance_of_total(total), norm_of_distance(distance)     as in `Metric`
//     UNIT_LENGTH                     as in `Metric`
//     TAKES_ROOT                      whether the distance is the root of the total
//     RESIDENT_BLOCKS                 how many blocks of the exact kernel have registers on one multiprocessor
//
// Compiled with --fmad=false, it gives the reference's bits.
#include "arrays.cuh"

template <int> struct Fold;

template <class Real> INLINE Real square(Real a) { return a * a; }

// These pass a NaN on, as NumPy's do.
template <class Real> INLINE Real maximum(Real a, Real b) { return a > b || a != a ? a : b; }
template <class Real> INLINE Real minimum(Real a, Real b) { return a < b || a != a ? a : b; }

#include "metric"

typedef double Folds[FOLDS + 1];  // each fold's result, and then at WIDTH the number of columns

INLINE double distance_of(const Folds& folds) { return distance_of_total(total_of(folds)); }
