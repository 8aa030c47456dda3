// A warp's tile of pairs: SIDE left rows by SIDE right rows, of which each lane has LEFT_ROWS by RIGHT_ROWS.
#include "arrays.cuh"

constexpr int SIDE = 32;
constexpr int LEFT_ROWS = 4, RIGHT_ROWS = 8;

// This lane's rows within the tile. They come in runs of four, and four neighbouring lanes have neighbouring runs of
// right rows, so that they write 64 consecutive bytes of a matrix.
INLINE int left_row(int i) { return lane() / 8 * 4 + lane() / 4 % 2 * 16 + i; }
INLINE int right_offset(int j) { return j / 4 * 16 + j % 4; }
INLINE int right_row(int j) { return lane() % 4 * 4 + right_offset(j); }

INLINE int64 tiles_for(int64 rows) { return (rows + SIDE - 1) / SIDE; }

template <class Item> struct alignas(16) Four {
    Item items[4];
};

// Stores entry(i, j), an `Item`, for each of this lane's pairs that lies within the matrix. It calls `entry` for all.
template <class Item, class Entry> INLINE void store_tile(const Matrix& out, int64 down, int64 across, Entry entry) {
    Four<Item> runs[LEFT_ROWS][2];
#pragma unroll
    for (int j = 0; j < RIGHT_ROWS; j++)
#pragma unroll
        for (int i = 0; i < LEFT_ROWS; i++) runs[i][j / 4].items[j % 4] = entry(i, j);

    int64 row = down * SIDE + left_row(0), column = across * SIDE + right_row(0);
    bool is_aligned = out.column_stride == sizeof(Item) && ((uint64)out.data | out.row_stride) % 16 == 0;
    if (is_aligned && row + LEFT_ROWS <= out.rows && (across + 1) * SIDE <= out.columns) {
#pragma unroll
        for (int i = 0; i < LEFT_ROWS; i++)
#pragma unroll
            for (int j = 0; j < RIGHT_ROWS; j += 16 / sizeof(Item))
                store_past_cache(&out.item<Item>(row + i, column) + right_offset(j), &runs[i][j / 4].items[j % 4]);
        return;
    }
#pragma unroll
    for (int i = 0; i < LEFT_ROWS; i++)
#pragma unroll
        for (int j = 0; j < RIGHT_ROWS; j++)
            if (row + i < out.rows && column + right_offset(j) < out.columns)
                out.item<Item>(row + i, column + right_offset(j)) = runs[i][j / 4].items[j % 4];
}

// Some of a matrix's tiles, each numbered as down * (tiles in a row) + across.
struct TileList {
    unsigned* numbers;  // null stands for all tiles, in order
    int64 length;       // the room in `numbers` while they are being listed
};
