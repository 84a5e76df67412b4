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

// Uses AVX2 in every form, since it takes a small share of the time.
template <int SPAN, int BIAS>
void quantise(const float *values, InputBlock &block) {
    __m256 parts[4];
    __m256i largest = _mm256_setzero_si256();  // Compared as integers, so that a NaN wins.
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        parts[i] = _mm256_loadu_ps(values + 8 * i);
        largest = _mm256_max_epi32(largest, __m256i(parts[i]) & _mm256_set1_epi32(INT32_MAX));
    }
    __m128i top =
        _mm_max_epi32(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
    top = _mm_max_epi32(top, _mm_shuffle_epi32(top, 0x4E));
    const float size = __m128(_mm_max_epi32(top, _mm_shuffle_epi32(top, 0xB1)))[0];
    const float inverse = size > 1e-36f ? 127 / size : 0;  // Below that, it would overflow.

    __m256i whole[4];
    UNROLLED_FOR (int i = 0; i < 4; i++) whole[i] = _mm256_cvtps_epi32(parts[i] * inverse);
    const __m256i shuffled = _mm256_packs_epi16(_mm256_packs_epi32(whole[0], whole[1]),
                                                _mm256_packs_epi32(whole[2], whole[3]));
    const __m256i bytes =
        _mm256_permutevar8x32_epi32(shuffled, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    store(block.fours, bytes);

    // For each 16 columns, the sums of the first two and of the last two of every four.
    __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
    pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0x4E));
    const __v16hi sums = __v16hi(_mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0xB1)));
    block.scale = size / 127;
    block.sum = block.scale * float(sums[0] + sums[1] + sums[8] + sums[9]);
    if (SPAN == InputBlock::COLUMNS) {
        block.starts[0] = Narrow::start(-BIAS * (sums[0] + sums[8]), -BIAS * (sums[1] + sums[9]));
    } else {
        block.starts[0] = Narrow::start(-BIAS * sums[0], -BIAS * sums[1]);
        block.starts[1] = Narrow::start(-BIAS * sums[8], -BIAS * sums[9]);
    }
}
