// The inner loops: one panel of weights times a few tokens, with the sums in registers.
//
// Each sum runs over the columns in order, and meets no other. So a token's result has the same
// bits whatever shares its tile, and whichever thread computes it.
#pragma once

#include <type_traits>

#include "products/formats.h"
#include "products/inputs.h"

constexpr int MOST_TOKENS = 6;  // In one tile. Each takes two registers, and AVX2 has 16.

// Calls `tile(size, first)` for near-equal tiles that cover `tokens`. `size` is a constant.
template <class Tile>
INLINE void for_each_tile(int tokens, Tile tile) {
    for (int first = 0, left = divide_up(tokens, MOST_TOKENS); left; left--) {
        const int size = divide_up(tokens - first, left);
        const auto run = [&](auto constant) {
            if (size == constant) tile(constant, first);
        };
        run(std::integral_constant<int, 1>()), run(std::integral_constant<int, 2>());
        run(std::integral_constant<int, 3>()), run(std::integral_constant<int, 4>());
        run(std::integral_constant<int, 5>()), run(std::integral_constant<int, 6>());
        first += size;
    }
}

// A tile calls `step` at even intervals, so that memory streams while it computes.
struct PanelPrefetcher {
    const uint8_t *at;
    int bytes;  // For each step.

    INLINE void step() {
        for (int line = 0; line < bytes; line += CACHE_LINE) prefetch(at + line);
        at += bytes;
    }
};

// One token's results for the rows of a panel.
using Totals = Floats[SIDES];
using Sums = Ints[SIDES];

// The dot products of one span of a block with `TOKENS` inputs, as their span number `within`.
template <class Format, int TOKENS>
INLINE void dot_span(const Format (&weights)[SIDES], size_t span, int within,
                     const InputBlock *const (&inputs)[TOKENS], size_t input, Sums *sums) {
    UNROLLED_FOR (int t = 0; t < TOKENS; t++)
        sums[t][0] = sums[t][1] = Format::BIAS ? splat(inputs[t][input].starts[within]) : Ints{};
    UNROLLED_FOR (int column = 0; column < Format::SPAN; column += 4) {
        const Words codes[] = {weights[0].codes(span, column), weights[1].codes(span, column)};
        UNROLLED_FOR (int t = 0; t < TOKENS; t++) {
            const int four = (within * Format::SPAN + column) / 4;
            UNROLLED_FOR (int s = 0; s < SIDES; s++) {
                sums[t][s] = Format::Dots::add(sums[t][s], codes[s], inputs[t][input].fours, four);
                KEEP_IN_REGISTER(sums[t][s]);
            }
        }
    }
}

// Calls `add(span, its input block, its dot products)` for each span of the block at `panel`.
template <class Format, int TOKENS, class Add>
INLINE void for_each_span(Format (&weights)[SIDES], const InputBlock *const (&inputs)[TOKENS],
                          size_t input, PanelPrefetcher &ahead, Add add) {
    constexpr int SPANS = Format::COLUMNS / Format::SPAN;
    constexpr int SPANS_IN_INPUT = InputBlock::COLUMNS / Format::SPAN;
#pragma GCC unroll 1  // Or the loop would outgrow the cache of decoded instructions.
    for (size_t outer = 0; outer < SPANS / Format::SPANS_UNROLLED; outer++)
        UNROLLED_FOR (int inner = 0; inner < Format::SPANS_UNROLLED; inner++) {
            const size_t span = outer * Format::SPANS_UNROLLED + inner;
            const int within = inner % SPANS_IN_INPUT;
            if (within == 0) ahead.step();
            // Spans share bytes. Reading them again is cheaper than the spills of keeping them.
            __asm__ volatile("" : "+r"(weights[0].block));
            weights[1].block = weights[0].block;
            Sums sums[TOKENS];
            dot_span(weights, span, within, inputs, input, sums);
            add(span, input, sums);
            input += within == SPANS_IN_INPUT - 1;
        }
}

// Adds a block whose spans each have a scale, and so meet as floats.
template <class Format, int TOKENS>
INLINE void add_scaled(Format (&weights)[SIDES], const InputBlock *const (&inputs)[TOKENS],
                       size_t first, PanelPrefetcher &ahead, Totals *totals) {
    if constexpr (Format::HAS_OFFSET) {
        const Floats offsets[] = {weights[0].offset(), weights[1].offset()};
        UNROLLED_FOR (int t = 0; t < TOKENS; t++)
            UNROLLED_FOR (int s = 0; s < SIDES; s++) {
                totals[t][s] = multiply_add(offsets[s], splat(inputs[t][first].sum), totals[t][s]);
                KEEP_IN_REGISTER(totals[t][s]);
            }
    }
    for_each_span(weights, inputs, first, ahead, [&](size_t span, size_t at, Sums *sums) INLINED {
        const Floats own[] = {weights[0].scale(span), weights[1].scale(span)};
        UNROLLED_FOR (int t = 0; t < TOKENS; t++)
            UNROLLED_FOR (int s = 0; s < SIDES; s++) {
                Floats total = multiply_add(to_floats(Format::Dots::total(sums[t][s])),
                                            own[s] * splat(inputs[t][at].scale), totals[t][s]);
                KEEP_IN_REGISTER(total);
                totals[t][s] = total;
            }
    });
}

