// The instructions that C++ has no words for. The tests' emulator supplies its own versions of these functions.
#ifdef __CUDACC__

// CuPy compiles with -ftz=true, under which a plain cast would turn float32 subnormals into zero.
__device__ __forceinline__ double widen(float value) {
    double wide;
    asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
    return wide;
}

__device__ __forceinline__ double widen_float16(unsigned short bits) {
    double wide;
    asm("cvt.f64.f16 %0, %1;" : "=d"(wide) : "h"(bits));
    return wide;
}

__device__ __forceinline__ unsigned narrow_to_bits(double value) {
    float narrow;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(narrow) : "d"(value));
    return __float_as_uint(narrow);
}

// Within a relative 2⁻²², and with no branch.
__device__ __forceinline__ float approximate_root(float value) {
    float root;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(value));
    return root;
}

// Stores 16 aligned bytes that will not be read again soon, so that they push nothing else out of the cache.
__device__ __forceinline__ void store_past_cache(void* global, const void* bytes) {
    uint4 words;
    memcpy(&words, bytes, 16);
    __stcs((uint4*)global, words);
}

#if __CUDA_ARCH__ >= 800

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
    return (unsigned)__cvta_generic_to_shared(pointer);
}

// The bytes may arrive at any time. They are there once this thread has called finish_copies.
__device__ __forceinline__ void start_copy_of_16_bytes(void* shared, const void* global) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :: "r"(shared_address(shared)), "l"(__cvta_generic_to_global(global)) : "memory");
}

__device__ __forceinline__ void finish_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// Lanes 8m to 8m + 7 point at the 16-byte lines of matrix m. Lane l gets word l % 4 of line l / 4 of each.
__device__ __forceinline__ void load_four_matrices(unsigned (&words)[4], const void* line) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(line)) : "memory");
}

// Both products multiply 16 lines of 32 bytes (a) by 8 lines of 32 bytes (b). With g = lane / 4 and t = lane % 4:
//     a[i] is word t + 4 (i / 2) of line g + 8 (i % 2)
//     b0 and b1 are words t and t + 4 of line g
//     sums[i] belongs to line g + 8 (i / 2) of a and line 2 t + i % 2 of b
__device__ __forceinline__ void add_int8_products(int (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

__device__ __forceinline__ void add_common_bits(int (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm volatile("mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#endif
#endif
