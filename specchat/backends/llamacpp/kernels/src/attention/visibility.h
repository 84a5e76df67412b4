// Turns an attention mask into lists of cache cells in the order of their positions.
#pragma once

#include "attention/cache.h"
#include "products/formats.h"

// Consecutive tokens of a pass that see much the same cells: one sequence and its branches.
struct Group {
    int slice, first, tokens;  // Where they are in the queries.
    std::vector<int32_t>
        cells;  // All that any of them sees. The last repeats, up to a whole block.
    std::vector<uint16_t> masks;  // [tokens][cells], in half precision.
};

constexpr int CELL_BLOCK = 2 * ROWS;

// The same for all layers that share the node's mask, so each thread works it out once a graph.
const std::vector<Group> &groups_of(const ggml::Tensor &node, const Cache &keys);

// A graph is about to run, and its masks may differ from the last one's.
void forget_groups();
