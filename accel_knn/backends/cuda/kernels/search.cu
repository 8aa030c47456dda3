// The steps of a search before and after its scan. Compiled for a formula and for BOUND, one of the structs of
// bounds.cuh. The steps are start, a scan of the sample, guess, the scan, sort_out and finish.
#include "buffers.cuh"
#include "measure.cuh"
#include "reaches.cuh"
#include "warp_list.cuh"

constexpr int MOST_BY_WARP = 16;  // the largest rank or k that one warp serves
constexpr unsigned LOG_OVERFLOWED = 1u << 31;  // in a query's count of candidates, which is then beyond any room

INLINE double* values_of(const Batch& batch, int i) {
    return batch.screen.values + i * ((batch.queries.values.columns + 3) / 4 * 4);
}

// An inner product splits into q·(x - centre) + q·centre. So its queries are not centred, and have a shift.
INLINE void encode_query(const Batch& batch, int i, QueryState& state) {
    const Frame& frame = batch.screen.rows.frame;
    int columns = batch.queries.values.columns, query = batch.chosen.at(i);
    double* values = values_of(batch, i);
    for (int column = team_member(); column < columns; column += TEAM)
        values[column] = batch.queries.value(query, column);
    __syncwarp();
    auto in_frame = [&](int column) {
        return BOUND_IS<ProductBound> ? values[column] * frame.scale : frame.of(values[column], column);
    };
    if (batch.screen.queries.bytes)
        state.code = encode_values(columns, in_frame, step_for(columns, in_frame), batch.screen.queries, i);
    if (!BOUND_IS<ProductBound>) return;

    auto product = [&](int column) { return in_frame(column) * (frame.centre[column] * frame.scale); };
    double shift = fold_in_order<Sum>(columns, product);
    double size = fold_in_order<Sum>(columns, [&](int column) { return fabs(product(column)); });
    double rounding = 0x1p-34 * size + frame.scale * frame.scale * 0x1p-1050 + 0x1p-100;
    state.shift = size < 0x1p900 ? shift + rounding : infinity();
}

// Puts the mask in the order of the codes.
INLINE void sort_mask(const Batch& batch) {
    int words = (batch.rows.values.rows + TILE_ROWS - 1) / TILE_ROWS * 4;
    for (int64 word = thread_number(); word < words; word += (int64)gridDim.x * THREADS) {
        unsigned bits = 0;
        for (int j = 0; j < 32; j++)
            bits |= (unsigned)batch.scope.in_mask(batch.screen.rows.order[position_of(word / 4, word % 4, j)]) << j;
        batch.screen.in_mask[word] = bits;
    }
}

// Prepares each query, from its `given` values, with a team for each. There may be more blocks, for the mask.
KERNEL_WITH_BLOCKS(4) start(Batch batch, Matrix given) {
    if (thread_number() == 0) *batch.totals = {};
    if (batch.screen.in_mask) sort_mask(batch);
    if (thread_number() / 32 * (32 / TEAM) >= batch.chosen.length) return;
    int i = team_row(batch.chosen.length), query = batch.chosen.at(i);
    QueryState state = {batch.best.last(query)};
    if constexpr (sizeof(Value) == sizeof(unsigned)) store_words(given, batch.queries.values, query);
    else store_unit_scale(batch.queries, query);

    if constexpr (ESTIMATES) encode_query(batch, i, state);
    else if (!BOUND_IS<NoBound>) state.code = encode_bits(batch.queries.values, query, batch.screen.queries, i);
    state.reach = reach_of(state.bound, batch, state.shift);
    if (team_member() == 0) batch.states[i] = state;
}

// Any guess would do, since `finish` confirms it. This one lies at the top of what the short key stands for.
INLINE void take_guess(const Batch& batch, int i, unsigned short_key) {
    QueryState& state = batch.states[i];
    double reach = distance_of_key((uint64)short_key << 32 | ~0u);
    double distance = distance_at(Bound{}, reach, batch.screen.rows.frame.scale, state.shift);
    Entry guess = {key_of(distance), 1ll << 62};
    if (!(fabs(reach) < infinity() && fabs(distance) < infinity() && guess < state.bound)) return;
    state.bound = guess;
    state.reach = reach_of(guess, batch, state.shift);
}

