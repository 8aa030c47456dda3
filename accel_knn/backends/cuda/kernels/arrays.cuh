// Reads and writes arrays of any real type and any strides, so that none has to be converted first.
#include "ptx.cuh"
#include "threads.cuh"

enum Type { FLOAT32, FLOAT64, FLOAT16, BFLOAT16, BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64 };

struct Float16 {
    unsigned short bits;

    INLINE unsigned float32_bits() const {
        unsigned sign = (unsigned)(bits >> 15) << 31;
        unsigned exponent = bits >> 10 & 31;
        unsigned fraction = bits & 1023;
        if (exponent == 0) return sign | __float_as_uint(fraction * (1.0f / (1 << 24)));
        return sign | (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
    }
};

struct BFloat16 {
    unsigned short bits;

    INLINE unsigned float32_bits() const { return (unsigned)bits << 16; }
};

INLINE double to_double(float item) { return widen(item); }
INLINE double to_double(Float16 item) { return widen_float16(item.bits); }
INLINE double to_double(BFloat16 item) { return widen(__uint_as_float(item.float32_bits())); }
template <class Item> INLINE double to_double(Item item) { return item; }

INLINE unsigned float64_to_float32_bits(double value) {
    if (value == value) return narrow_to_bits(value);
    uint64 bits = __double_as_longlong(value);  // A NaN keeps its sign and payload, as it does on a CPU.
    return (unsigned)(bits >> 63 << 31) | 0x7fc00000 | (unsigned)(bits >> 29 & 0x3fffff);
}

INLINE bool overflows_float32(double value) { return (narrow_to_bits(value) & 0x7fffffff) == 0x7f800000; }

// Strides are in bytes.
struct Matrix {
    char* data;
    int64 rows, columns, row_stride, column_stride, type, item_bytes;

    template <class T> INLINE T& item(int64 row, int64 column) const {
        return *(T*)(data + row * row_stride + column * column_stride);
    }

    INLINE bool holds_floats() const { return type <= BFLOAT16; }
    INLINE bool holds_signed_integers() const { return type >= INT8 && type <= INT64; }

    INLINE uint64 raw(int64 row, int64 column) const {
        if (item_bytes == 4) return item<unsigned>(row, column);
        if (item_bytes == 8) return item<uint64>(row, column);
        return item_bytes == 2 ? item<unsigned short>(row, column) : item<unsigned char>(row, column);
    }

    INLINE int64 signed_integer(int64 row, int64 column) const {
        int unused = 64 - 8 * item_bytes;
        return (int64)(raw(row, column) << unused) >> unused;
    }

    INLINE double value(int64 row, int64 column) const {
        if (type == FLOAT32) return to_double(item<float>(row, column));
        if (type == FLOAT64) return item<double>(row, column);
        if (type == FLOAT16) return to_double(item<Float16>(row, column));
        if (type == BFLOAT16) return to_double(item<BFloat16>(row, column));
        return holds_signed_integers() ? (double)signed_integer(row, column) : (double)raw(row, column);
    }

    INLINE unsigned float32_bits(int64 row, int64 column) const {
        if (type == FLOAT32) return item<unsigned>(row, column);
        if (type == FLOAT16) return item<Float16>(row, column).float32_bits();
        if (type == BFLOAT16) return item<BFloat16>(row, column).float32_bits();
        return float64_to_float32_bits(value(row, column));
    }

    INLINE void store_raw(int64 row, int64 column, uint64 bits) const {
        if (item_bytes == 4) item<unsigned>(row, column) = bits;
        else if (item_bytes == 8) item<uint64>(row, column) = bits;
        else if (item_bytes == 2) item<unsigned short>(row, column) = bits;
        else item<unsigned char>(row, column) = bits;
    }

    // Only for the types that results have: float32, float64 and integers.
    INLINE void store(int64 row, int64 column, double number) const {
        if (type == FLOAT32) item<unsigned>(row, column) = narrow_to_bits(number);
        else if (type == FLOAT64) item<double>(row, column) = number;
        else store_raw(row, column, (int64)number);
    }
};

// Scales a row to unit length: first by a power of two that keeps its length within range, then by a factor.
struct UnitScale {
    double factor;
    int64 exponent;

    INLINE double of(double value) const { return (exponent ? ldexp(value, (int)exponent) : value) * factor; }
};

// Rows as their metric reads them. For a metric of bits, the values are 32-bit words.
struct Rows {
    Matrix values;
    UnitScale* units;  // null unless the metric compares unit vectors

    INLINE double value(int64 row, int64 column) const {
        double given = values.value(row, column);
        return units ? units[row].of(given) : given;
    }

    INLINE void read(int64 row, int64 column, double& number) const { number = value(row, column); }
    INLINE void read(int64 row, int64 column, unsigned& word) const { word = values.item<unsigned>(row, column); }
};
