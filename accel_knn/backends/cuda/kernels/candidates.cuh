// What every scan shares: which rows it visits, what a pair must beat, and where the survivors go.
#include "threads.cuh"

constexpr int STRIPE = 128;  // rows

// A run of a scattered order of all the stripes, so that any start of it samples the rows evenly.
struct Stripes {
    int64 first, length, step, total;

    INLINE int number(int64 i) const { return (first + i) * step % total; }
};

// Distances are never negative, so their bits order as they do. Row -1, which marks an empty place, comes last.
struct Entry {
    uint64 key, row;

    INLINE bool operator<(const Entry& other) const { return key < other.key || (key == other.key && row < other.row); }
};

INLINE uint64 key_of(double distance) { return __double_as_longlong(distance); }

// Each query's k entries, in order.
struct Best {
    uint64 *keys, *rows;
    int64 k;

    INLINE Entry at(int64 query, int64 place) const { return {keys[query * k + place], rows[query * k + place]}; }
    INLINE Entry to_beat(int64 query) const { return at(query, k - 1); }

    INLINE void put(int64 query, int64 place, Entry entry) const {
        if (place >= k) return;
        keys[query * k + place] = entry.key;
        rows[query * k + place] = entry.row;
    }
};

// Query i leaves out the row numbered own_row + i, and all leave out the rows that a mask, if any, marks false.
struct Scope {
    int64 first_row, own_row;
    const bool* mask;

    INLINE bool allows(int query, int row) const { return first_row + row != own_row + query && (!mask || mask[row]); }
};

// A capped buffer for each query. A count above the capacity tells the host to do that query again.
struct Candidates {
    unsigned* counts;
    uint64* keys;
    int* rows;
    int64 queries, capacity;

    INLINE int64 place(int query, int64 slot) const { return slot * queries + query; }
    INLINE int usable(int query) const { return counts[query] <= capacity ? counts[query] : 0; }

    INLINE void append(int query, int row, uint64 key) const {
        unsigned slot = atomicAdd(counts + query, 1u);
        if (slot >= capacity) return;
        keys[place(query, slot)] = key;
        rows[place(query, slot)] = row;
    }
};

struct Collector {
    Scope scope;
    Best best;
    Candidates found;

    INLINE void offer(int query, int row, uint64 key) const {
        Entry entry = {key, (uint64)(scope.first_row + row)};
        if (entry < best.to_beat(query) && scope.allows(query, row)) found.append(query, row, key);
    }
};

// The queries that a launch serves.
struct Chosen {
    const int* numbers;
    int64 length;
};
