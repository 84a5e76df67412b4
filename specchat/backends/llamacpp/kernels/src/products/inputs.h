// A token's activations, rounded to eight bits for products with quantised weights.
#pragma once

#include "vector.h"

struct InputBlock {
    static constexpr int COLUMNS = 32;

    int32_t fours[COLUMNS / 4];  // Signed bytes, within 127 of zero.
    float scale;
    union {               // For weights that have an offset, the sum
        float sum;        // of the rounded values; or,
        int16_t sums[2];  // in the K types, of the bytes here and in the next block but one.
    };
    int32_t starts[2];  // For each span of weights: the start of a sum, which cancels their bias.
};

// The inputs to a block of a K type share one scale, so that its spans add up as whole numbers.
template <class Format>
constexpr int SHARING_A_SCALE = Format::HAS_FACTORS ? Format::COLUMNS / InputBlock::COLUMNS : 1;

// Fills the blocks that share a scale.
template <class Format>
INLINE void quantise(const float *values, InputBlock *blocks) {
    constexpr int BLOCKS = SHARING_A_SCALE<Format>, BIAS = Format::BIAS;
    const float size = largest_size<BLOCKS * InputBlock::COLUMNS>(values);
    const float inverse = size > 1e-36f ? 127 / size : 0;  // Below that, it would overflow.
    for (int n = 0; n < BLOCKS; n++, values += InputBlock::COLUMNS) {
        InputBlock &block = blocks[n];
        const auto [first, last] = round_to_bytes(values, inverse, block.fours);
        const int sum = first[0] + last[0] + first[1] + last[1];
        block.scale = size / 127;
        if (Format::HAS_FACTORS)
            blocks[n & ~2].sums[n / 2 % 2] = sum;
        else
            block.sum = block.scale * float(sum);
        if (Format::SPAN == InputBlock::COLUMNS) {
            block.starts[0] =
                Narrow::start(-BIAS * (first[0] + first[1]), -BIAS * (last[0] + last[1]));
        } else {
            block.starts[0] = Narrow::start(-BIAS * first[0], -BIAS * last[0]);
            block.starts[1] = Narrow::start(-BIAS * first[1], -BIAS * last[1]);
        }
    }
}
