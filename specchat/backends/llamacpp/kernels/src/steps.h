// Puts a graph's nodes in the order in which the kernels run them.
#pragma once

#include "products/products.h"

// One node, or several products that share an input.
struct Step {
    ggml::Tensor *node;
    bool is_small;  // Whether one thread is quicker than several: at the node, or at the input.
    std::vector<Product> products;
};

struct Steps {
    std::vector<Step> all;
    size_t shared_size;  // Of working memory.
};

// The nodes must have been planned, which has given `shared_size`.
Steps steps_for(std::vector<ggml::Tensor *> nodes, size_t shared_size);
