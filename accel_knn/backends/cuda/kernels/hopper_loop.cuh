// The main loop of scan.cu for Hopper (sm_90a). tensor_screen.py chooses its shape:
//
//     SLABS    of a code                            GROUPS   warpgroups in a block, each with 64 queries
//     STEPS    products of 32 bytes in a slab       STAGES   of shared memory
//     BITS     whether the codes are bits           STAY     whether the queries stay in shared memory
#if HOPPER

#ifdef __CUDACC__  // The tests' emulator supplies its own versions of these instructions.

INLINE unsigned dynamic_shared_address() {
    extern __shared__ __align__(1024) char memory[];
    return shared_address(memory);
}

INLINE void init_barrier(unsigned barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

INLINE void publish_barriers() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void arrive(unsigned barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

INLINE void arrive_and_expect(unsigned barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Returns once the barrier's phase of this parity is complete. On a fresh barrier, parity 1 counts as complete.
// After about ten seconds it stops the kernel, so that a mistake is an error and not a hung card.
#define TRY_WAIT "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra DONE; "
INLINE void wait_for_phase(unsigned barrier, int parity) {
    asm volatile("{ .reg .pred p; .reg .u64 end, now; " TRY_WAIT
                 "mov.u64 end, %%clock64; add.u64 end, end, 0x400000000; AGAIN: " TRY_WAIT
                 "mov.u64 now, %%clock64; setp.lt.u64 p, now, end; @p bra AGAIN; trap; DONE: }"
                 ::"r"(barrier), "r"(parity) : "memory");
}

INLINE void start_bulk_copy(unsigned shared, const void* global, int bytes, unsigned barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(shared), "l"(global), "r"(bytes), "r"(barrier) : "memory");
}

#define FOUR(d, i) "+r"(d[i][0]), "+r"(d[i][1]), "+r"(d[i][2]), "+r"(d[i][3])
#define SIXTEEN(d, i) FOUR(d, i), FOUR(d, i + 1), FOUR(d, i + 2), FOUR(d, i + 3)
#define ALL(d) SIXTEEN(d, 0), SIXTEEN(d, 4), SIXTEEN(d, 8), SIXTEEN(d, 12)
#if BITS
#define PRODUCT "m64n128k256.s32.b1.b1.and.popc"
#else
#define PRODUCT "m64n128k32.s32.s8.s8"
#endif

// A warpgroup starts 64 queries x 128 rows x 32 bytes.
INLINE void start_product(Dots& dots, uint64 queries, uint64 rows, int adds) {
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %66, 0; wgmma.mma_async.sync.aligned." PRODUCT
                 " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,"
                 "%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,"
                 "%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63}, %64, %65, adds; }"
                 : ALL(dots) : "l"(queries), "l"(rows), "r"(adds));
}

INLINE void before_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
INLINE void wait_for_all_but_the_last_commit() { asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory"); }
INLINE void wait_for_products(Dots& dots) { asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL(dots) :: "memory"); }

#endif

#define KERNEL_OF_SCAN extern "C" __global__ void __launch_bounds__(128 * GROUPS + 32, 1)
constexpr int BLOCK_QUERIES = 64 * GROUPS;
constexpr int ROW_SLAB = TILE_ROWS * SLAB, QUERY_SLAB = BLOCK_QUERIES * SLAB;
constexpr int STAGE = ROW_SLAB + (STAY ? 0 : QUERY_SLAB);

// Lines of 128 bytes with the 128-byte swizzle, from a 1,024-byte boundary. Adding 2 moves 32 bytes along the lines.
INLINE uint64 descriptor(unsigned shared) { return (shared >> 4 & 0x3fff) | 1 << 16 | 64ull << 32 | 1ull << 62; }

// A block's last warp only copies. Each stage has two barriers, which say that it is full and that it is empty again.
// The warpgroups never wait for each other, so while one tests its products, the others keep the tensor cores busy.
template <class Use> INLINE void for_each_tile(const Batch& batch, const Share& share, int tiles, Use use) {
    const Screen& screen = batch.screen;
    unsigned stages = dynamic_shared_address(), kept = stages + STAGES * STAGE;
    unsigned full = kept + STAY * SLABS * QUERY_SLAB, empty = full + 8 * STAGES, kept_full = empty + 8 * STAGES;
    int groups = min(GROUPS, ((int)batch.chosen.length - share.query_block * BLOCK_QUERIES + 63) / 64);
    if (threadIdx.x == 0) {
        for (int i = 0; i < STAGES; i++) {
            init_barrier(full + 8 * i, 1);
            init_barrier(empty + 8 * i, 4 * groups);
        }
        init_barrier(kept_full, 1);
        publish_barriers();
    }
    __syncthreads();
    const signed char* queries = screen.queries.bytes + (int64)share.query_block * SLABS * QUERY_SLAB;
    int stage = 0, parity = 0, my_warp = warp();
    auto next_stage = [&] {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    };

    if (my_warp == 4 * GROUPS) {
        if (lane()) return;
        if (STAY) {
            arrive_and_expect(kept_full, SLABS * QUERY_SLAB);
            start_bulk_copy(kept, queries, SLABS * QUERY_SLAB, kept_full);
        }
        for (int tile = share.part; tile < tiles; tile += share.parts)
            for (int slab = 0; slab < SLABS; slab++, next_stage()) {
                unsigned target = stages + stage * STAGE, barrier = full + 8 * stage;
                const signed char* rows = screen.rows.codes.bytes + ((int64)tile * SLABS + slab) * ROW_SLAB;
                wait_for_phase(empty + 8 * stage, parity ^ 1);
                arrive_and_expect(barrier, ROW_SLAB + (STAY ? 0 : groups * 64 * SLAB));
                start_bulk_copy(target, rows, ROW_SLAB, barrier);
                if (!STAY) start_bulk_copy(target + ROW_SLAB, queries + slab * QUERY_SLAB, groups * 64 * SLAB, barrier);
            }
    } else if (my_warp < 4 * groups) {
        if (STAY) wait_for_phase(kept_full, 0);
        Dots dots;
        for (int tile = share.part; tile < tiles; tile += share.parts) {
            Summary summary = screen.rows.tiles[tile];
            int previous;
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++, previous = stage, next_stage()) {
                unsigned row_slab = stages + stage * STAGE;
                unsigned query_slab = (STAY ? kept + slab * QUERY_SLAB : row_slab + ROW_SLAB) + my_warp / 4 * 64 * SLAB;
                wait_for_phase(full + 8 * stage, parity);
                before_products();
#pragma unroll
                for (int step = 0; step < STEPS; step++)
                    start_product(dots, descriptor(query_slab) + 2 * step, descriptor(row_slab) + 2 * step,
                                  slab || step);
                commit_products();
                if (slab) {
                    wait_for_all_but_the_last_commit();
                    if (lane() == 0) arrive(empty + 8 * previous);
                }
            }
            wait_for_products(dots);
            if (lane() == 0) arrive(empty + 8 * previous);
            use(tile, summary, dots);
        }
    }
}

#endif
