#include "products/products.h"

#include <algorithm>

#include "products/packing.h"
#include "products/tiles.h"

using ggml::Op;
using ggml::Tensor;

namespace {

// A lone tile fetches just ahead of itself, if the matrix is large enough for long runs. Where it
// has least to compute, a shorter lead streams a tenth faster on the AVX2 processor measured.
constexpr size_t LARGE_BYTES = 1 << 20, LEAD = 4096;
constexpr size_t SHORTEST_LEAD = HAS_DOT_PRODUCTS ? LEAD : 1024;

// One matrix of the stack, and the tokens that go through it.
struct Share {
    const uint8_t *panels;
    std::vector<const void *> inputs;
    std::vector<float *> outputs;
};

// One block more than a row needs, so that tokens do not contend for the same sets of the cache.
size_t blocks_in_row(const Tensor &input) { return input.shape[0] / InputBlock::COLUMNS + 1; }

InputBlock *input_blocks(const Thread &thread) {
    return reinterpret_cast<InputBlock *>(
        round_up<uintptr_t>(uintptr_t(thread.shared), CACHE_LINE));
}

template <int SPAN, int BIAS>
void quantise_share(const Thread &thread, const Tensor &input) {
    const int64_t blocks = input.shape[0] / InputBlock::COLUMNS, all = blocks * input.rows();
    const int64_t first = all * thread.index / thread.count,
                  end = all * (thread.index + 1) / thread.count;
    for (int64_t row = first / blocks; row * blocks < end; row++) {
        const float *values = input.row<float>(row % input.shape[1], row / input.shape[1]);
        InputBlock *to = input_blocks(thread) + row * blocks_in_row(input);
        const int64_t last = std::min(blocks, end - row * blocks);
        for (int64_t block = std::max<int64_t>(0, first - row * blocks); block < last; block++)
            quantise<SPAN, BIAS>(values + block * InputBlock::COLUMNS, to[block]);
    }
}

// Sorts the tokens by matrix. Returns how many matrices have any; they come first in `shares`.
int deal_tokens(const Thread &thread, const Tensor &node, const uint8_t *panels, bool quantised,
                std::vector<Share> &shares) {
    const Tensor &weights = *node.sources[0], &input = *node.sources[1];
    const int stacked = weights.shape[2];
    if (int(shares.size()) < stacked) shares.resize(stacked);
    for (int n = 0; n < stacked; n++) {
        shares[n].panels = panels + n * panels_in_one(weights) * panel_bytes(weights);
        shares[n].inputs.clear(), shares[n].outputs.clear();
    }
    for (int64_t outer = 0; outer < node.shape[2]; outer++)
        for (int64_t inner = 0; inner < node.shape[1]; inner++) {
            // With experts, `outer` is the token and `inner` one of its choices.
            const int matrix = node.op == Op::MUL_MAT_ID
                                   ? node.sources[2]->row<int32_t>(outer)[inner]
                                   : outer / (node.shape[2] / stacked);
            float *output = node.row<float>(inner, outer);
            if (matrix < 0) {  // A choice that was left empty.
                if (thread.index == 0) std::fill_n(output, node.shape[0], 0.0f);
                continue;
            }
            const int64_t own = inner % input.shape[1], row = outer * input.shape[1] + own;
            shares[matrix].outputs.push_back(output);
            shares[matrix].inputs.push_back(
                quantised ? static_cast<void *>(input_blocks(thread) + row * blocks_in_row(input))
                          : input.row<void>(own, outer));
        }
    const auto has_tokens = [](const Share &share) { return !share.inputs.empty(); };
    return std::partition(shares.begin(), shares.begin() + stacked, has_tokens) - shares.begin();
}

template <class Format, int TOKENS>
__attribute__((noinline)) void unquantised_tile(const uint8_t *panel, int columns,
                                                const void *const *rows, Totals *results,
                                                PanelPrefetcher &prefetcher) {
    Totals totals[TOKENS] = {};
    PanelPrefetcher ahead = prefetcher;
    float_tile<Format>(panel, ROWS * Format::WEIGHT_BYTES, columns, rows, 0, totals, ahead);
    prefetcher = ahead;
    UNROLLED_FOR (int t = 0; t < TOKENS; t++)
        results[t][0] = totals[t][0], results[t][1] = totals[t][1];
}

// The first tile reads the panel from memory and the others find it in the cache. Meanwhile they
// fetch the `next` panel between them, which is why the first few tokens cost next to nothing.
template <class Format>
void sweep_panel(const Tensor &weights, const Share &share, int64_t index, const uint8_t *next) {
    const int tokens = share.inputs.size(), columns = weights.shape[0];
    const int steps = divide_up(tokens, MOST_TOKENS) * columns /
                      (Format::QUANTISED ? InputBlock::COLUMNS : FLOAT_STEP);
    const uint8_t *panel = share.panels + index * panel_bytes(weights);
    const int64_t row = index * ROWS, rows = weights.shape[1] - row;
    if (tokens <= MOST_TOKENS && packed_size(weights) >= LARGE_BYTES)
        next = panel + (tokens <= (Format::QUANTISED ? 1 : 2) ? SHORTEST_LEAD : LEAD);
    PanelPrefetcher ahead{next, divide_up<int>(panel_bytes(weights), steps)};
    for_each_tile(tokens, [&](auto size, int first) {
        Totals results[size];
        if constexpr (Format::QUANTISED)
            quantised_tile<Format, size>(panel, columns, &share.inputs[first], results, ahead);
        else
            unquantised_tile<Format, size>(panel, columns, &share.inputs[first], results, ahead);
        for (int t = 0; t < size; t++) {
            float *output = share.outputs[first + t] + row;
            rows >= ROWS ? memcpy(output, results[t], sizeof(Totals))
                         : memcpy(output, results[t], rows * sizeof(float));
        }
    });
}

struct Run {
    int64_t first, end;
};

// Threads take panels in runs: long ones first, which stream best, and then ever shorter ones, so
// that all end together even if some cores are slower.
Run run_of(int task, int64_t panels, int threads) {
    for (int64_t first = 0;; task -= threads) {
        const int64_t size = std::max<int64_t>(1, (panels - first) / (2 * threads));
        if (task < threads) return {first + task * size, first + (task + 1) * size};
        first += threads * size;
    }
}

using Sweep = void (*)(const Tensor &, const Share &, int64_t, const uint8_t *);

void sweep_all(const Thread &thread, const Tensor &weights, const Share *shares, int count,
               Sweep sweep) {
    const int64_t each = panels_in_one(weights), panels = each * count;
    Run run = run_of(thread.index, panels, thread.count);
    for (int64_t panel = run.first, next; panel < panels; panel = next) {
        // The next run is taken one panel early, so that its start can be fetched in time.
        if ((next = panel + 1) == run.end) {
            run = run_of(thread.next_task(), panels, thread.count);
            next = run.first;
        }
        const int64_t fetched = next < panels ? next : panel;
        sweep(weights, shares[panel / each], panel % each,
              shares[fetched / each].panels + fetched % each * panel_bytes(weights));
    }
}

}  // namespace

