#include "nodes.h"

#include <chrono>
#include <string_view>

#include "attention/attention.h"
#include "products/products.h"

using ggml::Op;
using ggml::Tensor;

thread_local Profile *profile;

namespace {

bool run(const Thread &thread, Tensor &node, bool prepared) {
    if (Cache *cache = cache_written_by(node)) {
        cache->store_cells(thread, node);
    } else if (can_attend(node)) {
        attend(thread, node);
    } else if (const Panels *panels = panels_for(node); !panels) {
        return false;
    } else if (node.op == Op::GET_ROWS) {
        look_up_rows(thread, node, panels->data);
    } else {
        if (!prepared) prepare_input(thread, node);
        multiply(thread, node, panels->data);
    }
    return true;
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

bool compute_node(const Thread &thread, Tensor &node, bool prepared) {
    if (thread.index != 0 || !profile) return run(thread, node, prepared);
    const auto started = std::chrono::steady_clock::now();
    if (!run(thread, node, prepared)) return false;
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - started;
    if (node.op == Op::FLASH_ATTN_EXT) {
        profile->attention += took.count(), profile->attentions++;
    } else if (is_product(node.op)) {
        const std::string_view weights = node.sources[0]->name;
        (weights.find("blk.") == 0 ? profile->layers : profile->head) += took.count();
        profile->products++;
    }
    return true;
}
