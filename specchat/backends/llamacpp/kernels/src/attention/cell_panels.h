// Attention's inner loops. A block of cached cells is gathered into a small panel, which the tile
// for F16 weights then multiplies with every query that shares it.
#pragma once

#include "products/tiles.h"
#include "attention/visibility.h"

constexpr int CHUNK = 16;  // Halves that are moved at a time.

// Where a block's cells start in a cache.
using CellBlock = std::array<const uint16_t *, CELL_BLOCK>;

// Fetches a task's part of a block of cells, one piece after another. Sizes are in halves.
struct CellPrefetcher {
    const uint16_t *const *cells;
    size_t start, size, pieces;
    int lines;  // For each step.
    size_t cell = 0, offset = 0;

    INLINE void step() {
        for (int line = 0; line < lines && pieces; line++) {
            prefetch(cells[cell] + start + offset);
            if ((offset += CACHE_LINE / sizeof(uint16_t)) < size) continue;
            offset = 0;
            if (++cell == CELL_BLOCK) cell = 0, start += size * Cache::CELLS, pieces--;
        }
    }
};

// A block of the cache as a matrix: each of its columns has `rows` halves, side by side.
struct SmallPanel {
    uint16_t *halves;
    size_t rows, columns;
};

// Rows of floats to multiply with it, from `first` on, and where their results go.
struct Operands {
    const void *const *inputs;
    size_t first;
    float *results;
    size_t result_stride;
};

template <bool ADDING, int TOKENS, int VECTORS>
INLINE void multiply_part(SmallPanel panel, size_t row, Operands with, CellPrefetcher &ahead) {
    Floats totals[TOKENS][VECTORS];
    const auto place = [&](int t, int v) {
        return with.results + t * with.result_stride + row + v * LANES;
    };
    UNROLLED_FOR (int t = 0; t < TOKENS; t++)
        UNROLLED_FOR (int v = 0; v < VECTORS; v++)
            totals[t][v] = ADDING ? load<Floats>(place(t, v)) : Floats{};
    float_tile<F16>(reinterpret_cast<const uint8_t *>(panel.halves + row),
                    panel.rows * sizeof(uint16_t), panel.columns, with.inputs, with.first, totals,
                    ahead);
    UNROLLED_FOR (int t = 0; t < TOKENS; t++)
        UNROLLED_FOR (int v = 0; v < VECTORS; v++) store(place(t, v), totals[t][v]);
}

template <bool ADDING>
INLINE void multiply_panel(SmallPanel panel, int queries, Operands all, CellPrefetcher &ahead) {
    for_each_tile(queries, [&](auto size, int first) INLINED {
        const Operands with{all.inputs + first, all.first, all.results + first * all.result_stride,
                            all.result_stride};
        size_t row = 0;
        if constexpr (size <= 2)  // So few sums would each wait for its last addition.
            for (; row + 2 * ROWS <= panel.rows; row += 2 * ROWS)
                multiply_part<ADDING, size, 2 * SIDES>(panel, row, with, ahead);
        for (; row < panel.rows; row += ROWS)
            multiply_part<ADDING, size, SIDES>(panel, row, with, ahead);
    });
}
