// CUDA's keywords and built-in functions, and the instructions of kernels/ptx.cuh, for a C++ compiler.
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "scheduler.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

namespace {

template <class To, class From> To same_bits(From value) { return __builtin_bit_cast(To, value); }

unsigned __float_as_uint(float value) { return same_bits<unsigned>(value); }
float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
long long __double_as_longlong(double value) { return same_bits<long long>(value); }
double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
int __popc(unsigned bits) { return __builtin_popcount(bits); }
int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
int __ffs(int bits) { return __builtin_ffs(bits); }
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a > b ? a : b; }
template <class T> T atomicAdd(T* address, T value) { return (*address += value) - value; }
int __vimax3_s32(int a, int b, int c) { return max(max(a, b), c); }
template <class T> void atomicMax(T* address, T value) { *address = max(*address, value); }
void atomicOr(unsigned* address, unsigned bits) { *address |= bits; }
float __fdividef(float a, float b) { return nextafterf(a / b, a / b * (emulator::chance() % 3)); }  // an approximation
int __float2int_rd(float x) { return x != x ? 0 : fmax(-0x1p31, fmin(floor(x), 0x1p31 - 1)); }
void __syncthreads() { emulator::wait_as(emulator::AT_BARRIER); }

int __syncthreads_or(int vote) {
    emulator::votes_cast |= vote != 0;
    __syncthreads();
    return emulator::votes_counted;
}

void with_all_lanes(unsigned mask, emulator::WarpOperation operation, void* own_operands) {
    if (mask != 0xffffffff) emulator::fault = "instructions for part of a warp are not emulated";
    emulator::with_whole_warp(operation, own_operands);
}

void __syncwarp() { emulator::with_whole_warp([](void* const*) {}, nullptr); }

template <class T> T __shfl_sync(unsigned mask, T value, int source) {
    struct Operands { T given, received; int source; } own = {value, value, source & 31};
    with_all_lanes(mask, [](void* const* all) {
        auto lanes = (Operands* const*)all;
        for (int lane = 0; lane < 32; lane++) lanes[lane]->received = lanes[lanes[lane]->source]->given;
    }, &own);
    return own.received;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip) {
    return __shfl_sync(mask, value, threadIdx.x ^ flip);
}

unsigned __ballot_sync(unsigned mask, int vote) {
    unsigned votes = vote != 0;
    with_all_lanes(mask, [](void* const* all) {
        auto lanes = (unsigned* const*)all;
        unsigned votes = 0;
        for (int lane = 0; lane < 32; lane++) votes |= *lanes[lane] << lane;
        for (int lane = 0; lane < 32; lane++) *lanes[lane] = votes;
    }, &votes);
    return votes;
}

int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }

double widen(float value) { return value; }

double widen_float16(unsigned short bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size =
        exponent == 31 ? (fraction ? NAN : INFINITY) : ldexp(exponent ? 1024 + fraction : 2 * fraction, exponent - 25);
    return bits >> 15 ? -size : size;
}

// A card need not keep a NaN's payload, so neither does this.
unsigned narrow_to_bits(double value) { return value == value ? same_bits<unsigned>((float)value) : 0x7fffffff; }

void require_16_byte_alignment(const void* address) {
    if ((uintptr_t)address % 16) emulator::fault = "misaligned address";
}

// Each copy lands at the first or the last moment that it may.
struct Copy { void* target; const void* source; };
std::vector<Copy> copies_in_flight[emulator::MOST_THREADS];

void start_copy_of_16_bytes(void* shared, const void* global) {
    require_16_byte_alignment(shared);
    require_16_byte_alignment(global);
    if (emulator::chance() % 2) memcpy(shared, global, 16);
    else copies_in_flight[threadIdx.x].push_back({shared, global});
}

void finish_copies() {
    for (Copy copy : copies_in_flight[threadIdx.x]) memcpy(copy.target, copy.source, 16);
    copies_in_flight[threadIdx.x].clear();
}