// A block for each query.
KERNEL guess(Batch batch) {
    struct Minima {
        const Batch& batch;
        INLINE Entry at(int number) const { return {(uint64)batch.minimum(blockIdx.x, number) << 32 | number, 0}; }
    };
    Entry ranked = kth_smallest(Minima{batch}, batch.guessing.count(), batch.guessing.rank);
    if (threadIdx.x == 0) take_guess(batch, blockIdx.x, ranked.key >> 32);
}

// At least the rank-th smallest of `count` keys, and seldom far above it: the rank-th of the lanes' smallest.
template <class Key> INLINE unsigned about_the_ranked(int rank, int count, Key key) {
    unsigned own = ~0u;
    for (int number = lane(); number < count; number += 32) own = min(own, key(number));
    int place = 0;
    for (int other = 0; other < 32; other++) {
        unsigned theirs = __shfl_sync(ALL_LANES, own, other);
        place += theirs < own || (theirs == own && other < lane());
    }
    return __shfl_sync(ALL_LANES, own, __ffs(__ballot_sync(ALL_LANES, place == rank - 1)) - 1);
}

KERNEL_WITH_BLOCKS(4) guess_by_warp(Batch batch) {
    int i = thread_number() / 32;
    if (i >= batch.chosen.length) return;
    auto minimum = [&](int number) { return batch.minimum(i, number); };
    unsigned ranked = about_the_ranked(batch.guessing.rank, batch.guessing.count(), minimum);
    if (lane() == 0) take_guess(batch, i, ranked);
}

template <class Bound> INLINE void test_pair(const Batch& batch, int i, int position, int dot) {
    const SortedCodes& rows = batch.screen.rows;
    Summary query = batch.states[i].code, row = rows.summaries[position];
    if constexpr (ESTIMATES) {
        float score = Bound::score(dot, query, row.step, row.square), at_least = Bound::at_least(score, query, row);
        if (at_least <= batch.states[i].reach)
            batch.offer_estimate(i, rows.order[position], Bound::likely(score, query, row, 0), at_least);
    } else if constexpr (!BOUND_IS<NoBound>) {
        if (dot >= Bound::least_dot(query, batch.states[i].reach, row))
            batch.offer(i, rows.order[position], distance_of_counts(dot, query.square, row.square));
    }
}

// Usually one of an entry's eight pairs has passed the tile's test. Only such pairs are worth reading their rows for.
template <class Bound> INLINE void test_entry(const Batch& batch, int first_query, unsigned place, const FourDots* dots) {
    int its_lane = place % 32, half = place >> 5 & 1, part = place >> 6 & 3, tile = place >> 8;
    int i = first_query + 8 * half + its_lane / 4;
    FourDots low = dots[0], high = dots[1];
    if (i >= batch.chosen.length) return;
    unsigned passed = 0;
    if constexpr (!BOUND_IS<NoBound>) {
        int needed = Bound::least_dot(batch.states[i].code, batch.states[i].reach, batch.screen.rows.tiles[tile]);
#pragma unroll
        for (int j = 0; j < 4; j++) passed |= (low.dots[j] >= needed) << j | (high.dots[j] >= needed) << (4 + j);
    }
    for (; passed; passed &= passed - 1) {
        int j = __ffs(passed) - 1;
        unsigned position = position_of(tile, its_lane, 8 * part + j);
        if (position < batch.rows.values.rows) test_pair<Bound>(batch, i, position, dots[j / 4].dots[j % 4]);
    }
}

