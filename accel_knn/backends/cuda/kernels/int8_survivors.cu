// What happens to the survivors of an int8 screen. Compiled as screen.cu is.
//
// Until the last round no survivor gets an exact distance. The limit comes from a guess instead: the k-th smallest of
// the survivors' likely reaches. `measure_survivors` confirms at the end that k rows lie within it, or marks the query
// as failed.
#include "bounds.cuh"
#include "buffers.cuh"

struct Guessing {
    double scale;   // the frame's
    double margin;  // see `likely_reach`
    QueryExtras extras;
};

// A survivor's key has its likely reach in the upper half, as an integer that orders alike, and its dot product below.
INLINE uint64 survivor_key(float likely_reach, int dot) {
    unsigned bits = __float_as_uint(likely_reach);
    return (uint64)(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | (unsigned)dot;
}

INLINE double likely_reach_in(uint64 key) {
    unsigned bits = key >> 32;
    return widen(__uint_as_float(bits >> 31 ? bits ^ 1u << 31 : ~bits));
}

INLINE double proven_reach(int query, const Guessing& guessing, const Collector& collector) {
    return Bound::reach(distance_of_key(collector.bounds[query].key), guessing.scale, guessing.extras, query);
}

KERNEL start_screen(Screen screen, Guessing guessing, Chosen chosen, Collector collector) {
    if (thread_number() >= chosen.length) return;
    int query = chosen.at(thread_number());
    collector.start(query);
    double reach = proven_reach(query, guessing, collector);
    screen.progress[query] = {Bound::limit(screen.queries.summaries[query], reach), infinity()};
}

// Gives the new survivors their keys. With `guesses`, it then lowers the limit, and drops those that no longer pass.
INLINE Progress sift(int query, bool guesses, const Screen& screen, const Guessing& guessing,
                     const Collector& collector) {
    Buffer buffer = collector.buffer(query);
    Bound::Summary summary = screen.queries.summaries[query];
    Progress progress = screen.progress[query];
    progress.keyed = keep_if(buffer, progress.keyed, collector.counts[query].held, [&](Entry& entry) {
        int dot = entry.key;
        entry.key =
            survivor_key(Bound::likely_reach(dot, summary, screen.rows.summaries[entry.row], guessing.margin), dot);
        return !collector.scope.excludes(query, entry.row);
    });
    if (!guesses || progress.keyed < collector.best.k) return progress;

    double guess = likely_reach_in(kth_smallest(buffer, progress.keyed, collector.best.k).key);
    if (guess >= fmin(progress.guess, proven_reach(query, guessing, collector))) return progress;
    Limit limit = Bound::limit(summary, guess);
    int count = keep_if(buffer, 0, progress.keyed, [&](Entry entry) {
        return score_of((int)entry.key, screen.rows.summaries[entry.row], limit) <= limit.threshold;
    });
    return {limit, guess, count};
}

// Between two rounds. A block for each query.
KERNEL tighten_guess(Screen screen, Guessing guessing, Chosen chosen, Collector collector) {
    int query = chosen.at(blockIdx.x);
    if (collector.has_failed(query)) return;
    Progress progress = sift(query, true, screen, guessing, collector);
    if (threadIdx.x == 0) {
        screen.progress[query] = progress;
        collector.counts[query].held = progress.keyed;
    }
}

// Gives each entry the key key_of_row(row), for which SIZE neighbouring threads work together.
template <int SIZE, class KeyOfRow> INLINE void rekey(Buffer buffer, int count, KeyOfRow key_of_row) {
    int first_of_warp = threadIdx.x / 32 * (32 / SIZE);
    for (int start = 0; start + first_of_warp < count; start += THREADS / SIZE) {
        int slot = start + threadIdx.x / SIZE;
        uint64 key = key_of_row(buffer.rows[at_most(slot, count - 1)]);
        if (slot < count && threadIdx.x % SIZE == 0) buffer.keys[slot] = key;
    }
}

struct alignas(16) FourWords {
    int words[4];
};

// The dot product of a row's code with a query's 16-bit code, by one team.
INLINE int64 fine_dot(const short* query, const signed char* row, int width) {
    int64 dot = 0;
    for (int piece = team_member(); piece < width / 16; piece += TEAM) {
        FourWords x = ((const FourWords*)row)[piece];
        FourWords q[2] = {((const FourWords*)query)[2 * piece], ((const FourWords*)query)[2 * piece + 1]};
        int sum = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            sum = __dp2a_lo(q[i / 2].words[i % 2 * 2], x.words[i], sum);
            sum = __dp2a_hi(q[i / 2].words[i % 2 * 2 + 1], x.words[i], sum);
        }
        dot += sum;
    }
    return across_team<Sum>(dot);
}

// Four consecutive items, which one instruction loads (or two, for float64).
template <class Item> struct alignas(sizeof(Item) < 4 ? 4 * sizeof(Item) : 16) FourItems {
    Item items[4];
};

