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

using Totals = Floats[SIDES];  // One token's results for the rows of a panel.

template <class Format>
INLINE auto multiplier(const Format &weights, size_t span) {
    if constexpr (Format::HAS_FACTORS)
        return weights.factor(span);
    else
        return weights.scale(span);
}

// Adds one span of a block. It meets input block number `input`, as its span number `within`.
template <class Format, int TOKENS>
INLINE void add_span(const Format (&weights)[SIDES], size_t span, int within,
                     const InputBlock *const (&inputs)[TOKENS], size_t input, Totals *totals) {
    using Dots = typename Format::Dots;
    Ints sums[TOKENS][SIDES];
    UNROLLED_FOR (int t = 0; t < TOKENS; t++)
        sums[t][0] = sums[t][1] = Format::BIAS ? splat(inputs[t][input].starts[within]) : Ints{};
    UNROLLED_FOR (int column = 0; column < Format::SPAN; column += 4) {
        const Words codes[] = {weights[0].codes(span, column), weights[1].codes(span, column)};
        UNROLLED_FOR (int t = 0; t < TOKENS; t++) {
            const int four = (within * Format::SPAN + column) / 4;
            UNROLLED_FOR (int s = 0; s < SIDES; s++) {
                sums[t][s] = Dots::add(sums[t][s], codes[s], inputs[t][input].fours, four);
                KEEP_IN_REGISTER(sums[t][s]);
            }
        }
    }
    const std::array own = {multiplier(weights[0], span), multiplier(weights[1], span)};
    UNROLLED_FOR (int t = 0; t < TOKENS; t++)
        UNROLLED_FOR (int s = 0; s < SIDES; s++) {
            const Floats scale = splat(inputs[t][input].scale);
            Floats total = totals[t][s];
            if constexpr (Format::HAS_FACTORS)
                total = multiply_add(Dots::total(sums[t][s], own[s]), scale, total);
            else
                total = multiply_add(to_floats(Dots::total(sums[t][s])), own[s] * scale, total);
            KEEP_IN_REGISTER(total);
            totals[t][s] = total;
        }
}

// Adds what the offsets of a block contribute. `input` is the index of its first input block.
template <class Format, int TOKENS>
INLINE void add_offsets(const Format (&weights)[SIDES], const InputBlock *const (&inputs)[TOKENS],
                        size_t input, Totals *totals) {
    UNROLLED_FOR (int span = 0; span < Format::COLUMNS / Format::SPAN; span++) {
        const Floats offsets[] = {weights[0].offset(span), weights[1].offset(span)};
        UNROLLED_FOR (int t = 0; t < TOKENS; t++)
            UNROLLED_FOR (int s = 0; s < SIDES; s++) {
                totals[t][s] =
                    multiply_add(offsets[s], splat(inputs[t][input + span].sum), totals[t][s]);
                KEEP_IN_REGISTER(totals[t][s]);
            }
    }
}

// Sets `results` for `TOKENS` rows of input blocks. The prefetcher steps once a block.
template <class Format, int TOKENS>
__attribute__((noinline)) void quantised_tile(const uint8_t *panel, int columns,
                                              const void *const *rows, Totals *results,
                                              PanelPrefetcher &prefetcher) {
    constexpr int SPANS = Format::COLUMNS / Format::SPAN;
    constexpr int SPANS_IN_INPUT = InputBlock::COLUMNS / Format::SPAN;
    const InputBlock *inputs[TOKENS];
    UNROLLED_FOR (int t = 0; t < TOKENS; t++) inputs[t] = static_cast<const InputBlock *>(rows[t]);
    Totals totals[TOKENS] = {};
    PanelPrefetcher ahead = prefetcher;
    for (size_t input = 0; input < size_t(columns / InputBlock::COLUMNS);) {
        Format weights[SIDES] = {{panel, 0}, {panel, 1}};
        if constexpr (Format::HAS_OFFSET) add_offsets(weights, inputs, input, totals);
        Totals in_units[TOKENS] = {};  // For the K types: sums that still lack the block's unit.
#pragma GCC unroll 1  // Or the loop would outgrow the cache of decoded instructions.
        for (size_t outer = 0; outer < SPANS / Format::SPANS_UNROLLED; outer++) {
            UNROLLED_FOR (int inner = 0; inner < Format::SPANS_UNROLLED; inner++) {
                const int within = inner % SPANS_IN_INPUT;
                if (within == 0) ahead.step();
                // Spans share bytes. Reading them again is cheaper than the spills of keeping them.
                __asm__ volatile("" : "+r"(panel));
                weights[0].block = weights[1].block = panel;
                add_span(weights, outer * Format::SPANS_UNROLLED + inner, within, inputs, input,
                         Format::HAS_FACTORS ? in_units : totals);
                input += within == SPANS_IN_INPUT - 1;
            }
        }
        if constexpr (Format::HAS_FACTORS)
            UNROLLED_FOR (int s = 0; s < SIDES; s++)
                UNROLLED_FOR (int t = 0; t < TOKENS; t++)
                    totals[t][s] = multiply_add(in_units[t][s], weights[s].unit(), totals[t][s]);
        panel += ROWS * block_bytes<Format>();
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
