// What the kernels of one scan share. Each of them takes a `Batch`, which scan.py makes.
//
// A scan may serve only some of the queries. `query` then numbers all of them, and `i` those that it serves.
#include "candidates.cuh"
#include "codes.cuh"

struct alignas(16) QueryState {
    Entry bound;    // what a candidate must beat: the k-th neighbour so far, a radius, or a guess
    Summary code;
    double shift;   // for inner products: at least the product with the frame's centre, in the frame's unit
    float reach;    // the bound, as the screen takes it
    unsigned held;  // candidates; more than there is room for means that the query has failed
};

// The upper half of a distance's key, which is precise enough for a guess.
INLINE unsigned short_key_of(double distance) { return key_of(distance) >> 32; }

// A guess is the rank-th smallest of a query's minima, each the least estimate among some rows of the sample.
struct Guessing {
    Sample sample;
    unsigned* minima;
    int64 rows_per_minimum, rank;
    double margin;  // see `likely` in bounds.cuh

    INLINE int count() const { return sample.size / rows_per_minimum; }
};

struct alignas(16) FourDots {
    int dots[4];
};

// Each warp of a screen has a log of its own, so that it waits for nothing. An entry is eight dot products of one
// query, of which at least one may pass.
struct Logs {
    FourDots* dots;
    unsigned *places, *lengths;
    int64 room;  // entries in each log
};

// For the screens that estimate or count with the tensor cores.
struct Screen {
    SortedCodes rows;
    Codes queries;
    int64 width;       // bytes of a code that are in use
    double* values;    // the queries as the formula reads them, each padded to a multiple of 4
    unsigned* in_mask;  // a bit for each position, in the order of `position_of`; null with no mask
    Logs logs;
};

// Both main loops leave a thread with 32 rows of a tile for each of its two queries. This is the position of its j-th.
INLINE int position_of(int tile, int lane, int j) { return tile * TILE_ROWS + j / 2 * 8 + lane % 4 * 2 + j % 2; }
constexpr int WARP_QUERIES = 16;

// The host reads these after a scan.
struct Totals {
    uint64 failed, logged, held, measured, pairs;
};

struct Pair {
    double distance;
    int query, row;
};

struct Batch {
    Rows queries, rows;
    Chosen chosen;
    Scope scope;
    Best best;
    QueryState* states;
    uint64* keys;
    int* candidate_rows;
    int64 capacity;  // each query's slots
    int64 front;     // further slots before those, where `finish` sets the likeliest candidates aside
    Totals* totals;
    int* failed;  // the queries to scan again, whose results are untouched
    Pair* pairs;  // what a radius search has found; null otherwise
    Guessing guessing;
    Screen screen;

    INLINE Buffer candidates(int i) const {
        return Buffer{keys, candidate_rows}.from(i * (front + capacity) + front);
    }

    INLINE unsigned& minimum(int i, int number) const {
        return guessing.minima[(number / 4 * chosen.length + i) * 4 + number % 4];
    }

    INLINE bool allows(int i, int row) const { return scope.in_mask(row) && !scope.excludes(chosen.at(i), row); }

    INLINE void append(int i, Entry entry) const {
        if (!allows(i, entry.row)) return;
        unsigned slot = atomicAdd(&states[i].held, 1u);
        if (slot < capacity) candidates(i).put(slot, entry);
    }

    INLINE void offer(int i, int row, double distance) const {
        if (Entry entry = {key_of(distance), row}; entry < states[i].bound) append(i, entry);
    }

    // The key has `likely` in its upper half, so that it orders by that, and `at_least` below.
    INLINE void offer_estimate(int i, int row, float likely, float at_least) const {
        append(i, {(uint64)short_key_of(widen(likely)) << 32 | __float_as_uint(at_least), row});
    }
};

INLINE float at_least_in(Entry estimate) { return __uint_as_float(estimate.key); }
