// Keeps the k smallest: of the candidates that a scan found, or of a matrix's entries.
#include "candidates.cuh"
#include "matrix.cuh"

// How many of `count` ordered entries come before `entry`.
template <class At> INLINE int64 count_before(Entry entry, int64 count, At at) {
    int64 low = 0;
    while (low < count) {
        int64 middle = (low + count) / 2;
        if (at(middle) < entry) low = middle + 1;
        else count = middle;
    }
    return low;
}

// A block for each query. It sorts a lot of one candidate per thread, and makes room for it in the best, in place.
KERNEL merge(Collector collector) {
    __shared__ Entry lot[THREADS], sorted[THREADS];
    __shared__ int64 first_moved;
    const Best& best = collector.best;
    const Candidates& found = collector.found;
    int query = blockIdx.x, count = found.usable(query), me = threadIdx.x;

    for (int start = 0; start < count; start += THREADS) {
        int size = at_most(count - start, THREADS);
        Entry mine = {};
        if (me < size) {
            int64 place = found.place(query, start + me);
            lot[me] = mine = {found.keys[place], (uint64)(collector.scope.first_row + found.rows[place])};
        }
        __syncthreads();

        int64 my_place = best.k;
        if (me < size) {
            int rank = 0;
            for (int i = 0; i < size; i++) rank += lot[i] < mine;
            sorted[rank] = mine;
            my_place = rank + count_before(mine, best.k, [&](int64 i) { return best.at(query, i); });
            if (rank == 0) first_moved = my_place;
        }
        __syncthreads();

        // Entries only move towards the end, so starting there overwrites none that is still to be read.
        for (int64 end = best.k; end > first_moved; end -= THREADS) {
            int64 place = end - 1 - me;
            bool moves = place >= first_moved;
            Entry old = moves ? best.at(query, place) : Entry{};
            __syncthreads();
            if (moves) best.put(query, place + count_before(old, size, [&](int64 i) { return sorted[i]; }), old);
        }
        best.put(query, my_place, mine);
    }
}

// A key that orders as the entry does, with both zeros equal.
INLINE uint64 key_of_entry(const Matrix& matrix, int64 row, int64 column, int* found_nan) {
    constexpr uint64 SIGN = 1ull << 63;
    if (matrix.holds_signed_integers()) return matrix.signed_integer(row, column) ^ SIGN;
    if (!matrix.holds_floats()) return matrix.raw(row, column);
    double value = matrix.value(row, column);
    if (value != value) *found_nan = 1;
    return value < 0 ? ~key_of(value) : key_of(value) | SIGN;
}

// The scan of `top_k`, whose queries are the matrix's rows. A thread for each entry.
KERNEL scan_entries(Matrix matrix, int* found_nan, Stripes stripes, Chosen chosen, Collector collector) {
    unsigned stripe = thread_number() / STRIPE, i = stripe / (unsigned)stripes.length;
    int64 column = (int64)stripes.number(stripe % (unsigned)stripes.length) * STRIPE + threadIdx.x % STRIPE;
    if (i >= chosen.length || column >= matrix.columns) return;
    int query = chosen.numbers[i];
    collector.offer(query, column, key_of_entry(matrix, query, column, found_nan));
}
