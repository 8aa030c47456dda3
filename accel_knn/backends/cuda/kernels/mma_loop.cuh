// The main loop of scan.cu for every card from sm_80. BITS says whether the codes are bits, and HAS_BIT_PRODUCT
// whether the tensor cores multiply those.
#if !HOPPER

#define KERNEL_OF_SCAN KERNEL_WITH_BLOCKS(2)
constexpr int BLOCK_QUERIES = WARPS * WARP_QUERIES;
constexpr int STAGE = 64;  // bytes of the codes that are in shared memory together
constexpr int PIECE = 16;  // bytes that are copied, or handed to a product, together
constexpr int PRODUCT_BYTES = 32;
static_assert(BLOCK_QUERIES == TILE_ROWS, "a stage holds either side");

struct alignas(PIECE) Stage {
    signed char bytes[TILE_ROWS * STAGE];

    // A line's pieces are shuffled, so that the same piece of eight consecutive lines lies in eight different banks.
    static INLINE int place(int line, int byte) { return line * STAGE + (byte ^ line / 2 % 4 * PIECE); }

    // The place that lies `lines` further down, a multiple of 8, and has `byte` added without a carry. In this form the
    // compiler keeps one place in a register, and makes the others constant offsets.
    INLINE signed char* at(int place, int lines, int byte) { return bytes + (place ^ byte) + lines * STAGE; }

    // Each thread copies the same piece of two lines.
    INLINE void start_copy(const signed char* tile, unsigned start) {
        static_assert(2 * THREADS * PIECE == sizeof bytes, "the threads must cover a stage");
        int line = threadIdx.x / (STAGE / PIECE), byte = threadIdx.x % (STAGE / PIECE) * PIECE;
        const signed char* slab = tile + start / SLAB * (TILE_ROWS * SLAB);
        const signed char* source = slab + (Codes::place(line, byte, TILE_ROWS) ^ start % SLAB);
#pragma unroll
        for (int lines = 0; lines < TILE_ROWS; lines += TILE_ROWS / 2)
            start_copy_of_16_bytes(at(place(line, byte), lines, 0), source + lines * SLAB);
    }
};

// The lanes point at the pieces in the order in which a product takes them, so that no register has to be moved.
INLINE void multiply_on_tensor_cores(Dots& dots, Stage& rows, Stage& queries) {
    int query_place = Stage::place(threadIdx.x / 32 * WARP_QUERIES + lane() % 16, lane() / 16 * PIECE);
    int row_place = Stage::place(lane() / 16 * 8 + lane() % 8, lane() / 8 % 2 * PIECE);
#pragma unroll
    for (int byte = 0; byte < STAGE; byte += PRODUCT_BYTES) {
        unsigned q[4], x[4];
        load_four_matrices(q, queries.at(query_place, 0, byte));
#pragma unroll
        for (int i = 0; i < 16; i++) {
            if (i % 2 == 0) load_four_matrices(x, rows.at(row_place, 8 * i, byte));
            if constexpr (BITS) add_common_bits(dots[i], q, x[i % 2 * 2], x[i % 2 * 2 + 1]);
            else add_int8_products(dots[i], q, x[i % 2 * 2], x[i % 2 * 2 + 1]);
        }
    }
}

// From sm_100 on the tensor cores have no one-bit product, and the compiler's imitation of it takes more instructions.
INLINE void count_common_bits(Dots& dots, Stage& rows, Stage& queries) {
    int query_place = Stage::place(threadIdx.x / 32 * WARP_QUERIES + lane() / 4, 0);
    int row_place = Stage::place(position_of(0, lane(), 0), 0);
#pragma unroll 1
    for (int byte = 0; byte < STAGE; byte += 8) {
        uint64 q[2];
        for (int half = 0; half < 2; half++) q[half] = *(const uint64*)queries.at(query_place, 8 * half, byte);
#pragma unroll
        for (int j = 0; j < 32; j++) {
            uint64 x = *(const uint64*)(rows.at(row_place, j / 2 * 8, byte) + j % 2 * STAGE);
            for (int half = 0; half < 2; half++) dots[j / 2][2 * half + j % 2] += __popcll(q[half] & x);
        }
    }
}

template <class Use> INLINE void for_each_tile(const Batch& batch, const Share& share, int tiles, Use use) {
    __shared__ Stage row_stages[2], query_stages[2];
    const Screen& screen = batch.screen;
    const signed char* queries = screen.queries.tile(share.query_block);
    int width = (screen.width + STAGE - 1) / STAGE * STAGE;
    bool busy = share.query_block * BLOCK_QUERIES + warp() * WARP_QUERIES < batch.chosen.length;
    if (share.part >= tiles) return;

    // Queries of one or two stages fill both buffers now, and stay there for all the tiles.
    bool queries_stay = width <= 2 * STAGE;
    row_stages[0].start_copy(screen.rows.codes.tile(share.part), 0);
    query_stages[0].start_copy(queries, 0);
    if (queries_stay) query_stages[1].start_copy(queries, width - STAGE);

    for (int tile = share.part, now = 0; tile < tiles; tile += share.parts) {
        Summary summary = screen.rows.tiles[tile];
        Dots dots = {};
        // While one stage is multiplied, the next is on its way: after a tile's last stage, the next tile's first.
#pragma unroll 1
        for (int next = STAGE; next <= width; next += STAGE, now ^= 1) {
            finish_copies();
            __syncthreads();  // This stage has arrived, and nobody still reads the other.
            int next_tile = next < width ? tile : tile + share.parts, start = next < width ? next : 0;
            if (next_tile < tiles) {
                row_stages[now ^ 1].start_copy(screen.rows.codes.tile(next_tile), start);
                if (!queries_stay) query_stages[now ^ 1].start_copy(queries, start);
            }
            if (!busy) continue;
            if constexpr (BITS && !HAS_BIT_PRODUCT) count_common_bits(dots, row_stages[now], query_stages[now]);
            else multiply_on_tensor_cores(dots, row_stages[now], query_stages[now]);
        }
        if (busy) use(tile, summary, dots);
    }
}

#endif
