// Operations on a matrix in panels: products with any number of tokens, and looking rows up.
#pragma once

#include "team.h"

// Whether the kernels can run this product or look-up, whose first source is in panels.
bool reads_panels(const ggml::Tensor &node);

// The working memory that the threads of such a node share.
size_t shared_size_for(const ggml::Tensor &node);

// The `extra` of a matrix that is laid out in panels. They may move between two runs of a graph.
struct Panels {
    const uint8_t *data;
    bool in_use;
};

struct Product {
    const ggml::Tensor *node;
    const Panels *panels;
    size_t input_at = 0;  // Where its rounded input lies in the shared memory.
};

// Call before `multiply`, on all threads or on one alone.
void prepare_input(const Thread &thread, const Product &product);
// Several products run as one, with no meeting between them.
void multiply(const Thread &thread, const Product *products, int count);
// The weights with which a thread will begin those products.
Coming first_run(const Product *products, int count, int index, int threads);

void look_up_rows(const Thread &thread, const ggml::Tensor &node, const uint8_t *panels);
