// The table of metrics. With --fmad=false each gives the reference's bits, in the tiles and the refinement alike.
#include "matrix.cuh"

constexpr int PARTIAL_SUMS = 8;
constexpr int SECTION_COLUMNS = 4096;
static_assert(PARTIAL_SUMS == TEAM, "each member of a team holds one partial sum");

// What only Minkowski distance needs: its p, and the largest difference within the pair.
struct Power {
    double p, largest;
};

struct Norm : Sum {
    typedef double Value;
    static constexpr bool NEEDS_LARGEST = false;
    static constexpr int RESIDENT_BLOCKS = 2;
    static INLINE double load(const Rows& rows, int64 row, int64 column) { return rows.value(row, column); }
    static INLINE double distance(double total, Power) { return total; }
};

struct Euclidean : Norm {
    static INLINE double term(double q, double x, Power) { return (q - x) * (q - x); }
    static INLINE double distance(double total, Power) { return sqrt(total); }
    static INLINE double length_of_difference(double distance) { return distance; }
};

struct Cosine : Euclidean {
    static INLINE double distance(double total, Power) { return total / 2; }
    static INLINE double length_of_difference(double distance) { return sqrt(2 * distance); }
};

struct Manhattan : Norm {
    static INLINE double term(double q, double x, Power) { return fabs(q - x); }
};

struct Chebyshev : Manhattan {
    static constexpr int RESIDENT_BLOCKS = 1;  // two would spill
    static INLINE double combine(double a, double b) { return Largest::combine(a, b); }
};

struct Minkowski : Norm {
    static constexpr bool NEEDS_LARGEST = true;
    static constexpr int RESIDENT_BLOCKS = 1;
    static INLINE double term(double q, double x, Power power) {
        return q == x ? 0 : pow(fabs(q - x) / power.largest, power.p);
    }
    static INLINE double distance(double total, Power power) { return power.largest * pow(total, 1 / power.p); }
};

struct Hamming : Sum {
    typedef unsigned Value;
    static constexpr bool NEEDS_LARGEST = false;
    static constexpr int RESIDENT_BLOCKS = 2;
    static INLINE unsigned load(const Rows& rows, int64 row, int64 column) {
        return rows.values.item<unsigned>(row, column);
    }
    static INLINE unsigned term(unsigned q, unsigned x, Power) { return __popc(q ^ x); }
    static INLINE double distance(unsigned total, Power) { return total; }
};

// The sum of term(column) in the reference's order, by one team.
template <class Value, class Term> INLINE Value ordered_sum(int columns, Term term) {
    Value total = 0;
    for (int section = 0; section < columns; section += SECTION_COLUMNS) {
        int end = at_most(section + SECTION_COLUMNS, columns);
        Value partial = 0;
        for (int column = section + team_member(); column < end; column += TEAM) partial += term(column);
        total += across_team<Sum>(partial);
    }
    return total;
}
