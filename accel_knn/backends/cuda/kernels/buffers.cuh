// Selects from one query's buffer. Every thread of a block calls these together, and all get the same result.
#include "candidates.cuh"

// Drops the entries from slot `first` on for which keep(entry) is false, and returns how many are left in all.
// `keep` may change the entry.
template <class Keep> INLINE int keep_if(Buffer buffer, int first, int count, Keep keep) {
    __shared__ unsigned kept;
    __syncthreads();
    if (threadIdx.x == 0) kept = first;
    for (int start = first; start < count; start += THREADS) {
        int slot = start + threadIdx.x;
        Entry entry = slot < count ? buffer.at(slot) : Entry{};
        bool stays = slot < count && keep(entry);
        __syncthreads();  // Entries move only to slots that have been read.
        if (stays) buffer.put(atomicAdd(&kept, 1u), entry);
    }
    __syncthreads();
    return kept;
}

// An entry orders as a number of twelve bytes: eight of its key, and then four of its row.
INLINE int byte_of(Entry entry, int place) {
    return (place < 8 ? entry.key >> (56 - 8 * place) : entry.row >> (88 - 8 * place)) & 255;
}

// The first bytes of the entry that is sought.
struct Prefix {
    Entry bytes, mask;

    INLINE bool starts(Entry entry) const {
        return (entry.key & mask.key) == bytes.key && (entry.row & mask.row) == bytes.row;
    }

    INLINE void extend(int place, int byte) {
        if (place < 8) {
            bytes.key |= (uint64)byte << (56 - 8 * place);
            mask.key |= 255ull << (56 - 8 * place);
        } else {
            bytes.row |= (int64)byte << (88 - 8 * place);
            mask.row |= 255ll << (88 - 8 * place);
        }
    }
};

// A radix selection: each pass counts the values of the next byte, until only one entry has the prefix.
// No two entries are equal, so that happens by the last byte. k counts from 1.
template <class Entries> INLINE Entry kth_smallest(Entries buffer, int count, int k) {
    constexpr int GROUP = 16;
    static_assert(THREADS == 256 && GROUP * GROUP == THREADS, "each thread looks after one value of a byte");
    __shared__ unsigned tallies[THREADS], group_tallies[GROUP];
    __shared__ int next_byte, entries_before, entries_left;
    __shared__ Entry found;
    int me = threadIdx.x;
    Prefix prefix = {};
    for (int place = 0, left = count; left > 1 && place < 12; place++) {
        tallies[me] = 0;
        __syncthreads();
        for (int slot = me; slot < count; slot += THREADS) {
            Entry entry = buffer.at(slot);
            if (prefix.starts(entry)) atomicAdd(&tallies[byte_of(entry, place)], 1u);
        }
        __syncthreads();
        if (me < GROUP) {
            unsigned sum = 0;
            for (int i = 0; i < GROUP; i++) sum += tallies[me * GROUP + i];
            group_tallies[me] = sum;
        }
        __syncthreads();
        if (int mine = tallies[me]) {
            int before = 0;
            for (int group = 0; group < me / GROUP; group++) before += group_tallies[group];
            for (int value = me / GROUP * GROUP; value < me; value++) before += tallies[value];
            if (before < k && k <= before + mine) {
                next_byte = me;
                entries_before = before;
                entries_left = mine;
            }
        }
        __syncthreads();
        prefix.extend(place, next_byte);
        k -= entries_before;
        left = entries_left;
    }
    for (int slot = me; slot < count; slot += THREADS)
        if (prefix.starts(buffer.at(slot))) found = buffer.at(slot);
    __syncthreads();
    return found;
}

// Leaves the k smallest of at least k entries, and returns the largest of those.
INLINE Entry keep_smallest(Buffer buffer, int count, int k) {
    Entry last = kth_smallest(buffer, count, k);
    keep_if(buffer, 0, count, [&](Entry entry) { return !(last < entry); });
    return last;
}

// A bitonic sort, in the form whose every exchange moves the smaller entry forwards. So the count may be any number:
// the slots beyond it act as entries that are larger than all.
INLINE void sort(Buffer buffer, int count) {
    for (int64 half = 1; half < count; half *= 2)
        for (int gap = half; gap > 0; gap /= 2) {
            for (int64 pair = threadIdx.x;; pair += THREADS) {
                int64 low = 2 * pair - (pair & (gap - 1));
                int64 high = gap == half ? low ^ (2 * half - 1) : low + gap;
                if (low >= count) break;
                if (high >= count) continue;
                Entry first = buffer.at(low), second = buffer.at(high);
                if (second < first) {
                    buffer.put(low, second);
                    buffer.put(high, first);
                }
            }
            __syncthreads();
        }
}
