// What happens to the survivors of a screen on bits. Compiled as screen.cu is.
#include "bounds.cuh"
#include "buffers.cuh"

KERNEL start_screen(Screen screen, Chosen chosen, Collector collector) {
    if (thread_number() >= chosen.length) return;
    int query = chosen.at(thread_number());
    collector.start(query);
    screen.progress[query] = {Bound::limit(screen.queries.summaries[query], collector.bounds[query])};
}

// After each round: gives the new survivors their exact distances. With `tightens`, it then keeps the k best, and makes
// the last of them the query's bound. A block for each query.
KERNEL settle_bits(Screen screen, int64 tightens, Chosen chosen, Collector collector) {
    int query = chosen.at(blockIdx.x);
    if (collector.has_failed(query)) return;
    Buffer buffer = collector.buffer(query);
    Bound::Summary summary = screen.queries.summaries[query];
    Entry bound = collector.bounds[query];
    int keyed = screen.progress[query].keyed;
    int passed = collector.counts[query].held;

    int count = keep_if(buffer, keyed, passed, [&](Entry& entry) {
        entry.key = key_of(Bound::distance((int)entry.key, summary, screen.rows.summaries[entry.row]));
        return entry < bound && !collector.scope.excludes(query, entry.row);
    });
    if (tightens && count >= collector.best.k) {
        bound = keep_smallest(buffer, count, collector.best.k);
        count = collector.best.k;
    }
    if (threadIdx.x == 0) {
        collector.bounds[query] = bound;
        collector.counts[query] = {(unsigned)count, collector.counts[query].measured + passed - keyed};
        screen.progress[query] = {Bound::limit(summary, bound), 0, count};
    }
}
