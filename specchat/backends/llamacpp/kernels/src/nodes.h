// Which nodes of a graph are the kernels' to compute, and computing one.
#pragma once

#include "buffers.h"
#include "products/products.h"

// Null unless this is a product or a look-up that the kernels run.
Panels *panels_for(const ggml::Tensor &node);

// Null unless this node stores keys or values in one of our caches.
Cache *cache_written_by(ggml::Tensor &node);

bool is_ours(ggml::Tensor &node);

// Call on every thread. False if the node is ggml's.
bool compute_node(const Thread &thread, ggml::Tensor &node);

// Call on every thread, once their inputs are prepared.
void compute_products(const Thread &thread, const Product *products, int count);

// Seconds, and how many nodes they were spent on.
struct Profile {
    double layers, head, attention;
    int64_t products, attentions;
};
extern thread_local Profile *profile;
