// What orders candidates, which of them a query may return, and where they are kept.
#include "threads.cuh"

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
    INLINE Buffer from(int64 slot) const { return {keys + slot, rows + slot}; }

    INLINE void put(int slot, Entry entry) const {
        keys[slot] = entry.key;
        rows[slot] = entry.row;
    }
};

// The queries that a launch serves: those listed, or with no list the first `length`.
struct Chosen {
    const int* numbers;
    int64 length;

    INLINE int at(int64 i) const { return numbers ? numbers[i] : i; }
};