// Gives each logged pair its own test, and hands those that pass to their queries. A block for each log.
KERNEL_WITH_BLOCKS(4) sort_out(Batch batch) {
    const Logs& logs = batch.screen.logs;
    int queries = batch.chosen.length, parts = gridDim.x / ((queries + WARP_QUERIES - 1) / WARP_QUERIES);
    int first_query = blockIdx.x / parts * WARP_QUERIES;
    unsigned length = logs.lengths[blockIdx.x];
    if (threadIdx.x == 0) atomicAdd(&batch.totals->logged, (uint64)length);
    if (length > logs.room) {
        if (int i = first_query + threadIdx.x; threadIdx.x < WARP_QUERIES && i < queries)
            atomicOr(&batch.states[i].held, LOG_OVERFLOWED);
        return;
    }
    int64 first = blockIdx.x * logs.room;
    for (int64 entry = first + threadIdx.x; entry < first + length; entry += THREADS)
        test_entry<Bound>(batch, first_query, logs.places[entry], logs.dots + 2 * entry);
}

INLINE void fail(const Batch& batch, int query) { batch.failed[atomicAdd(&batch.totals->failed, 1ull)] = query; }

// The host sizes the next batch by these, so a few queries with endless ties must not count for much.
INLINE void add_to(Totals& totals, const Batch& batch, const QueryState& state, int measured) {
    atomicAdd(&totals.held, (uint64)at_most(state.held & ~LOG_OVERFLOWED, batch.capacity));
    if (!BOUND_IS<NoBound>) atomicAdd(&totals.measured, (uint64)measured);  // Otherwise the scan has.
}

// Gives each entry its exact key.
INLINE void measure(const Batch& batch, Buffer buffer, int count) {
    for (int start = 0; start + threadIdx.x / 32 * 16 < count; start += THREADS / 2) {
        int slot = start + threadIdx.x / 2;
        double distance = distance_to_row(values_of(batch, blockIdx.x), batch.rows, buffer.rows[min(slot, count - 1)]);
        if (slot < count && threadIdx.x % 2 == 0) buffer.keys[slot] = key_of(distance);
    }
}

// Measures the k likeliest candidates, and leaves in `buffer` only the others that could beat the farthest of those.
// The likeliest end up in the k slots before it. Returns the number of the others.
INLINE int set_the_likeliest_aside(const Batch& batch, const QueryState& state, Buffer buffer, int k) {
    __shared__ unsigned taken;
    __shared__ uint64 farthest;
    if (threadIdx.x == 0) taken = farthest = 0;
    Entry last = kth_smallest(buffer, state.held, k);
    Buffer likeliest = buffer.from(-k);
    for (int slot = threadIdx.x; slot < state.held; slot += THREADS)
        if (!(last < buffer.at(slot))) likeliest.rows[atomicAdd(&taken, 1u) % k] = buffer.rows[slot];
    __syncthreads();
    measure(batch, likeliest, k);
    __syncthreads();
    for (int slot = threadIdx.x; slot < k; slot += THREADS) atomicMax(&farthest, likeliest.keys[slot]);
    __syncthreads();
    float reach = reach_of({farthest}, batch, state.shift);
    return keep_if(buffer, 0, state.held, [&](Entry entry) { return last < entry && at_least_in(entry) <= reach; });
}

