// The smallest entries of each row of a matrix, which is read once. Compiled for ITEM_BYTES.
#include "arrays.cuh"
#include "buffers.cuh"

template <int BYTES> struct Unsigned;
template <> struct Unsigned<1> { typedef unsigned char Type; };
template <> struct Unsigned<2> { typedef unsigned short Type; };
template <> struct Unsigned<4> { typedef unsigned Type; };
template <> struct Unsigned<8> { typedef uint64 Type; };
typedef Unsigned<ITEM_BYTES>::Type Bits;

constexpr Bits TOP_BIT = (Bits)1 << (8 * ITEM_BYTES - 1);
constexpr Bits ALL_BITS = TOP_BIT | (TOP_BIT - 1);
constexpr int KEY_SHIFT = 64 - 8 * ITEM_BYTES;  // A radix selection starts from the first byte of an `Entry`'s key.
constexpr int RUN = 16 / ITEM_BYTES;            // entries in one load
constexpr int HELD = 16;                        // entries that a thread has in its registers at once
constexpr int SHARED_SLOTS = 3584;              // of a buffer, which with the selection's tallies stays under 48 KB
constexpr int RESIDENT_BLOCKS = ITEM_BYTES == 8 ? 2 : 3;

struct alignas(16) Run {
    Bits items[RUN];
};

// Turns entries into unsigned integers that order as they do, or the other way round. Both zeros get the same key.
struct Order {
    bool of_floats;
    Bits flipped, infinite;

    INLINE Order(const Matrix& matrix, bool largest)
        : of_floats(matrix.holds_floats()),
          flipped((matrix.holds_signed_integers() ? TOP_BIT : 0) ^ (largest ? ALL_BITS : 0)),
          infinite(matrix.type == FLOAT64 ? 0x7ffull << 52 : matrix.type == FLOAT32 ? 0xffull << 23
                   : matrix.type == FLOAT16 ? 0x7c00 : 0x7f80) {}

    static INLINE Bits size(Bits item) { return item & (TOP_BIT - 1); }
    INLINE Bits key(Bits item) const {
        Bits of_float = item & TOP_BIT ? -item : item | TOP_BIT;
        return (of_floats ? of_float : item) ^ flipped;
    }
};

// Each row is cut into `segments` that have at least k entries each, and a block takes one. `columns` gets the k best
// of each segment in turn, sorted. A block keeps its candidates in `capacity` slots, which must be more than k unless
// they hold its whole segment. They lie in shared memory if `spare` is null.
KERNEL_WITH_BLOCKS(RESIDENT_BLOCKS)
select_entries(Matrix matrix, int64 largest, int64 k, int64 segments, Buffer spare, int64 capacity, int64* columns,
               int* found_nan) {
    __shared__ uint64 shared_keys[SHARED_SLOTS];
    __shared__ int shared_columns[SHARED_SLOTS];
    __shared__ unsigned count;
    unsigned row = blockIdx.x / (unsigned)segments, segment = blockIdx.x % (unsigned)segments;
    int first = matrix.columns * segment / segments, end = matrix.columns * (segment + 1) / segments;
    int room = spare.keys ? capacity : at_most(capacity, SHARED_SLOTS);
    Buffer buffer = {shared_keys, shared_columns};
    if (spare.keys) buffer = {spare.keys + blockIdx.x * capacity, spare.rows + blockIdx.x * capacity};
    if (threadIdx.x == 0) count = 0;
    __syncthreads();

    Order order(matrix, largest);
    Bits bound = ALL_BITS, largest_size = 0;
    int bound_column = end;
    const Bits* entries = &matrix.item<Bits>(row, 0);
    // Runs start at multiples of 16 bytes. Those that cross an end of the segment are read entry by entry.
    bool is_dense = matrix.column_stride == ITEM_BYTES;
    int lead = is_dense ? (uint64)(entries + first) % 16 / ITEM_BYTES : 0;
    for (int start = first - lead; start < end; start += THREADS * HELD) {
        auto column_of = [&](int i) { return start + (i / RUN * THREADS + (int)threadIdx.x) * RUN + i % RUN; };
        Run runs[HELD / RUN];
        unsigned waiting = 0;  // a bit for each of this thread's entries that may belong in the buffer
#pragma unroll
        for (int i = 0; i < HELD; i += RUN) {
            int column = column_of(i);
            if (is_dense && column >= first && column + RUN <= end) {
                runs[i / RUN] = *(const Run*)(entries + column);
                waiting |= ((1u << RUN) - 1) << i;
                continue;
            }
#pragma unroll
            for (int j = 0; j < RUN; j++) {
                bool exists = column + j >= first && column + j < end;
                int64 offset = (column + j) * matrix.column_stride;
                runs[i / RUN].items[j] = exists ? *(const Bits*)((const char*)entries + offset) : 0;
                waiting |= exists << (i + j);
            }
        }
        Bits keys[HELD];
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            Bits item = runs[i / RUN].items[i % RUN];
            largest_size = Largest::combine(largest_size, Order::size(item));
            keys[i] = order.key(item);
        }

        // Entries that find the buffer full wait until it has been cut down to the best k, and are tested again.
        while (true) {
#pragma unroll
            for (int i = 0; i < HELD; i++)
                if (keys[i] > bound || (keys[i] == bound && column_of(i) > bound_column)) waiting &= ~(1u << i);
            if (waiting) {
                unsigned slot = atomicAdd(&count, (unsigned)__popc(waiting));
#pragma unroll
                for (int i = 0; i < HELD; i++)
                    if (waiting >> i & 1 && slot < room) {
                        buffer.put(slot++, {(uint64)keys[i] << KEY_SHIFT, column_of(i)});
                        waiting &= ~(1u << i);
                    }
            }
            if (!__syncthreads_or(waiting != 0)) break;
            Entry last = keep_smallest(buffer, room, k);
            bound = last.key >> KEY_SHIFT;
            bound_column = last.row;
            if (threadIdx.x == 0) count = k;
            __syncthreads();
        }
    }
    if (order.of_floats && largest_size > order.infinite) *found_nan = 1;

    int held = at_most(count, room);
    if (held > k) keep_smallest(buffer, held, k);
    sort(buffer, k);
    for (int place = threadIdx.x; place < k; place += THREADS) columns[blockIdx.x * k + place] = buffer.rows[place];
}
