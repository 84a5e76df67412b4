// The memory that the kernels own: weights in panels, and the KV cache.
#pragma once

#include "ggml.h"

// A thread with a claim gives the kernels the models that it loads and the caches that it opens.
// Other users of llama.cpp in the process are left alone.
struct Claim {
    int threads;                // For packing. Zero if there is no claim.
    uint64_t packed, declined;  // A bit for each type of matrix that was met.
};
extern thread_local Claim claim;

// The `extra` of a matrix that is laid out in panels.
struct Panels {
    const uint8_t *data;
    bool in_use;
};

// The `extra` of a cache's keys. A token is always written after those before it in its sequence,
// so the order of writing gives the order of positions, wherever the cells lie.
struct WriteOrder {
    std::vector<uint64_t> of_cell;
    uint64_t writes;
};

// Null for a tensor that has none.
Panels *panels_of(const ggml::Tensor &matrix);
WriteOrder *write_order_of(const ggml::Tensor &keys);

// Puts the file's layout back in the matrix's own data, for an operation that ggml must run.
void restore(ggml::Tensor &matrix);

ggml::BufferType *weights_type(ggml::Accelerator *accelerator);

// Makes the host's buffers ours whenever they are allocated under a claim.
void intercept_host_buffers();