// For Q4_K and Q5_K: each span's factor of one kind, times the sum of its inputs.
template <class Format, int TOKENS>
INLINE void dot_factors(const Format (&weights)[SIDES], int of_offset,
                        const InputBlock *const (&inputs)[TOKENS], size_t first, Sums *sums) {
    UNROLLED_FOR (const int span : {0, 1, 4, 5}) {
        const Words pairs[] = {weights[0].pair(of_offset, span), weights[1].pair(of_offset, span)};
        UNROLLED_FOR (int t = 0; t < TOKENS; t++)
            UNROLLED_FOR (int s = 0; s < SIDES; s++) {
                const int32_t pair = load<int32_t>(inputs[t][first + span].sums);
                sums[t][s] = add_pairs(sums[t][s], pairs[s], pair);
                KEEP_IN_REGISTER(sums[t][s]);
            }
    }
}

// Adds a block of a K type, whose spans each have a factor, and so meet as whole numbers.
template <class Format, int TOKENS>
INLINE void add_factored(Format (&weights)[SIDES], const InputBlock *const (&inputs)[TOKENS],
                         size_t first, PanelPrefetcher &ahead, Totals *totals) {
    Sums in_units[TOKENS] = {}, offsets[TOKENS] = {};
    if constexpr (Format::HAS_OFFSET && Format::BIAS) {  // Its codes were centred only to fit.
        dot_factors(weights, 0, inputs, first, in_units);
        UNROLLED_FOR (int t = 0; t < TOKENS; t++)
            in_units[t][0] *= Format::BIAS, in_units[t][1] *= Format::BIAS;
    }
    for_each_span(weights, inputs, first, ahead, [&](size_t span, size_t, Sums *sums) INLINED {
        const Ints own[] = {weights[0].factor(span), weights[1].factor(span)};
        UNROLLED_FOR (int t = 0; t < TOKENS; t++)
            UNROLLED_FOR (int s = 0; s < SIDES; s++) {
                Ints sum = in_units[t][s] + Format::Dots::total(sums[t][s], own[s]);
                KEEP_IN_REGISTER(sum);
                in_units[t][s] = sum;
            }
    });
    if constexpr (Format::HAS_OFFSET) dot_factors(weights, 1, inputs, first, offsets);
    UNROLLED_FOR (int s = 0; s < SIDES; s++)
        UNROLLED_FOR (int t = 0; t < TOKENS; t++) {
            Floats block = to_floats(in_units[t][s]) * weights[s].unit();
            if constexpr (Format::HAS_OFFSET)
                block = multiply_add(to_floats(offsets[t][s]), weights[s].offset_unit(), block);
            totals[t][s] = multiply_add(block, splat(inputs[t][first].scale), totals[t][s]);
        }
}

// Sets `results` for `TOKENS` rows of input blocks. The prefetcher steps once for each of those.
template <class Format, int TOKENS>
__attribute__((noinline)) void quantised_tile(const uint8_t *panel, int columns,
                                              const void *const *rows, Totals *results,
                                              PanelPrefetcher &prefetcher) {
    const InputBlock *inputs[TOKENS];
    UNROLLED_FOR (int t = 0; t < TOKENS; t++) inputs[t] = static_cast<const InputBlock *>(rows[t]);
    Totals totals[TOKENS] = {};
    PanelPrefetcher ahead = prefetcher;
    for (size_t input = 0; input < size_t(columns / InputBlock::COLUMNS);
         input += Format::COLUMNS / InputBlock::COLUMNS, panel += ROWS * block_bytes<Format>()) {
        Format weights[SIDES] = {{panel, 0}, {panel, 1}};
        if constexpr (Format::HAS_FACTORS)
            add_factored(weights, inputs, input, ahead, totals);
        else
            add_scaled(weights, inputs, input, ahead, totals);
    }
    prefetcher = ahead;
    memcpy(results, totals, sizeof totals);
}

constexpr int FLOAT_STEP = 8;

// Adds to `totals` the products of `VECTORS` vectors from each column of a panel with the floats
// from `first` on in `TOKENS` rows. Columns lie `stride` bytes apart, and come in multiples of
// `FLOAT_STEP`. For each such multiple, the prefetcher steps once for each `ROWS` rows.
template <class Format, int TOKENS, int VECTORS, class Prefetcher>
INLINE void float_tile(const uint8_t *panel, size_t stride, size_t columns, const void *const *rows,
                       size_t first, Floats (&totals)[TOKENS][VECTORS], Prefetcher &ahead) {
    const float *inputs[TOKENS];
    UNROLLED_FOR (int t = 0; t < TOKENS; t++)
        inputs[t] = static_cast<const float *>(rows[t]) + first;
    for (size_t step = 0; step < columns; step += FLOAT_STEP) {
        UNROLLED_FOR (int v = 0; v < VECTORS; v += SIDES) ahead.step();
        UNROLLED_FOR (size_t i = 0; i < FLOAT_STEP; i++, panel += stride)
            UNROLLED_FOR (int v = 0; v < VECTORS; v += SIDES) {
                const uint8_t *at = panel + v * LANES * Format::WEIGHT_BYTES;
                const Floats weights[] = {Format::weights(at),
                                          Format::weights(at + LANES * Format::WEIGHT_BYTES)};
                UNROLLED_FOR (int t = 0; t < TOKENS; t++) {
                    const Floats input = splat(inputs[t][step + i]);
                    UNROLLED_FOR (int s = 0; s < SIDES; s++) {
                        totals[t][v + s] = multiply_add(weights[s], input, totals[t][v + s]);
                        KEEP_IN_REGISTER(totals[t][v + s]);
                    }
                }
            }
    }
}
