// The memory that the kernels own: weights in panels, and the KV cache.
#pragma once

#include "attention/cache.h"

// A thread with a claim gives the kernels the models that it loads and the caches that it opens.
// Other users of llama.cpp in the process are left alone.
struct Claim {
    int threads;                // For packing. Zero if there is no claim.
    uint64_t packed, declined;  // A bit for each type of matrix that was met.
    bool packs_in_place;  // Whether the thread serves another machine's graphs. See `pack_in_place`.
    ggml::Buffer *weights;  // The latest buffer for packed weights.
};
extern thread_local Claim claim;
extern thread_local Transfer transfer;

// The `extra` of a matrix that is laid out in panels.
struct Panels {
    const uint8_t *data;
    bool in_use;
};

// Null for a tensor that has none.
Panels *panels_of(const ggml::Tensor &matrix);
Cache *cache_of(const ggml::Tensor &tensor);

// Puts ggml's layout back in a matrix or a cache, for an operation that ggml must run.
void restore(ggml::Tensor &tensor);

ggml::BufferType *weights_type(ggml::Accelerator *accelerator);

// Gives the system back a buffer's memory, ahead of freeing it. It then reads as zeros.
void release(ggml::Buffer *buffer);

// Makes the host's buffers ours whenever they are allocated under a claim.
void intercept_host_buffers();

// A worker gets each tensor anew with each graph, and no word of what is weights or a cache. So it
// knows them again by their address, and packs a matrix where it lies when it is first `multiplied`.
void pack_in_place(ggml::Tensor &tensor, bool multiplied = false);
