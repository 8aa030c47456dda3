// What every scan shares: which rows it visits, what a pair must beat, and the buffers that hold the candidates.
#include "threads.cuh"

constexpr int STRIPE = 128;  // consecutive rows

// One round of a scan. The scan visits all `total` stripes in a scattered order, stepping `step` stripes at a time.
struct Stripes {
    int64 first, length, step, total;

    INLINE int number(int64 turn) const { return (first + turn) * step % total; }
    INLINE int after(int stripe) const { return stripe + step - (stripe + step >= total ? total : 0); }
};

// Keys are unsigned integers that order as the distances do, negative ones included.
constexpr uint64 SIGN = 1ull << 63;
INLINE uint64 key_of_bits(uint64 bits) { return bits & SIGN ? ~bits : bits | SIGN; }
INLINE uint64 bits_of_key(uint64 key) { return key & SIGN ? key ^ SIGN : ~key; }
INLINE uint64 key_of(double distance) { return key_of_bits(__double_as_longlong(distance)); }
INLINE double distance_of_key(uint64 key) { return __longlong_as_double(bits_of_key(key)); }

// Rows are numbered from the first of this scan, so the rows of other blocks, and empty places, may be negative.
struct Entry {
    uint64 key;
    int64 row;

    INLINE bool operator<(const Entry& other) const { return key < other.key || (key == other.key && row < other.row); }
};

// Each query's k nearest rows so far, in order. These arrays are the search's result.
struct Best {
    uint64* distances;
    int64* rows;
    int64 k, first_row;

    INLINE Entry at(int64 query, int64 place) const {
        return {key_of_bits(distances[query * k + place]), rows[query * k + place] - first_row};
    }

    INLINE Entry last(int64 query) const { return at(query, k - 1); }

    INLINE void put(int64 query, int64 place, Entry entry) const {
        distances[query * k + place] = bits_of_key(entry.key);
        rows[query * k + place] = entry.row + first_row;
    }
};

// Which rows a query may return, as in protocol.py. The arrays are null where the search has none.
struct Scope {
    int64 first_row, own_row;
    const bool* mask;
    const int64 *excluded_offsets, *excluded_rows;

    INLINE bool in_mask(int row) const { return !mask || mask[row]; }

    INLINE bool excludes(int query, int row) const {
        int64 number = first_row + row;
        if (number == own_row + query) return true;
        if (!excluded_offsets) return false;
        int64 low = excluded_offsets[query];
        int64 high = excluded_offsets[query + 1];
        while (low < high) {
            int64 middle = (low + high) / 2;
            if (excluded_rows[middle] == number) return true;
            if (excluded_rows[middle] < number) low = middle + 1;
            else high = middle;
        }
        return false;
    }
};

// One query's candidates, in no order.
struct Buffer {
    uint64* keys;
    int* rows;

    INLINE Entry at(int slot) const { return {keys[slot], rows[slot]}; }

    INLINE void put(int slot, Entry entry) const {
        keys[slot] = entry.key;
        rows[slot] = entry.row;
    }
};

// The host reads these after a scan.
struct Counts {
    unsigned held;     // Above the capacity, it means that the query failed, and must be searched again.
    unsigned measured;  // survivors of a screen that got an exact distance
};

struct Collector {
    Scope scope;
    Best best;
    Entry* bounds;  // what each query's next candidates must beat
    Counts* counts;
    uint64* keys;
    int* rows;
    int64 capacity;

    INLINE Buffer buffer(int query) const { return {keys + query * capacity, rows + query * capacity}; }
    INLINE bool has_failed(int query) const { return counts[query].held > capacity; }

    INLINE void start(int query) const {
        bounds[query] = best.last(query);
        counts[query] = {};
    }

    INLINE void append(int query, int row, uint64 key) const {
        unsigned slot = atomicAdd(&counts[query].held, 1u);
        if (slot < capacity) buffer(query).put(slot, {key, row});
    }

    // For a pair whose exact key is known.
    INLINE void offer(int query, int row, uint64 key) const {
        if (Entry{key, row} < bounds[query] && scope.in_mask(row) && !scope.excludes(query, row))
            append(query, row, key);
    }
};

// The queries that a launch serves: those listed, or with no list the first `length`.
struct Chosen {
    const int* numbers;
    int64 length;

    INLINE int at(int64 i) const { return numbers ? numbers[i] : i; }
};
