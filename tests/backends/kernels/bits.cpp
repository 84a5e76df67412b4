// Prints a digest of the kernels' results on seeded inputs, so that two processors can be compared.
// It stands in for ggml, and so runs wherever the kernels compile.
#include <cmath>
#include <cstdio>
#include <deque>
#include <random>

#include "attention/attention.h"
#include "buffers.h"
#include "products/packing.h"
#include "products/products.h"

using ggml::Tensor;
using ggml::Type;

// Any tensor with an `extra` is a cache here.
Cache *cache_of(const Tensor &tensor) { return static_cast<Cache *>(tensor.extra); }

static std::mt19937 luck;
static std::deque<std::vector<uint8_t>> memory;

static float number() { return (int(luck() % 20001) - 10000) / 4096.0f; }

static Tensor tensor(Type type, size_t row_bytes, int64_t columns, int64_t rows, int64_t more = 1) {
    Tensor made{};
    made.type = type;
    made.shape[0] = columns, made.shape[1] = rows, made.shape[2] = more, made.shape[3] = 1;
    made.strides[0] = row_bytes / columns, made.strides[1] = row_bytes;
    made.strides[2] = row_bytes * rows, made.strides[3] = row_bytes * rows * more;
    made.data = memory.emplace_back(row_bytes * (rows + ROWS) * more).data();
    return made;
}

static Tensor floats(int64_t columns, int64_t rows, int64_t more = 1) {
    Tensor made = tensor(Type::F32, 4 * columns, columns, rows, more);
    for (int64_t n = 0; n < columns * rows * more; n++) made.row<float>(0)[n] = number();
    return made;
}

template <class Work>
static void report(const char *what, int kind, int tokens, const Tensor &result, Work work) {
    std::vector<uint8_t> shared(1 << 16);
    std::atomic<int> tasks{0};
    work(Thread{{0, 1, shared.size(), shared.data(), nullptr, false}, &tasks});
    uint64_t digest = 0;
    for (size_t n = 0; n < result.strides[3] / 4; n++) {
        if (!std::isfinite(result.row<float>(0)[n])) exit(1);
        digest = digest * 1099511628211u + load<uint32_t>(result.data + 4 * n);
    }
    printf("%s %d, %d tokens: %016llx\n", what, kind, tokens, (unsigned long long)digest);
}

template <class Format>
static void products() {
    constexpr int COLUMNS = 512, OUTPUTS = 37, BYTES = block_bytes<Format>();
    Tensor weights = tensor(Format::TYPE, COLUMNS / Format::COLUMNS * BYTES, COLUMNS, OUTPUTS);
    std::vector<uint8_t> file(weights.strides[2]);
    for (uint8_t &byte : file) byte = luck();
    // Any bits will do, but that an exponent must leave the products finite.
    for (size_t at = 0; at < file.size(); at += BYTES) {
        if (Format::TYPE == Type::MXFP4) file[at] %= 140;
        const int first = Format::REGROUPED ? BYTES - 1 : 1, end = Format::QUANTISED ? 3 : BYTES;
        for (int n = first; n <= std::max(first, std::min(end, BYTES - 1)); n += 2)
            file[at + n] &= 0xBF;
    }
    pack(weights, file.data(), 1);
    for (int tokens : {1, 2, 3, 4, 5, 6, 13}) {
        Tensor input = floats(COLUMNS, tokens), node = floats(OUTPUTS, tokens);
        std::fill_n(input.row<float>(0) + 32, 32, 0.0f);
        for (int n = 0; n < 32; n++) input.row<float>(0)[n] = n ? n - 15.5f : 127;  // Ties.
        node.op = ggml::Op::MUL_MAT, node.sources[0] = &weights, node.sources[1] = &input;
        report("type", int(Format::TYPE), tokens, node, [&](const Thread &thread) {
            const Panels panels{weights.data, true};
            const Product product{&node, &panels};
            prepare_input(thread, product);
            multiply(thread, &product, 1);
        });
    }
}

template <class... Each>
static void all_products(FormatList<Each...>) {
    (products<Each>(), ...);
}

// `extras` are a soft cap, ALiBi, sinks, and a value that overflows.
static void attention(int size, int tokens, bool small, bool extras) {
    constexpr int CELLS = 96, FILLED = 75, KEY_HEADS = 2, HEADS = 6;
    const int width = KEY_HEADS * size;
    Tensor stored[2], views[2], cells = tensor(Type::F32, 8 * FILLED, FILLED, 1);
    for (int n = 0; n < FILLED; n++) cells.row<int64_t>(0)[n] = n * 7 % CELLS;
    std::deque<Cache> caches;
    for (int part = 0; part < 2; part++) {
        stored[part] = tensor(Type::F16, 2 * width, width, CELLS);
        stored[part].extra = &caches.emplace_back(stored[part], small);
        caches.back().prefer_pieces();
        Tensor rows = floats(width, FILLED), write = stored[part];
        if (part && extras) rows.row<float>(FILLED - 1)[0] = 1e6;
        write.sources[0] = &rows, write.sources[1] = &cells;
        caches.back().store_cells({0, 1, 0, nullptr, nullptr, false}, write);
        views[part] = stored[part], views[part].viewed = &stored[part];
        views[part].shape[0] = size, views[part].shape[2] = KEY_HEADS;
        views[part].strides[2] = 2 * size;
    }
    Tensor mask = tensor(Type::F16, 2 * CELLS, CELLS, tokens);
    for (int token = 0; token < tokens; token++) {
        std::fill_n(mask.row<uint16_t>(token), CELLS, 0xFC00);
        for (int n = 0, last = FILLED - tokens + token; n <= last; n++)
            mask.row<uint16_t>(token)[n * 7 % CELLS] = to_half(extras ? n - last : 0);
    }
    Tensor queries = floats(size, tokens, HEADS), sinks = floats(HEADS, 1);
    Tensor node = floats(size, HEADS, tokens);
    node.op = ggml::Op::FLASH_ATTN_EXT;
    node.sources[0] = &queries, node.sources[1] = views, node.sources[2] = views + 1;
    node.sources[3] = &mask, node.sources[4] = extras ? &sinks : nullptr;
    node.parameters[0] = 0.1f, node.parameters[1] = 8 * extras, node.parameters[2] = 30 * extras;
    if (!can_attend(node)) exit(2);
    prepare_to_attend(node);
    report(small ? "small cache" : "cache", size, tokens, node,
           [&](const Thread &thread) { attend(thread, node); });
}

int main() {
    all_products(Formats());
    for (int size : {16, 64, 80, 128})
        for (int tokens : {1, 2, 9})
            for (int kind = 0; kind < 4; kind++) attention(size, tokens, kind % 2, kind / 2);
}
