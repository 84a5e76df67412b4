// Turns one query's scores into weights, with results that do not depend on which lane holds which.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "vector.h"

// For x <= 0. Results too small to matter become zero, which keeps slow subnormal numbers out.
INLINE Floats exponential(Floats x) {
    constexpr float ROUNDER = 0x1.8p23f;  // Adding it leaves a whole number in the low bits.
    const Floats shifted = multiply_add(x, splat(1.44269504f), splat(ROUNDER)),
                 n = shifted - ROUNDER;
    Floats rest = multiply_add(n, splat(-0.693145752f), x);  // Ln 2, in two parts.
    rest = multiply_add(n, splat(-1.42860677e-6f), rest);
    Floats series = splat(1.0f / 720);
    UNROLLED_FOR (const float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f})
        series = multiply_add(series, rest, splat(term));
    const Floats power_of_two = Floats((Words(shifted) << 23) + Words(splat(1.0f)));
    return x < -40.0f ? Floats{} : series * power_of_two;
}

INLINE Floats hyperbolic_tangent(Floats x) {
    const Words sign = Words(x) & 0x80000000u;
    const Floats small = exponential(-2.0f * Floats(Words(x) ^ sign));
    return Floats(Words((1.0f - small) / (1.0f + small)) | sign);
}

struct Softmax {
    float scale, cap;  // No cap if zero.
    float slope;       // Multiplies the mask, for ALiBi.
    float sink;        // A score with no value behind it, or minus infinity.

    // Replaces `count` scores by weights. Returns the factor that makes them add up to one.
    float weigh(float *scores, const uint16_t *mask, size_t count) const {
        Floats tops = splat(std::max(sink, -FLT_MAX));
        for (size_t n = 0; n < count; n += LANES) {
            const Floats bias = load_halves(mask + n);
            Floats score = load<Floats>(scores + n) * scale;
            if (cap != 0) score = cap * hyperbolic_tangent(score * (1 / cap));
            score = bias == -INFINITY ? bias : multiply_add(bias, splat(slope), score);
            tops = score > tops ? score : tops;
            store(scores + n, score);
        }
        float top = tops[0];
        for (int lane = 1; lane < LANES; lane++) top = std::max(top, tops[lane]);

        // Added as whole numbers, whose sum is the same in any order.
        constexpr float UNIT = 0x1p30f;
        Longs sums = {};
        for (size_t n = 0; n < count; n += LANES) {
            const Floats weights = exponential(load<Floats>(scores + n) - top);
            store(scores + n, weights);
            const Longs pairs = Longs(
                __builtin_convertvector(multiply_add(weights, splat(UNIT), splat(0.5f)), Ints));
            sums += (pairs & UINT32_MAX) + (pairs >> 32);
        }
        uint64_t sum = 0;
        for (int pair = 0; pair < LANES / 2; pair++) sum += sums[pair];
        const float total = float(sum) / UNIT + exponential(splat(sink - top))[0];
        return total == 0 ? 0 : 1 / total;
    }
};
