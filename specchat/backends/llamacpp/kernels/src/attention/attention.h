// Attention over a half-precision KV cache, for any number of tokens.
#pragma once

#include "team.h"

// Whether this node is attention that the kernels can run.
bool can_attend(const ggml::Tensor &node);

// Call for each such node of a graph, before the graph runs.
void prepare_to_attend(const ggml::Tensor &node);

void attend(const Thread &thread, const ggml::Tensor &node);
