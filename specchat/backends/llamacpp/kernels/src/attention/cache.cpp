#include "attention/cache.h"

#include <algorithm>
#include <cmath>

#include "parts.h"
#include "vector.h"

using ggml::Tensor;

void Cache::prefer_pieces() {
    if (!writes && !rows_required) in_pieces = width % PIECE == 0 && written_at.size() % CELLS == 0;
}

void Cache::require_rows() {
    // From the end, since a block of bytes lies before the rows that it becomes.
    for (size_t first = written_at.size(); in_pieces && writes && first;) {
        first -= CELLS;
        const auto is_unused = [](uint64_t time) { return time == 0; };
        if (std::all_of(&written_at[first], &written_at[first] + CELLS, is_unused)) continue;
        const std::vector<uint16_t> pieces(cell(first), cell(first + CELLS));
        for (size_t n = 0; n < CELLS; n++)
            for (size_t index = 0; index < width; index += 16) {
                const uint16_t *own = &pieces[n * piece_halves()], *at = own + offset(index);
                store(tensor.row<uint16_t>(first + n) + index,
                      has_bytes() ? widened(at, own[scale_offset(index)]) : load<Halves>(at));
            }
    }
    in_pieces = false, rows_required = true;
}

bool Cache::can_store(const Tensor &node) const {
    const Tensor &rows = *node.sources[0], &cells = *node.sources[1];
    return node.data == tensor.data && size_t(node.shape[0]) == width && width % 8 == 0 &&
           rows.has_float_rows() && rows.rows() == rows.shape[1] &&
           cells.strides[0] == sizeof(int64_t);
}

void Cache::store_cells(const ggml::Thread &thread, const Tensor &node) {
    const Tensor &rows = *node.sources[0];
    const int64_t *cells = node.sources[1]->row<int64_t>(0);
    // Each thread writes the heads that it is likely to read.
    const size_t step = has_bytes() ? BLOCK : 8;
    const size_t first = width / step * thread.index / thread.count * step;
    const size_t end = width / step * (thread.index + 1) / thread.count * step;
    for (int64_t n = 0; n < rows.shape[1]; n++) {
        if (thread.index == 0) written_at[cells[n]] = ++writes;
        const float *from = rows.row<float>(n);
        uint16_t *to = cell(cells[n]);
        for (size_t index = first; index < end; index += step)
            if (has_bytes())
                store_bytes(from + index, to, index);
            else
                store_eight_halves(to + offset(index), from + index);
    }
}

void Cache::store_bytes(const float *from, uint16_t *cell, size_t index) const {
    float largest = 1e-4f;  // Between these two, a scale and its products are finite halves.
    for (size_t n = 0; n < BLOCK; n++) largest = std::max(largest, std::fabs(from[n]));
    const uint16_t scale = to_half(std::min(largest, 65000.0f) / 127);
    const float inverse = 1 / from_half(cell[scale_offset(index)] = scale);
    int8_t *bytes = reinterpret_cast<int8_t *>(cell + offset(index));
    for (size_t n = 0; n < BLOCK; n++)
        bytes[n] = int8_t(std::rint(std::min(127.0f, std::max(-127.0f, from[n] * inverse))));
}

bool Cache::can_transfer(const Transfer &transfer, size_t start, size_t size) const {
    return transfer.times && start % cell_bytes() == 0 && size % cell_bytes() == 0 &&
           transfer.done + size / cell_bytes() <= transfer.room;
}

template <class Copy>
void Cache::for_each_piece(const Transfer &transfer, size_t start, size_t size, Copy copy) const {
    in_parts(size / cell_bytes(), size, transfer.threads, [&](size_t first, size_t end) {
        for (size_t n = first; n < end; n++)
            for (size_t index = 0; index < width; index += unbroken())
                copy(cell(start / cell_bytes() + n) + offset(index), n * width + index,
                     (in_pieces ? piece_halves() : width) * sizeof(uint16_t));
    });
}

bool Cache::export_cells(Transfer &transfer, uint16_t *to, size_t start, size_t size) const {
    if (!can_transfer(transfer, start, size)) return false;
    for (size_t n = start / cell_bytes(); n < (start + size) / cell_bytes(); n++)
        transfer.times[transfer.done++] = written_at[n];
    if (has_bytes()) memset(to, 0, size);  // Its pieces go as they are, and leave gaps.
    for_each_piece(transfer, start, size, [&](const uint16_t *piece, size_t at, size_t bytes) {
        memcpy(to + at, piece, bytes);
    });
    return true;
}

bool Cache::import_cells(Transfer &transfer, const uint16_t *from, size_t start, size_t size) {
    if (!can_transfer(transfer, start, size)) return false;
    prefer_pieces();
    for (size_t n = start / cell_bytes(); n < (start + size) / cell_bytes(); n++) {
        written_at[n] = std::max<uint64_t>(transfer.times[transfer.done++], 1);  // 0 is unused.
        writes = std::max(writes, written_at[n]);
    }
    for_each_piece(transfer, start, size, [&](uint16_t *piece, size_t at, size_t bytes) {
        memcpy(piece, from + at, bytes);
    });
    return true;
}
