// Hopper's barriers, bulk copies and warpgroup products, as kernels/hopper_loop.cuh calls them.
//
// Copies and products take as long as they may, so that a kernel which does not wait for them gets wrong bytes.
#include <deque>

namespace {

constexpr unsigned SHARED_START = 1024;  // the address of dynamic shared memory

unsigned dynamic_shared_address() { return SHARED_START; }

char* in_shared(unsigned address, unsigned bytes, unsigned alignment) {
    bool fits = address >= SHARED_START && address - SHARED_START + bytes <= emulator::dynamic_shared_bytes;
    if (!fits) emulator::fault = "an access outside shared memory";
    if (address % alignment) emulator::fault = "misaligned address";
    return emulator::dynamic_shared + (fits ? address - SHARED_START : 0);
}

// A phase is complete once all have arrived and all the expected bytes have come.
struct Barrier {
    unsigned char arrivals, awaited, parity;
    int bytes;

    void update(int arrived, int more_bytes) {
        if (arrived > awaited) emulator::fault = "too many arrivals at a barrier";
        awaited -= arrived;
        bytes += more_bytes;
        if (awaited == 0 && bytes == 0) awaited = arrivals, parity ^= 1;
        emulator::made_progress = true;
    }
};

Barrier& barrier_at(unsigned address) { return *(Barrier*)in_shared(address, 8, 8); }

struct BulkCopy {
    char* target;
    std::vector<char> bytes;
    unsigned barrier;
};

std::vector<BulkCopy> bulk_copies;

// Mostly only once no thread can go on without them.
void finish_some_copies() {
    if (emulator::made_progress && emulator::chance() % 16) return;
    std::shuffle(bulk_copies.begin(), bulk_copies.end(), emulator::chance);
    for (; !bulk_copies.empty() && emulator::chance() % 4; bulk_copies.pop_back()) {
        BulkCopy& copy = bulk_copies.back();
        memcpy(copy.target, copy.bytes.data(), copy.bytes.size());
        barrier_at(copy.barrier).update(0, -(int)copy.bytes.size());
    }
}

struct Product {
    int* dots;
    unsigned long long a, b;
    int adds;
};

struct Products {
    bool fenced;
    std::vector<Product> started;
    std::deque<std::vector<Product>> committed;
} products[emulator::MOST_THREADS];

void init_barrier(unsigned address, int arrivals) { barrier_at(address) = {(uint8_t)arrivals, (uint8_t)arrivals}; }

// A block starts with this, so it also forgets what a faulty launch has left.
void publish_barriers() {
    bulk_copies.clear();
    for (Products& each : products) each.fenced = false, each.started.clear(), each.committed.clear();
    emulator::between_turns = finish_some_copies;
}

void arrive(unsigned barrier) { barrier_at(barrier).update(1, 0); }
void arrive_and_expect(unsigned barrier, int bytes) { barrier_at(barrier).update(1, bytes); }

void wait_for_phase(unsigned barrier, int parity) {
    while (barrier_at(barrier).parity == parity) emulator::wait_as(emulator::POLLING);
}

void start_bulk_copy(unsigned shared, const void* global, int bytes, unsigned barrier) {
    require_16_byte_alignment((const char*)global + bytes % 16);
    char* target = in_shared(shared, bytes, 16);
    memset(target, 0xa5, bytes);
    bulk_copies.push_back({target, {(const char*)global, (const char*)global + bytes}, barrier});
}

void before_products() { products[threadIdx.x].fenced = true; }

void start_product(int (&dots)[16][4], unsigned long long a, unsigned long long b, int adds) {
    if (!products[threadIdx.x].fenced) emulator::fault = "a product starts with no fence";
    products[threadIdx.x].started.push_back({dots[0], a, b, adds});
}

void commit_products() { products[threadIdx.x].committed.push_back(std::move(products[threadIdx.x].started)); }

// 32 bytes of a line. A descriptor has the start in bits 0 to 13 and the stride of eight lines in bits 32 to 45, both
// in units of 16 bytes. Mode 1, in bits 62 and 63, is the 128-byte swizzle: address bits 7 to 9 flip bits 4 to 6.
void read_line(unsigned long long descriptor, int line, unsigned* words) {
    if (descriptor >> 62 != 1) emulator::fault = "only the 128-byte swizzle is emulated";
    for (int piece = 0; piece < 2; piece++) {
        unsigned address = 16 * ((descriptor & 0x3fff) + line / 8 * (descriptor >> 32 & 0x3fff) + line % 8 * 8 + piece);
        memcpy(words + 4 * piece, in_shared(address ^ (address >> 3 & 0x70), 16, 16), 16);
    }
}

// CUTLASS's CLayout_64x128 maps (thread % 4, thread / 4 % 8, warp) and (i % 2, i / 2 % 2, i / 4) to an index in a
// column-major matrix of 64 x 128, with the strides (128, 1, 16) and (64, 8, 512).
void finish_oldest_commit(void* const* all) {
#if BITS
    typedef BitTraits Traits;
#else
    typedef Int8Traits Traits;
#endif
    auto lanes = (Products* const*)all;
    int warp = (lanes[0] - products) / 32 % 4;
    for (Product product : lanes[0]->committed.front()) {
        unsigned A[16][8], B[128][8];
        for (int line = 0; line < 16; line++) read_line(product.a, 16 * warp + line, A[line]);
        for (int line = 0; line < 128; line++) read_line(product.b, line, B[line]);
        for (int lane = 0; lane < 32; lane++) {
            int* dots = lanes[lane]->committed.front()[0].dots;
            for (int i = 0; i < 64; i++) {
                int index = lane % 4 * 128 + lane / 4 + warp * 16 + i % 2 * 64 + i / 2 % 2 * 8 + i / 4 * 512;
                dots[i] = (product.adds ? dots[i] : 0u) + Traits::dot(A[index % 16], B[index / 64]);
            }
        }
    }
    for (int lane = 0; lane < 32; lane++) lanes[lane]->committed.pop_front();
}

void wait_for_commits(unsigned may_be_left) {
    emulator::wait_as(emulator::POLLING);  // Other warps may overtake this one.
    while (products[threadIdx.x].committed.size() > may_be_left)
        emulator::with_whole_warp(finish_oldest_commit, &products[threadIdx.x]);
}

void wait_for_all_but_the_last_commit() { wait_for_commits(1); }

void wait_for_products(int (&)[16][4]) {
    wait_for_commits(0);
    products[threadIdx.x].fenced = false;
}

}  // namespace
