// Moves a matrix between the file's layout and panels. A stack of matrices, such as a layer's
// experts, has whole panels for each; the last one is filled up with rows of zeros.
#pragma once

#include "products/formats.h"

bool can_pack(const ggml::Tensor &matrix);

inline size_t panel_bytes(const ggml::Tensor &matrix) { return ROWS * matrix.strides[1]; }

inline int64_t panels_in_one(const ggml::Tensor &matrix) {
    return divide_up<int64_t>(matrix.shape[1], ROWS);
}

inline size_t packed_size(const ggml::Tensor &matrix) {
    return panel_bytes(matrix) * panels_in_one(matrix) * matrix.shape[2];
}

// Fills the matrix's data with panels made from the file's `rows`.
void pack(ggml::Tensor &matrix, const uint8_t *rows, int threads);

// Gives back one row as the file had it. `row` counts through the whole stack.
void unpack_row(const ggml::Tensor &matrix, const uint8_t *panels, int64_t row, uint8_t *to);
