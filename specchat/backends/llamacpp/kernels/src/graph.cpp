#include "graph.h"

#include <algorithm>

#include "attention/visibility.h"
#include "nodes.h"
#include "steps.h"

using ggml::library;
using ggml::Op;
using ggml::Tensor;

namespace {

// Each lies in a line of the cache that only its writers read.
struct alignas(64) Counter {
    std::atomic<int> tasks_taken{0};
};

struct Pass {
    const Steps &steps;
    std::vector<Counter> counters;
    uint8_t *shared;
    Team team;
};

void run_pass(Tensor *, int index, int count, void *data) {
    Pass &pass = *static_cast<Pass *>(data);
    const std::vector<Step> &steps = pass.steps.all;
    Thread thread{{index, count, pass.steps.shared_size, pass.shared, nullptr, false}};
    const auto meet = [&] { pass.team.wait(index, count, thread.coming); };
    bool alone = true;  // Whether only the first thread has worked since all last met.
    // Small work is the first thread's, so that the threads need not meet between its parts.
    const auto share = [&](const Step &step, auto work) {
        if (!(step.is_small && alone)) meet();
        if (!step.is_small || index == 0) work(step.is_small ? thread.alone() : thread);
        alone = step.is_small;
    };
    const auto look_ahead = [&](size_t n) {
        while (n < steps.size() && steps[n].products.empty()) n++;
        thread.coming = n == steps.size() ? Coming{}
                                          : first_run(steps[n].products.data(),
                                                      steps[n].products.size(), index, count);
    };
    look_ahead(0);
    for (size_t n = 0; n < steps.size(); n++) {
        const Step &step = steps[n];
        thread.tasks_taken = &pass.counters[n].tasks_taken;
        if (step.products.empty()) {
            share(step, [&](const Thread &own) {
                if (!compute_node(own, *step.node))
                    library.row_operations[int(step.node->op)](&own, step.node);
            });
            continue;
        }
        share(step, [&](const Thread &own) {
            for (size_t each = 0, prepared = 0; each < step.products.size(); each++)
                if (const Product &product = step.products[each]; product.input_at >= prepared)
                    prepare_input(own, product), prepared = product.input_at + 1;
        });
        meet();
        look_ahead(n + 1);
        compute_products(thread, step.products.data(), step.products.size());
        alone = false;
    }
    meet();
}

bool can_run(Tensor *node) {
    return library.row_operations[int(node->op)] || (node->op != Op::MUL_MAT_ID && is_ours(*node));
}

// Null if ggml must run the graph. A target and its draft take turns, so two graphs are remembered.
const Steps *steps_of(const ggml::Graph &graph, int threads) {
    struct Known {
        uint64_t id;
        int threads;
        Steps steps;
    };
    static thread_local Known latest, earlier;
    const auto is_known = [&] {
        return graph.id && latest.id == graph.id && latest.threads == threads;
    };
    if (!is_known()) std::swap(latest, earlier);
    if (is_known()) return &latest.steps;
    std::vector<Tensor *> nodes;
    std::copy_if(graph.nodes, graph.nodes + graph.count, std::back_inserter(nodes),
                 [](const Tensor *node) { return node->needs_computing(); });
    const auto suits = [&] { return std::all_of(nodes.begin(), nodes.end(), can_run); };
    if (!suits()) return nullptr;
    const size_t shared_size = library.plan(&graph, threads, nullptr).shared_size;
    if (!suits()) return nullptr;  // Planning may have given a matrix back to ggml.
    latest = {graph.id, threads, steps_for(nodes, shared_size)};
    return &latest.steps;
}

std::atomic<int (*)(ggml::Backend *, ggml::Graph *)> compute_as_ggml;

int compute_graph(ggml::Backend *backend, ggml::Graph *graph) {
    const int threads = *backend->threads;
    const Steps *steps = steps_of(*graph, threads);
    if (!steps) return compute_as_ggml.load()(backend, graph);
    forget_groups();
    static thread_local std::vector<uint8_t> shared;
    shared.resize(std::max(shared.size(), steps->shared_size));
    Pass pass{*steps, std::vector<Counter>(steps->all.size()), shared.data(), Team(threads)};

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
