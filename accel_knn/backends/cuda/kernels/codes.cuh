// The forms in which the tensor cores read rows. docs/gpu.md derives the constants.
#include "candidates.cuh"
#include "formulas.cuh"

constexpr double ALLOWANCE = 0x1p-19;      // for float32 arithmetic, as a share of each squared length in it
constexpr double SMALLEST_STEP = 0x1p-60;  // keeps products from underflowing
constexpr double LARGEST_VALUE = 0x1p40;   // keeps them from overflowing; rows beyond it are never screened out

struct alignas(16) Int8Summary {
    float base, step, residual;
};

struct alignas(16) BitSummary {
    int ones;
};

// `width` bytes for each row, padded with zeros, and one summary.
template <class Summary> struct Codes {
    signed char* bytes;
    Summary* summaries;
    int64 rows, width;
};
