#include "steps.h"

#include <algorithm>

#include "nodes.h"

using ggml::Op;
using ggml::Tensor;

namespace {

// One thread goes through this many numbers sooner than several could share them out.
constexpr int64_t SMALL = 4096;
constexpr size_t FURTHEST_JOINED = 12;  // Nodes. A layer's queries, keys and values lie within it.

bool is_small(const Tensor &node) {
    if (node.op == Op::FLASH_ATTN_EXT) return false;
    const bool by_input = node.op == Op::MUL_MAT || node.op == Op::SET_ROWS;
    const Tensor &numbers = by_input ? *node.sources[node.op == Op::MUL_MAT] : node;
    return numbers.shape[0] * numbers.rows() <= SMALL;
}

bool overlap(const Tensor *one, const Tensor *other) {
    return one && other && one->data < other->data + ggml::library.bytes(other) &&
           other->data < one->data + ggml::library.bytes(one);
}

// ggml gives a node the memory of one that is no longer needed, so only addresses can tell.
bool are_independent(const Tensor &one, const Tensor &other) {
    const auto reads = [](const Tensor &reader, const Tensor &written) {
        return std::any_of(std::begin(reader.sources), std::end(reader.sources),
                           [&](const Tensor *source) { return overlap(source, &written); });
    };
    return !overlap(&one, &other) && !reads(one, other) && !reads(other, one);
}

// Takes the product at `first` out of `nodes`, with the later ones that can run along with it.
std::vector<Product> take_products(std::vector<Tensor *> &nodes, size_t first, size_t &shared_size) {
    const Tensor *input = nodes[first]->sources[1];
    std::vector<Tensor *> passed;
    std::vector<Product> products;
    size_t used = 0;
    for (size_t n = first; n < std::min(nodes.size(), first + FURTHEST_JOINED); n++) {
        Tensor *node = nodes[n];
        if (!node) continue;
        const auto is_free = [&](const Tensor *other) { return are_independent(*node, *other); };
        if (node->op == Op::MUL_MAT && node->sources[1] == input &&
            std::all_of(passed.begin(), passed.end(), is_free)) {
            // Weights of one type share the rounded input.
            const auto alike = std::find_if(products.begin(), products.end(), [&](auto &other) {
                return other.node->sources[0]->type == node->sources[0]->type;
            });
            const size_t at = alike == products.end() ? used : alike->input_at;
            used = std::max(used, at + shared_size_for(*node));
            products.push_back({node, panels_for(*node), at});
            nodes[n] = nullptr;
        }
        passed.push_back(node);
    }
    shared_size = std::max(shared_size, used);
    return products;
}

}  // namespace

Steps steps_for(std::vector<Tensor *> nodes, size_t shared_size) {
    Steps steps{{}, shared_size};
    for (size_t n = 0; n < nodes.size(); n++)
        if (Tensor *node = nodes[n]) {
            steps.all.push_back({node, is_small(*node), {}});
            if (node->op == Op::MUL_MAT)
                steps.all.back().products = take_products(nodes, n, steps.shared_size);
        }
    return steps;
}
