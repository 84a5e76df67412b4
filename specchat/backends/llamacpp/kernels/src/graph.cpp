#include "graph.h"

#include <algorithm>

#include "nodes.h"
#include "products/products.h"

using ggml::library;
using ggml::Op;
using ggml::Tensor;

namespace {

// One thread goes through this many numbers sooner than several could share them out.
constexpr int64_t SMALL = 4096;

struct Step {
    Tensor *node;
    alignas(64) std::atomic<int> tasks_taken;  // In a line of the cache that only its writers read.
};

struct Pass {
    std::vector<Step> steps;
    uint8_t *shared;
    size_t shared_size;
    Team team;
};

bool is_small(const Tensor &node) {
    if (node.op == Op::FLASH_ATTN_EXT) return false;
    const bool by_input = node.op == Op::MUL_MAT || node.op == Op::SET_ROWS;
    const Tensor &numbers = by_input ? *node.sources[node.op == Op::MUL_MAT] : node;
    return numbers.shape[0] * numbers.rows() <= SMALL;
}

void compute(const Thread &thread, Tensor &node) {
    if (!compute_node(thread, node)) library.row_operations[int(node.op)](&thread, &node);
}

void run_pass(Tensor *, int index, int count, void *data) {
    Pass &pass = *static_cast<Pass *>(data);
    Thread thread{{index, count, pass.shared_size, pass.shared, nullptr, false}};
    const auto meet = [&] { pass.team.wait(index, count); };
    bool alone = true;  // Whether only the first thread has worked since all last met.
    // Small work is the first thread's, so that the threads need not meet between its parts.
    const auto share = [&](Tensor &node, auto work) {
        const bool small = is_small(node);
        if (!(small && alone)) meet();
        if (!small || index == 0) work(small ? thread.alone() : thread, node);
        alone = small;
    };
    for (Step &step : pass.steps) {
        Tensor &node = *step.node;
        thread.tasks_taken = &step.tasks_taken;
        if (node.op == Op::MUL_MAT) {
            share(node, prepare_input);
            meet();
            compute_node(thread, node, true);
            alone = false;
        } else {
            share(node, compute);
        }
    }
    meet();
}

bool can_run(Tensor *node) {
    return library.row_operations[int(node->op)] || (node->op != Op::MUL_MAT_ID && is_ours(*node));
}

std::atomic<int (*)(ggml::Backend *, ggml::Graph *)> compute_as_ggml;

int compute_graph(ggml::Backend *backend, ggml::Graph *graph) {
    const int threads = *backend->threads;
    std::vector<Tensor *> nodes;
    std::copy_if(graph->nodes, graph->nodes + graph->count, std::back_inserter(nodes),
                 [](const Tensor *node) { return node->needs_computing(); });
    const auto suits = [&] { return std::all_of(nodes.begin(), nodes.end(), can_run); };
    if (!suits()) return compute_as_ggml.load()(backend, graph);
    const size_t shared_size = library.plan(graph, threads, nullptr).shared_size;
    // Planning may have given a matrix back to ggml.
    if (!suits()) return compute_as_ggml.load()(backend, graph);
    static thread_local std::vector<uint8_t> shared;
    shared.resize(std::max(shared.size(), shared_size));
    Pass pass{std::vector<Step>(nodes.size()), shared.data(), shared_size, Team(threads)};
    for (size_t n = 0; n < nodes.size(); n++) pass.steps[n].node = nodes[n];

    // ggml supplies the threads, by running a graph of one node that calls `run_pass`.
    Tensor whole = ggml::custom_node({run_pass, threads, &pass}), *only = &whole;
    ggml::Graph single = *graph;
    single.nodes = &only, single.count = 1;
    return compute_as_ggml.load()(backend, &single);
}

ggml::Backend *(*create_as_ggml)(ggml::Device *, const char *);

ggml::Backend *create_backend(ggml::Device *device, const char *options) {
    ggml::Backend *backend = create_as_ggml(device, options);
    if (backend && kernel_use.threads && !kernel_use.packs_in_place) {
        compute_as_ggml = backend->compute;
        backend->compute = compute_graph;
    }
    return backend;
}

}  // namespace

void intercept_backends() {
    ggml::Device *processor = library.device(library.cpu_registry(), 0);
    create_as_ggml = processor->create_backend;
    processor->create_backend = create_backend;
}
