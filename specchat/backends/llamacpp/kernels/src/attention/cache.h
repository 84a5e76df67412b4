// What the kernels keep about one layer's keys or values: how its cells lie, and their order.
#pragma once

#include "ggml.h"
#include "vector.h"

// llama.cpp's exported state has a sequence's cells, but not the order in which they were written.
// While a thread exports or imports a state, `times` carries that order beside it.
struct Transfer {
    uint64_t *times;
    size_t room, done;
    int threads;
};

// llama.cpp gives each cell a row with all its heads. Threads that share the heads out would each
// read a part of every row, while the processor fetches the rest in vain. So once attention runs
// on the kernels, each `CELLS` rows are cut into pieces, and pieces of the same heads lie together.
//
// A small cache keeps a piece as signed bytes, and then a scale for each `BLOCK` of them. It fills
// only the first half of the tensor's memory, and the rest is never touched.
class Cache {
  public:
    static constexpr size_t CELLS = 32, PIECE = 128, BLOCK = 32;

    const ggml::Tensor &tensor;

    Cache(const ggml::Tensor &owner, bool small)
        : tensor(owner), width(owner.shape[0]), written_at(owner.shape[1]), wants_bytes(small) {}

    // Places are counted in F16 numbers, or halves. Number `index` is at `cell(n) + offset(index)`.
    uint16_t *cell(size_t n) const {
        const size_t block = n / CELLS * CELLS * (width / PIECE), halves = piece_halves();
        return tensor.row<uint16_t>(0) + (in_pieces ? (block + n % CELLS) * halves : n * width);
    }
    size_t offset(size_t index) const {
        if (!in_pieces) return index;
        return index / PIECE * piece_halves() * CELLS + index % PIECE / (1 + has_bytes());
    }
    size_t scale_offset(size_t index) const {
        return offset(index / PIECE * PIECE) + PIECE / 2 + index % PIECE / BLOCK;
    }
    size_t piece_halves() const { return has_bytes() ? PIECE / 2 + PIECE / BLOCK : PIECE; }
    bool has_bytes() const { return wants_bytes && in_pieces; }
    bool is_in_pieces() const { return in_pieces; }

    // A token is always written after those before it in its sequence, so the order of writing
    // gives the order of positions, wherever the cells lie.
    bool is_older(size_t one, size_t other) const { return written_at[one] < written_at[other]; }

    // Has an effect only while the cache is empty.
    void prefer_pieces();
    // For good, since some operation of ggml's needs them.
    void require_rows();

    // Whether this SET_ROWS node writes whole cells, and running it.
    bool can_store(const ggml::Tensor &node) const;
    void store_cells(const ggml::Thread &thread, const ggml::Tensor &node);

    // Whole cells, by their bytes in ggml's layout. Both refuse anything else, or too many.
    bool export_cells(Transfer &transfer, uint16_t *to, size_t start, size_t size) const;
    bool import_cells(Transfer &transfer, const uint16_t *from, size_t start, size_t size);

  private:
    bool can_transfer(const Transfer &transfer, size_t start, size_t size) const;
    // Calls `copy(piece, its first half's place in ggml's layout, bytes)`, on several threads.
    template <class Copy>
    void for_each_piece(const Transfer &transfer, size_t start, size_t size, Copy copy) const;
    void store_bytes(const float *from, uint16_t *cell, size_t index) const;
    size_t cell_bytes() const { return width * sizeof(uint16_t); }
    size_t unbroken() const { return in_pieces ? PIECE : width; }

    const size_t width;
    std::vector<uint64_t> written_at;
    uint64_t writes = 0;
    const bool wants_bytes;
    bool in_pieces = false, rows_required = false;
};
