// Distance matrices from products on the tensor cores. Compiled for a formula and for FORM, one of the structs below.
#include "formula.cuh"
#include "slices.cuh"

// Floats. A total comes from the slices only if it exceeds the sum of its two rows' floors, since it is then proved to
// be within the contract's error. Any other entry is left as NaN for matrix.cu.
template <bool IS_PRODUCT> struct Sliced {
    static constexpr int COUNT = SLICES;
    typedef float Item;

    struct alignas(16) Summary : SlicedRow {
        float floor;
    };

    static INLINE Summary encode(const Rows& rows, int64 row, const double* centre, const Slices<COUNT>& slices,
                                 int64 place, bool is_right) {
        auto centred = [&](int column) { return rows.value(row, column) - (IS_PRODUCT ? 0 : centre[column]); };
        SlicedRow sliced = encode_in_slices(slices, place, rows.values.columns, is_right, centred);
        float never = infinity();
        if (IS_PRODUCT) return {sliced, sliced.error <= 0x1p-17f * sliced.square ? -never : never};
        if (UNIT_LENGTH) return {sliced, sliced.error <= 0x1p-17f ? 2 * sliced.error : never};
        return {sliced, (TAKES_ROOT ? 0x1p16f : 0x1p17f) * sliced.error};  // A root halves a relative error.
    }

    static INLINE float entry(const SliceProducts<COUNT>& products, int i, int j, Summary q, Summary x, unsigned& gaps) {
        float dot = sliced_dot(products, i, j);
        float total = IS_PRODUCT ? dot * (q.scale * x.scale) : squared_distance(dot, q, x);
        bool is_proved = total > q.floor + x.floor;
        gaps += !is_proved;
        float folds[FOLDS + 1] = {is_proved ? total : (float)not_a_number()};
        return TAKES_ROOT ? approximate_root(total_of(folds)) : distance_of_total(total_of(folds));
    }
};

typedef Sliced<false> SlicedDistances;
typedef Sliced<true> SlicedProducts;

// Bits. The number that two rows share, with each row's own, gives the exact distance.
template <class Result> struct SharedBits {
    static constexpr int COUNT = 1;
    typedef Result Item;
    typedef int Summary;  // the row's ones

    static INLINE int encode(const Rows& rows, int64 row, const double*, const Slices<COUNT>& slices, int64 place,
                             bool is_right) {
        int ones = 0;
        for (int word = team_member(); word < slices.steps * STEP_WORDS; word += TEAM) {
            unsigned bits = 0;
            if (word < rows.values.columns) rows.read(row, word, bits);
            slices.put(place, word, 0, is_right, bits);
            ones += __popc(bits);
        }
        return across_team<Sum>(ones);
    }

    // A fold counts each bit by itself, so its terms for single bits say what it counts.
    template <int FOLD> static INLINE void count(Result* folds, int shared, int left_alone, int right_alone) {
        auto term = [](unsigned q, unsigned x) { return (int)Fold<FOLD>::term(q, x, nullptr); };
        folds[FOLD] = term(1, 1) * shared + term(1, 0) * left_alone + term(0, 1) * right_alone;
        if constexpr (FOLD + 1 < FOLDS) count<FOLD + 1>(folds, shared, left_alone, right_alone);
    }

    static INLINE Result entry(const SliceProducts<COUNT>& products, int i, int j, int q, int x, unsigned&) {
        int shared = products.level(0, i, j);
        Result folds[FOLDS + 1] = {};
        count<0>(folds, shared, q - shared, x - shared);
        return distance_of_total(total_of(folds));
    }
};

typedef SharedBits<int> BitCounts;
typedef SharedBits<double> BitRatios;

typedef FORM Form;

struct Encoded {
    Slices<Form::COUNT> slices;
    Form::Summary* summaries;
};

// Midway between the means of two samples, so it is the same whichever is on the left. A team for each column.
KERNEL find_centre(Rows left, Rows right, double* centre) {
    int column = team_row(left.values.columns);
    auto mean = [&](const Rows& sample) {
        int count = sample.values.rows;
        return fold_in_order<Sum>(count, [&](int row) { return sample.value(row, column); }) / count;
    };
    double middle = (mean(left) + mean(right)) / 2;
    if (owns_row(left.values.columns) && team_member() == 0) centre[column] = middle;
}

// A block for each tile of rows. The last tile is filled up with the last row.
KERNEL encode_side(Rows rows, const double* centre, int64 is_right, Encoded encoded) {
    static_assert(THREADS == SIDE * TEAM, "a block has a team for each row of a tile");
    int64 place = thread_number() / TEAM, row = team_row(rows.values.rows);
    Form::Summary summary = Form::encode(rows, row, centre, encoded.slices, place, is_right);
    if (team_member() == 0) encoded.summaries[place] = summary;
}

struct GapCounts {
    unsigned tiles, entries;
};

// Four warps, three blocks to a multiprocessor, and bands of 16 blocks were the quickest shape on an H100.
#define KERNEL_OF_FOUR_WARPS extern "C" __global__ void __launch_bounds__(128, 3)

// A block has two by two tiles. Consecutive blocks go down a band, so that what they read stays in the cache.
KERNEL_OF_FOUR_WARPS
fill_from_products(Encoded left, Encoded right, Matrix out, int64 band, TileList gapped, GapCounts* counts) {
    unsigned tiles_across = tiles_for(out.columns), blocks_across = (tiles_across + 1) / 2, height = band;
    unsigned down = (blockIdx.x / height / blocks_across * height + blockIdx.x % height) * 2 + threadIdx.x / 64;
    unsigned across = blockIdx.x / height % blocks_across * 2 + threadIdx.x / 32 % 2;
    if (down >= tiles_for(out.rows) || across >= tiles_across) return;

    SliceProducts<Form::COUNT> products(left.slices, down, right.slices, across);
    Form::Summary q[LEFT_ROWS], x[RIGHT_ROWS];
#pragma unroll
    for (int i = 0; i < LEFT_ROWS; i++) q[i] = left.summaries[(int64)down * SIDE + left_row(i)];
#pragma unroll
    for (int j = 0; j < RIGHT_ROWS; j++) x[j] = right.summaries[(int64)across * SIDE + right_row(j)];
    unsigned gaps = 0;
    auto entry = [&](int i, int j) { return Form::entry(products, i, j, q[i], x[j], gaps); };
    store_tile<Form::Item>(out, down, across, entry);

    if (Form::COUNT != SLICES || !__any_sync(ALL_LANES, gaps)) return;
    atomicAdd(&counts->entries, gaps);
    if (lane() == 0) {
        unsigned slot = atomicAdd(&counts->tiles, 1u);
        if (slot < gapped.length) gapped.numbers[slot] = down * tiles_across + across;
    }
}
