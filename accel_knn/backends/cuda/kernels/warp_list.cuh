// One query's k nearest rows, in order, in shared memory. A whole warp calls each method.
#include "candidates.cuh"

INLINE Entry entry_of_lane(Entry own, int source) {
    return {__shfl_sync(ALL_LANES, own.key, source), __shfl_sync(ALL_LANES, own.row, source)};
}

struct WarpList {
    Entry* entries;
    int k;

    INLINE WarpList(Entry* entries, const Best& best, int query) : entries(entries), k(best.k) {
        for (int place = lane(); place < k; place += 32) entries[place] = best.at(query, place);
        __syncwarp();
    }

    INLINE Entry last() const { return entries[k - 1]; }

    // Each lane may bring an entry.
    INLINE void offer(bool brings, Entry own) const {
        unsigned waiting = ALL_LANES;
        while ((waiting &= __ballot_sync(ALL_LANES, brings && own < last()))) {
            insert(entry_of_lane(own, __ffs(waiting) - 1));
            waiting &= waiting - 1;
        }
    }

    // The later entries move back by one place, 32 at a time, the last ones first.
    INLINE void insert(Entry entry) const {
        for (int end = k; end > 0; end -= 32) {
            int place = end - 1 - lane();
            bool changes = place >= 0 && entry < entries[place];
            Entry fresh = changes && place > 0 && entry < entries[place - 1] ? entries[place - 1] : entry;
            __syncwarp();
            if (changes) entries[place] = fresh;
        }
        __syncwarp();
    }

    INLINE void store(const Best& best, int query) const {
        for (int place = lane(); place < k; place += 32) best.put(query, place, entries[place]);
    }
};
