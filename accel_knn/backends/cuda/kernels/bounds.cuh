// What each screen makes of a dot product between codes. docs/bounds.md proves that none rules out a row that belongs.
//
// A query's `reach` is its bound in the screen's own terms: see reaches.cuh. Each struct has these functions.
//
//     least_dot(query, reach, tile)        a row of the tile with a lower dot product is out of reach
//     score(dot, query, step, square)      orders a query's rows by the distances between their codes
//     likely(score, query, row, margin)    the pair's reach, as estimated, plus `margin` times the most that it is off
//     at_least(score, query, row)          the pair's reach is no lower; bits need none, since their counts are exact
#include "codes.cuh"

constexpr float SLACK = ALLOWANCE;

// The least whole number of steps², or one fewer, that makes up `product`. It saturates.
INLINE int in_steps(float product, Summary query, Summary tile) {
    return __float2int_rd(product * __fdividef(1, query.step) * __fdividef(1, tile.step));
}

// The distance between two codes, less both residuals, is at most the distance between the rows.
struct EuclideanBound {
    static INLINE int least_dot(Summary query, float reach, Summary tile) {
        float farthest = reach + query.residual + tile.residual;
        return in_steps(0.5f * fmaf(-farthest, farthest, query.square + tile.square), query, tile);
    }

    static INLINE float score(int dot, Summary query, float step, float square) {
        return fmaf((float)dot, -2 * query.step * step, square);
    }

    static INLINE float likely(float score, Summary query, Summary row, float margin) {
        float rounding = 2 * SLACK * (query.length * query.length + row.length * row.length);
        float noise = query.residual * query.residual + row.residual * row.residual;
        return sqrtf(fmaxf(score + query.square, 0) + rounding + noise) + margin * (query.residual + row.residual);
    }

    static INLINE float at_least(float score, Summary query, Summary row) {
        return sqrtf(fmaxf(score + query.square, 0)) - (query.residual + row.residual);
    }
};

// By Cauchy-Schwarz, each side's residual changes a product by at most itself times the other side's length.
struct ProductBound {
    static INLINE float error(Summary query, Summary row) {
        float length = query.length + query.residual;
        return fmaf((1 + SLACK) * length, row.residual, ((1 + SLACK) * query.residual + SLACK * length) * row.length);
    }

    static INLINE int least_dot(Summary query, float reach, Summary tile) {
        return in_steps(-reach - error(query, tile), query, tile);
    }

    static INLINE float score(int dot, Summary query, float step, float) { return (float)dot * (-query.step * step); }

    static INLINE float likely(float score, Summary query, Summary row, float margin) {
        return score + margin * error(query, row) + SLACK * query.length * row.length;
    }

    static INLINE float at_least(float score, Summary query, Summary row) { return score - error(query, row); }
};

// The dot product of two rows of bits is the number of ones that they share, and their other ones differ.
// The reach is a whole number of bits, and float32 holds all these counts exactly.
struct HammingBound {
    static INLINE int least_dot(Summary query, float reach, Summary tile) {
        return __float2int_rd(0.5f * (query.square - reach + 1 + tile.square));
    }

    static INLINE float score(int dot, Summary, float, float ones) { return fmaf((float)dot, -2, ones); }
    static INLINE float likely(float score, Summary query, Summary, float) { return score + query.square; }
};

// The distance depends only on the overlap, dot / (both rows' ones), and falls as that grows. The reach is minus that.
struct OverlapBound {
    static INLINE int least_dot(Summary query, float reach, Summary tile) {
        return -__float2int_rd(reach * (query.square + tile.square));
    }

    static INLINE float score(int dot, Summary query, float, float ones) {
        return query.square + ones > 0 ? __fdividef(-(float)dot, query.square + ones) : -0.5f;
    }

    static INLINE float likely(float score, Summary, Summary, float) { return score * (1 - SLACK); }
};

// For a kernel that computes each pair's exact distance.
struct NoBound {};