// A pair's exact distance, by two threads. Each holds four of the reference's eight partial sums, and so reads four
// consecutive columns of every eight. for_four(column, use) calls use(i, value) for those of them that exist.
// The loads of UNROLLED such steps are in flight together.
template <int UNROLLED, class ForFour>
INLINE double distance_by_two(const double* query, int columns, ForFour for_four) {
    static_assert(FOLDS == 1, "the int8 screens are for formulas that take one sum");
    Folds folds = {};
    for (int section = 0; section < columns; section += SECTION_COLUMNS) {
        int end = at_most(section + SECTION_COLUMNS, columns);
        double partial[4] = {};
#pragma unroll UNROLLED
        for (int column = section + threadIdx.x % 2 * 4; column < end; column += PARTIAL_SUMS) {
            FourItems<double> q = *(const FourItems<double>*)(query + column);
            for_four(column, [&](int i, double x) { partial[i] += Fold<0>::term(q.items[i], x, folds); });
        }
#pragma unroll
        for (int i = 0; i < 4; i++) partial[i] += __shfl_xor_sync(0xffffffff, partial[i], 1);
        folds[0] += (partial[0] + partial[2]) + (partial[1] + partial[3]);
    }
    return distance_of(folds);
}

template <class Item> INLINE double distance_to_packed_row(const double* query, const Rows& rows, int row) {
    const Item* items = &rows.values.item<Item>(row, 0);
    UnitScale unit = UNIT_LENGTH ? rows.units[row] : UnitScale{};
    return distance_by_two<4>(query, rows.values.columns, [&](int column, auto use) {
        FourItems<Item> four = *(const FourItems<Item>*)(items + column);
#pragma unroll
        for (int i = 0; i < 4; i++) use(i, UNIT_LENGTH ? unit.of(to_double(four.items[i])) : to_double(four.items[i]));
    });
}

INLINE double distance_to_row(const double* query, const Rows& rows, int row) {
    const Matrix& values = rows.values;
    int alignment = at_most(4 * values.item_bytes, 16);
    bool is_aligned = (((uint64)values.data | values.row_stride) & (alignment - 1)) == 0;
    if (is_aligned && values.column_stride == values.item_bytes && values.columns % 4 == 0) {
        if (values.type == FLOAT32) return distance_to_packed_row<float>(query, rows, row);
        if (values.type == FLOAT64) return distance_to_packed_row<double>(query, rows, row);
        if (values.type == FLOAT16) return distance_to_packed_row<Float16>(query, rows, row);
        if (values.type == BFLOAT16) return distance_to_packed_row<BFloat16>(query, rows, row);
        if (values.type == INT8) return distance_to_packed_row<signed char>(query, rows, row);
        if (values.type == UINT8) return distance_to_packed_row<unsigned char>(query, rows, row);
    }
    return distance_by_two<1>(query, values.columns, [&](int column, auto use) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (column + i < values.columns) use(i, rows.value(row, column + i));
    });
}

// After the last round: screens the survivors once more against the query's 16-bit code, which halves the bound's
// slack, and gives those that are left their exact distances. A block for each query.
KERNEL measure_survivors(Screen screen, Guessing guessing, int64 guesses, Rows rows, Chosen chosen,
                         Collector collector) {
    __shared__ unsigned within_guess;
    int query = chosen.at(blockIdx.x);
    if (collector.has_failed(query)) return;
    if (threadIdx.x == 0) within_guess = 0;
    Buffer buffer = collector.buffer(query);
    const QueryExtras& extras = guessing.extras;
    Progress progress = sift(query, guesses, screen, guessing, collector);

    Limit fine =
        Bound::limit(extras.fine.summaries[query], fmin(progress.guess, proven_reach(query, guessing, collector)));
    rekey<TEAM>(buffer, progress.keyed, [&](int row) {
        float dot = fine_dot(extras.fine.of(query), screen.rows.of(row), screen.rows.width);
        return score_of(dot, screen.rows.summaries[row], fine) <= fine.threshold;
    });
    int measured = keep_if(buffer, 0, progress.keyed, [](Entry entry) { return entry.key != 0; });

    const double* values = extras.values + query * extras.fine.width;
    rekey<2>(buffer, measured, [&](int row) { return key_of(distance_to_row(values, rows, row)); });
    Entry bound = collector.bounds[query];
    int count = keep_if(buffer, 0, measured, [&](Entry entry) {
        if (Bound::reach(distance_of_key(entry.key), guessing.scale, extras, query) <= progress.guess)
            atomicAdd(&within_guess, 1u);
        return entry < bound;
    });
    if (threadIdx.x == 0) {
        bool is_confirmed = progress.guess == infinity() || within_guess >= collector.best.k;
        collector.counts[query] = {(unsigned)(is_confirmed ? count : collector.capacity + 1), (unsigned)measured};
    }
}
