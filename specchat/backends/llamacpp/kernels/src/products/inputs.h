// A token's activations, rounded to eight bits for products with quantised weights.
#pragma once

#include "vector.h"

struct InputBlock {
    static constexpr int COLUMNS = 32;

    int32_t fours[COLUMNS / 4];  // Signed bytes, within 127 of zero.
    float scale;
    float sum;          // Of the rounded values, for weights that have an offset.
    int32_t starts[2];  // For each span of weights: the start of a sum, which cancels their bias.
};

template <int SPAN, int BIAS>
void quantise(const float *values, InputBlock &block) {
    const float size = largest_size(values);
    const float inverse = size > 1e-36f ? 127 / size : 0;  // Below that, it would overflow.
    const auto [first, last] = round_to_bytes(values, inverse, block.fours);
    block.scale = size / 127;
    block.sum = block.scale * float(first[0] + last[0] + first[1] + last[1]);
    if (SPAN == InputBlock::COLUMNS) {
        block.starts[0] = Narrow::start(-BIAS * (first[0] + first[1]), -BIAS * (last[0] + last[1]));
    } else {
        block.starts[0] = Narrow::start(-BIAS * first[0], -BIAS * last[0]);
        block.starts[1] = Narrow::start(-BIAS * first[1], -BIAS * last[1]);
    }
}
