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

// Taking a run of panels makes a thread wait for its stores, so a run has at least about this much.
constexpr size_t SHORTEST_RUN = 32 << 10;
constexpr size_t MOST_FETCHED = 256 << 10;  // Ahead of a product. A core's own cache holds this.

struct Share;
using Sweep = void (*)(const Share &, int64_t index, const uint8_t *next);

// One matrix, alone or from a stack, and the tokens that go through it.
struct Share {
    const Tensor *weights;
    const uint8_t *panels;
    Sweep sweep;
    std::vector<const void *> inputs;
    std::vector<float *> outputs;
};

// One block more than a row needs, so that tokens do not contend for the same sets of the cache.
size_t blocks_in_row(const Tensor &input) { return input.shape[0] / InputBlock::COLUMNS + 1; }

InputBlock *input_blocks(const Thread &thread, const Product &product) {
    return reinterpret_cast<InputBlock *>(
        round_up<uintptr_t>(uintptr_t(thread.shared + product.input_at), CACHE_LINE));
}

template <class Format>
void quantise_share(const Thread &thread, const Product &product) {
    const Tensor &input = *product.node->sources[1];
    constexpr int BLOCKS = SHARING_A_SCALE<Format>, COLUMNS = BLOCKS * InputBlock::COLUMNS;
    const int64_t each = input.shape[0] / COLUMNS, all = each * input.rows();
    const int64_t first = all * thread.index / thread.count,
                  end = all * (thread.index + 1) / thread.count;
    for (int64_t row = first / each; row * each < end; row++) {
        const float *values = input.row<float>(row % input.shape[1], row / input.shape[1]);
        InputBlock *to = input_blocks(thread, product) + row * blocks_in_row(input);
        const int64_t last = std::min(each, end - row * each);
        for (int64_t n = std::max<int64_t>(0, first - row * each); n < last; n++)
            quantise<Format>(values + n * COLUMNS, to + n * BLOCKS);
    }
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
void sweep_panel(const Share &share, int64_t index, const uint8_t *next) {
    const Tensor &weights = *share.weights;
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

// Sorts the tokens by matrix. Returns how many matrices have any; they come first in `shares`.
template <class Format>
int deal_tokens(const Thread &thread, const Product &product, Share *shares) {
    const Tensor &node = *product.node, &weights = *node.sources[0], &input = *node.sources[1];
    const int stacked = weights.shape[2];
    const InputBlock *blocks = input_blocks(thread, product);
    for (int n = 0; n < stacked; n++) {
        shares[n].weights = &weights, shares[n].sweep = sweep_panel<Format>;
        shares[n].panels = product.panels->data + n * panels_in_one(weights) * panel_bytes(weights);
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
                Format::QUANTISED ? static_cast<const void *>(blocks + row * blocks_in_row(input))
                                  : input.row<void>(own, outer));
        }
    const auto has_tokens = [](const Share &share) { return !share.inputs.empty(); };
    return std::partition(shares, shares + stacked, has_tokens) - shares;
}

struct Run {
    int64_t first, end;
};

// Threads take panels in runs: long ones first, which stream best, and then ever shorter ones, so
// that all end together even if some cores are slower.
Run run_of(int task, int64_t panels, int threads, const Tensor &weights) {
    const int64_t least = std::clamp<int64_t>(SHORTEST_RUN / panel_bytes(weights), 1,
                                              std::max<int64_t>(1, panels / threads));
    for (int64_t first = 0;; task -= threads) {
        const int64_t size = std::max(least, (panels - first) / (2 * threads));
        if (task < threads) return {first + task * size, first + (task + 1) * size};
        first += threads * size;
    }
}

// Panels are numbered through all the shares. It finds them, in rising order.
struct Cursor {
    const Share *share;
    int64_t before = 0;

    int64_t index_of(int64_t panel) {
        while (panel - before >= panels_in_one(*share->weights))
            before += panels_in_one(*share++->weights);
        return panel - before;
    }
    const uint8_t *start_of(int64_t panel) {
        const int64_t index = index_of(panel);
        return share->panels + index * panel_bytes(*share->weights);
    }
};

void sweep_all(const Thread &thread, const Share *shares, int count) {
    int64_t panels = 0;
    for (int n = 0; n < count; n++) panels += panels_in_one(*shares[n].weights);
    if (!panels) return;
    Run run = run_of(thread.index, panels, thread.count, *shares->weights);
    Cursor here{shares}, ahead{shares};
    for (int64_t panel = run.first, next; panel < panels; panel = next) {
        // The next run is taken one panel early, so that its start can be fetched in time.
        if ((next = panel + 1) == run.end) {
            run = run_of(thread.next_task(), panels, thread.count, *shares->weights);
            next = run.first;
        }
        const uint8_t *fetched = next < panels ? ahead.start_of(next) : thread.coming.at;
        fetched = fetched ? fetched : ahead.start_of(panel);
        const int64_t index = here.index_of(panel);
        here.share->sweep(*here.share, index, fetched);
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

void prepare_input(const Thread &thread, const Product &product) {
    Formats::with(product.node->sources[0]->type, [&](auto tag) {
        using Format = typename decltype(tag)::Is;
        if constexpr (Format::QUANTISED) quantise_share<Format>(thread, product);
    });
}

void multiply(const Thread &thread, const Product *products, int count) {
    static thread_local std::vector<Share> shares;
    size_t dealt = 0;
    for (const Product *product = products; product < products + count; product++) {
        const Tensor &weights = *product->node->sources[0];
        shares.resize(std::max<size_t>(shares.size(), dealt + weights.shape[2]));
        Formats::with(weights.type, [&](auto tag) {
            dealt += deal_tokens<typename decltype(tag)::Is>(thread, *product, &shares[dealt]);
        });
    }
    thread.begin_tasks();
    sweep_all(thread, shares.data(), dealt);
}

Coming first_run(const Product *products, int count, int index, int threads) {
    const auto panels_of = [&](int n) { return panels_in_one(*products[n].node->sources[0]); };
    int64_t panels = 0;
    for (int n = 0; n < count; n++) panels += panels_of(n);
    Run run = run_of(index, panels, threads, *products->node->sources[0]);
    for (int n = 0; n < count; run.first -= panels_of(n), run.end -= panels_of(n), n++)
        if (run.first < panels_of(n)) {
            const size_t bytes = panel_bytes(*products[n].node->sources[0]);
            const uint8_t *start = products[n].panels->data + run.first * bytes;
            const size_t size = (std::min(run.end, panels_of(n)) - run.first) * bytes;
            return {start, start + std::min(size, MOST_FETCHED)};
        }
    return {};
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