bool reads_panels(const Tensor &node) {
    const Tensor *second = node.sources[1];
    if (!node.has_float_rows() || node.shape[3] != 1) return false;
    if (node.op == Op::GET_ROWS) return node.sources[0]->shape[2] == 1 && second->rows() == 1;
    if (node.op == Op::MUL_MAT_ID && node.sources[2]->strides[0] != sizeof(int32_t)) return false;
    return second->has_float_rows();
}

size_t shared_size_for(const Tensor &node) {
    const Tensor &input = *node.sources[1];
    if (node.op == Op::GET_ROWS) return 0;
    return input.rows() * blocks_in_row(input) * sizeof(InputBlock) + CACHE_LINE;
}

void prepare_input(const Thread &thread, const Tensor &node) {
    Formats::with(node.sources[0]->type, [&](auto tag) {
        using Format = typename decltype(tag)::Is;
        if constexpr (Format::QUANTISED)
            quantise_share<Format::SPAN, Format::BIAS>(thread, *node.sources[1]);
    });
}

void multiply(const Thread &thread, const Tensor &node, const uint8_t *panels) {
    static thread_local std::vector<Share> shares;
    const Tensor &weights = *node.sources[0];
    Formats::with(weights.type, [&](auto tag) {
        using Format = typename decltype(tag)::Is;
        const int count = deal_tokens(thread, node, panels, Format::QUANTISED, shares);
        thread.begin_tasks();
        sweep_all(thread, weights, shares.data(), count, sweep_panel<Format>);
    });
}

// An embedding that is also the output head can then be one tensor.
void look_up_rows(const Thread &thread, const Tensor &node, const uint8_t *panels) {
    const Tensor &table = *node.sources[0], &ids = *node.sources[1];
    const auto to_floats = ggml::library.traits(table.type)->to_floats;
    std::vector<uint8_t> blocks(table.strides[1]);
    for (int64_t n = thread.index; n < ids.shape[0]; n += thread.count) {
        const int32_t row = load<int32_t>(ids.data + n * ids.strides[0]);
        unpack_row(table, panels, row, to_floats ? blocks.data() : node.row<uint8_t>(n));
        if (to_floats) to_floats(blocks.data(), node.row<float>(n), table.shape[0]);
    }
}