INLINE void list_pairs(const Batch& batch, int query, Buffer buffer, int count) {
    __shared__ uint64 first;
    if (threadIdx.x == 0) first = atomicAdd(&batch.totals->pairs, (uint64)count);
    __syncthreads();
    for (int slot = threadIdx.x; slot < count; slot += THREADS)
        batch.pairs[first + slot] = {distance_of_key(buffer.keys[slot]), query, buffer.rows[slot]};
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

INLINE void merge(Buffer buffer, int count, const Best& best, int query) {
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

// Merges a query's candidates into its result, if k rows confirm its bound. A block for each query.
KERNEL_WITH_BLOCKS(4) finish(Batch batch) {
    const Best& best = batch.best;
    int query = batch.chosen.at(blockIdx.x);
    QueryState state = batch.states[blockIdx.x];
    Buffer buffer = batch.candidates(blockIdx.x);
    bool fits = state.held <= batch.capacity;
    int count = fits ? state.held : 0, measured = count;
    if (ESTIMATES && count) {
        int aside = count > batch.front ? batch.front : 0;
        if (aside) count = set_the_likeliest_aside(batch, state, buffer, aside);
        measure(batch, buffer, count);
        buffer = buffer.from(-aside);
        measured = aside + count;
        count = keep_if(buffer, 0, measured, [&](Entry entry) { return entry < state.bound; });
    }
    if (threadIdx.x == 0) add_to(*batch.totals, batch, state, measured);
    if (!fits || (count < best.k && state.bound < best.at(query, best.k - count - 1))) {
        if (threadIdx.x == 0) fail(batch, query);
    } else if (count) {
        if (batch.pairs) list_pairs(batch, query, buffer, count);
        else merge(buffer, count, best, query);
    }
}

// Measures about k of the likeliest candidates, and then the others that could still enter the list. Rows queue up, so
// that the warp measures 16 at a time.
INLINE int measure_by_warp(const Batch& batch, int i, const QueryState& state, int count, const WarpList& list) {
    __shared__ int queues[WARPS][16 + 32];
    int *queue = queues[threadIdx.x / 32], queued = 0, measured = 0;
    Buffer buffer = batch.candidates(i);
    auto likely = [&](int slot) { return (unsigned)(buffer.keys[slot] >> 32); };
    unsigned last_likeliest = about_the_ranked(list.k, count, likely);
    float reach = state.reach;
#pragma unroll 1
    for (int takes_likeliest = 1; takes_likeliest >= 0; takes_likeliest--)
        for (int first = 0; first < count; first += 32) {
            int slot = first + lane();
            bool wanted = slot < count && (likely(slot) <= last_likeliest) == takes_likeliest &&
                          at_least_in(buffer.at(slot)) <= reach;
            unsigned lanes = __ballot_sync(ALL_LANES, wanted);
            if (wanted) queue[queued + lanes_before_mine(lanes)] = buffer.rows[slot];
            queued += __popc(lanes);
            __syncwarp();
            while (queued >= (first + 32 < count ? 16 : 1)) {
                int taken = min(queued, 16);
                queued -= taken;
                measured += taken;
                int row = queue[queued + min(lane() / 2, taken - 1)];
                Entry entry = {key_of(distance_to_row(values_of(batch, i), batch.rows, row)), row};
                list.offer(lane() % 2 == 0 && lane() / 2 < taken, entry);
                reach = fminf(reach, reach_of(list.last(), batch, state.shift));
                __syncwarp();
            }
        }
    return measured;
}

INLINE void finish_query(const Batch& batch, int i, Totals& totals) {
    __shared__ Entry lists[WARPS][MOST_BY_WARP];
    int query = batch.chosen.at(i);
    QueryState state = batch.states[i];
    WarpList list(lists[threadIdx.x / 32], batch.best, query);
    bool fits = state.held <= batch.capacity;
    int count = fits ? state.held : 0, measured = count;
    if constexpr (ESTIMATES) measured = measure_by_warp(batch, i, state, count, list);
    else
        for (int first = 0; first < count; first += 32)
            list.offer(first + lane() < count, batch.candidates(i).at(min(first + lane(), count - 1)));
    if (lane() == 0) add_to(totals, batch, state, measured);
    if (fits && !(state.bound < list.last())) list.store(batch.best, query);
    else if (lane() == 0) fail(batch, query);
}

// `finish` with a warp for each query. A block first adds up its own totals, for which all warps would otherwise queue.
// Four blocks to a multiprocessor spill a few registers, but on an H200 they take three quarters of the time of two.
KERNEL_WITH_BLOCKS(4) finish_by_warp(Batch batch) {
    __shared__ Totals totals;
    if (threadIdx.x == 0) totals = {};
    __syncthreads();
    int i = thread_number() / 32;
    if (i < batch.chosen.length && batch.best.k <= MOST_BY_WARP) finish_query(batch, i, totals);
    __syncthreads();
    if (threadIdx.x > 0) return;
    atomicAdd(&batch.totals->held, totals.held);
    atomicAdd(&batch.totals->measured, totals.measured);
}
