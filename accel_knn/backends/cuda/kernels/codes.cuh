// The forms in which the screens read rows. source.py defines ALLOWANCE, SMALLEST_STEP and LARGEST_VALUE from
// backends/quantisation.py, and docs/bounds.md derives them.
#include "arrays.cuh"
#include "quantisation"

// What a screen needs to know of a quantised row, besides its code.
struct alignas(16) Int8Summary {
    float step;      // The row is close to this times its code.
    float residual;  // at least the distance between the two
    float length;    // at least the length of step times code; infinite for a row too large to be encoded
    float base;      // about length² - residual²; minus infinity for such a row
};

struct alignas(16) BitSummary {
    int ones;
};

// `width` items for each row, padded with zeros, and one summary.
template <class Summary, class Item = signed char> struct Codes {
    Item* items;
    Summary* summaries;
    int64 rows, width;

    INLINE Item* of(int64 row) const { return items + row * width; }
};

// Codes are made from (value - centre) * scale.
struct Frame {
    const double* centre;
    double scale;
};

// What queries have besides their int8 codes.
struct QueryExtras {
    Codes<Int8Summary, short> fine;  // 16-bit codes, whose residuals are next to nothing
    double* values;                  // as the formula reads them, `fine.width` for each query
    double* shifts;                  // for inner products: at least the product with the centre, in the frame's unit
};
