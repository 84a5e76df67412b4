#include "nodes.h"

#include <chrono>
#include <string_view>

#include "attention/attention.h"

using ggml::Op;
using ggml::Tensor;

thread_local Profile *profile;

namespace {

// The first thread keeps the times.
template <class Work, class Note>
void timed(const Thread &thread, Work work, Note note) {
    if (thread.index != 0 || !profile) return work();
    const auto started = std::chrono::steady_clock::now();
    work();
    note(std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count());
}

}  // namespace

Panels *panels_for(const Tensor &node) {
    Panels *panels = uses_a_matrix(node.op) ? panels_of(*node.sources[0]) : nullptr;
    return panels && reads_panels(node) ? panels : nullptr;
}

Cache *cache_written_by(Tensor &node) {
    Cache *cache = node.op == Op::SET_ROWS ? cache_of(node.owner()) : nullptr;
    return cache && cache->can_store(node) ? cache : nullptr;
}

bool is_ours(Tensor &node) {
    return cache_written_by(node) || can_attend(node) || panels_for(node);
}

bool compute_node(const Thread &thread, Tensor &node) {
    if (Cache *cache = cache_written_by(node)) {
        cache->store_cells(thread, node);
    } else if (can_attend(node)) {
        const auto note = [](double took) { profile->attention += took, profile->attentions++; };
        timed(thread, [&] { attend(thread, node); }, note);
    } else if (const Panels *panels = panels_for(node); !panels) {
        return false;
    } else if (node.op == Op::GET_ROWS) {
        look_up_rows(thread, node, panels->data);
    } else {
        const Product product{&node, panels};
        prepare_input(thread, product);
        compute_products(thread, &product, 1);
    }
    return true;
}

void compute_products(const Thread &thread, const Product *products, int count) {
    const auto note = [&](double took) {
        const std::string_view weights = products->node->sources[0]->name;
        (weights.find("blk.") == 0 ? profile->layers : profile->head) += took;
        profile->products += count;
    };
    timed(thread, [&] { multiply(thread, products, count); }, note);
}
