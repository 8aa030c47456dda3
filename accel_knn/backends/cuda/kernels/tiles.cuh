// A warp's tile of pairs: SIDE left rows by SIDE right rows, of which each lane has LEFT_ROWS by RIGHT_ROWS.
#include "arrays.cuh"

constexpr int SIDE = 32;
constexpr int LEFT_ROWS = 4, RIGHT_ROWS = 8;

// This lane's rows within the tile. They come in runs of four, and four neighbouring lanes have neighbouring runs of
// right rows, so that they write 64 consecutive bytes of a matrix.
INLINE int left_row(int i) { return threadIdx.x % 32 / 8 * 4 + threadIdx.x / 4 % 2 * 16 + i; }
INLINE int right_row(int j) { return threadIdx.x % 4 * 4 + j / 4 * 16 + j % 4; }

INLINE int64 tiles_for(int64 rows) { return (rows + SIDE - 1) / SIDE; }

template <class Item> struct alignas(16) Four {
    Item items[4];
};

// Stores entry(i, j), an `Item`, for each of this lane's pairs that lies within the matrix. It calls `entry` for all.
template <class Item, class Entry> INLINE void store_tile(const Matrix& out, int64 down, int64 across, Entry entry) {
    bool is_aligned = out.column_stride == sizeof(Item) && ((uint64)out.data | out.row_stride) % 16 == 0;
#pragma unroll
    for (int run = 0; run < RIGHT_ROWS; run += 4)
#pragma unroll
        for (int i = 0; i < LEFT_ROWS; i++) {
            Four<Item> four = {entry(i, run), entry(i, run + 1), entry(i, run + 2), entry(i, run + 3)};
            int64 row = down * SIDE + left_row(i), column = across * SIDE + right_row(run);
            if (row >= out.rows) continue;
            if (is_aligned && column + 4 <= out.columns) {
#pragma unroll
                for (int j = 0; j < 4; j += 16 / sizeof(Item))
                    store_past_cache(&out.item<Item>(row, column) + j, &four.items[j]);
            } else {
#pragma unroll
                for (int j = 0; j < 4; j++)
                    if (column + j < out.columns) out.item<Item>(row, column + j) = four.items[j];
            }
        }
}

// Some of a matrix's tiles, each numbered as down * (tiles in a row) + across.
struct TileList {
    unsigned* numbers;  // null stands for all tiles, in order
    int64 length;       // the room in `numbers` while they are being listed
};