// The layouts below are written with the strides of CUTLASS's traits, not as the kernels think of them.

// Copy_Traits<SM75_U32x4_LDSM_N>: lane l's line is bits 128 l onwards, and its word w is bits 32 l + 1024 w onwards.
void load_four_matrices(unsigned (&words)[4], const void* line) {
    struct Operands { unsigned* words; const unsigned* line; } own = {words, (const unsigned*)line};
    require_16_byte_alignment(line);
    emulator::with_whole_warp([](void* const* all) {
        auto lanes = (Operands* const*)all;
        for (int lane = 0; lane < 32; lane++)
            for (int word = 0; word < 4; word++) {
                int bit = 32 * lane + 1024 * word;
                lanes[lane]->words[word] = lanes[bit / 128]->line[bit % 128 / 32];
            }
    }, &own);
}

// An MMA_Traits layout maps (lane % 4, lane / 4, register) to an index in a column-major matrix, 16 x K for A,
// 8 x K for B and 16 x 8 for C. In all of them lane / 4 has stride 1, and a register's items are consecutive in K.
struct Int8Traits {  // SM80_16x8x32_S32S8S8S32_TN
    static constexpr int ITEMS_IN_WORD = 4, A_LANE = 64, A_WORD[2] = {8, 256}, B_LANE = 32, B_WORD = 128;
    static int dot(const unsigned* a, const unsigned* b) {
        int sum = 0;
        for (int k = 0; k < 32; k++) sum += ((const int8_t*)a)[k] * ((const int8_t*)b)[k];
        return sum;
    }
};

struct BitTraits {  // SM80_16x8x256_S32U1U1S32_TN_XORPOPC, whose layouts the and.popc form shares
    static constexpr int ITEMS_IN_WORD = 32, A_LANE = 512, A_WORD[2] = {8, 2048}, B_LANE = 256, B_WORD = 1024;
    static int dot(const unsigned* a, const unsigned* b) {
        int sum = 0;
        for (int word = 0; word < 8; word++) sum += __popc(a[word] & b[word]);
        return sum;
    }
};

template <class Traits> void multiply_and_add(int* sums, const unsigned* a, unsigned b0, unsigned b1) {
    struct Operands { int* sums; const unsigned* a; unsigned b[2]; } own = {sums, a, {b0, b1}};
    emulator::with_whole_warp([](void* const* all) {
        auto lanes = (Operands* const*)all;
        unsigned A[16][8], B[8][8];
        for (int lane = 0; lane < 32; lane++) {
            for (int i = 0; i < 4; i++) {
                int of_word = i % 2 * Traits::A_WORD[0] + i / 2 * Traits::A_WORD[1];
                int index = lane % 4 * Traits::A_LANE + lane / 4 + of_word;
                A[index % 16][index / 16 / Traits::ITEMS_IN_WORD] = lanes[lane]->a[i];
            }
            for (int i = 0; i < 2; i++) {
                int index = lane % 4 * Traits::B_LANE + lane / 4 + i * Traits::B_WORD;
                B[index % 8][index / 8 / Traits::ITEMS_IN_WORD] = lanes[lane]->b[i];
            }
        }
        for (int lane = 0; lane < 32; lane++)
            for (int i = 0; i < 4; i++) {
                int index = lane % 4 * 32 + lane / 4 + i % 2 * 16 + i / 2 * 8;  // SM80_16x8_Row
                lanes[lane]->sums[i] += (unsigned)Traits::dot(A[index % 16], B[index / 16]);
            }
    }, &own);
}

void add_int8_products(int (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    multiply_and_add<Int8Traits>(sums, a, b0, b1);
}

void add_common_bits(int (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    multiply_and_add<BitTraits>(sums, a, b0, b1);
}

float approximate_root(float value) { return sqrtf(value) * (1 + 0x1p-23f); }

void store_past_cache(void* global, const void* bytes) {
    require_16_byte_alignment(global);
    memcpy(global, bytes, 16);
}

}  // namespace
