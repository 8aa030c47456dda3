// Collects candidates whose exact keys are known.
#include "buffers.cuh"

KERNEL start_scan(Chosen chosen, Collector collector) {
    if (thread_number() < chosen.length) collector.start(chosen.at(thread_number()));
}

// Between two rounds: keeps a query's k best candidates, and makes the last of them its bound. A block for each query.
KERNEL tighten(Chosen chosen, Collector collector) {
    int query = chosen.at(blockIdx.x);
    int count = collector.counts[query].held;
    if (collector.has_failed(query) || count < collector.best.k) return;
    Entry last = keep_smallest(collector.buffer(query), count, collector.best.k);
    if (threadIdx.x == 0) {
        collector.bounds[query] = last;
        collector.counts[query].held = collector.best.k;
    }
}

// What stands at `place` once the sorted buffer is merged into the query's best. It reads no later place of the best.
INLINE Entry merged_at(int64 place, Buffer buffer, int count, const Best& best, int query) {
    int64 taken = 0;  // of the buffer's entries, to fill the places before this one
    for (int64 most = at_most(place, count); taken < most;) {
        int64 middle = (taken + most) / 2;
        if (buffer.at(middle) < best.at(query, place - 1 - middle)) taken = middle + 1;
        else most = middle;
    }
    Entry old = best.at(query, place - taken);
    return taken < count && buffer.at(taken) < old ? buffer.at(taken) : old;
}

// After the last round: sorts a query's k best candidates into its result. A block for each query.
KERNEL merge(Chosen chosen, Collector collector) {
    const Best& best = collector.best;
    int query = chosen.at(blockIdx.x);
    int count = collector.counts[query].held;
    if (collector.has_failed(query) || count == 0) return;
    Buffer buffer = collector.buffer(query);
    if (count > best.k) {
        keep_smallest(buffer, count, best.k);
        count = best.k;
    }
    sort(buffer, count);
    // Going from the last place to the first, nothing is overwritten that is still to be read.
    for (int64 end = best.k; end > 0; end -= THREADS) {
        int64 place = end - 1 - threadIdx.x;
        Entry entry = place >= 0 ? merged_at(place, buffer, count, best, query) : Entry{};
        __syncthreads();
        if (place >= 0) best.put(query, place, entry);
    }
}

struct Pair {
    double distance;
    int query, row;
};

// For a radius search, lays the buffers end to end: chosen query i's starts at offsets[i]. `pairs` gets the `length`
// pairs from number `first` on. A block for each query.
KERNEL list_pairs(Chosen chosen, Collector collector, const int64* offsets, int64 first, int64 length, Pair* pairs) {
    int query = chosen.at(blockIdx.x);
    int64 start = offsets[blockIdx.x];
    int64 end = at_most(offsets[blockIdx.x + 1], first + length);
    for (int64 i = (start > first ? start : first) + threadIdx.x; i < end; i += THREADS) {
        Entry entry = collector.buffer(query).at(i - start);
        pairs[i - first] = {distance_of_key(entry.key), query, (int)entry.row};
    }
}
