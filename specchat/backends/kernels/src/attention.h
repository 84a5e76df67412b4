// Attention over a half-precision KV cache, for any number of tokens.
#pragma once

#include "ggml.h"

// Whether the kernels can run this FLASH_ATTN_EXT node.
bool can_attend(const ggml::Tensor &node);

// Call for each such node of a graph, before the graph runs.
void prepare_to_attend(const ggml::Tensor &node);

void attend(const ggml::Thread &thread, const ggml::Tensor &node);
