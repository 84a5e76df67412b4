// The memory that the kernels own: weights in panels, and the KV cache.
#pragma once

#include "attention/cache.h"
#include "products/products.h"

// While a thread uses the kernels, they get the models that it loads and the caches that it opens.
// Other users of llama.cpp in the process are left alone.
struct KernelUse {
    int threads;                // For packing. Zero if the thread does not use them.
    uint64_t packed, declined;  // A bit for each type of matrix that was met.
    bool packs_in_place;        // Whether the thread serves another machine's graphs.
    bool small_cache;           // Whether its new caches keep eight bits of each number.
    ggml::Buffer *weights;      // The latest buffer for packed weights.
};
extern thread_local KernelUse kernel_use;
extern thread_local Transfer transfer;

// Null for a tensor that has none.
Panels *panels_of(const ggml::Tensor &matrix);
Cache *cache_of(const ggml::Tensor &tensor);

// Puts ggml's layout back in a matrix or a cache, for an operation that ggml must run.
void restore(ggml::Tensor &tensor);

ggml::BufferType *weights_type(ggml::Accelerator *accelerator);

// Gives the system back a buffer's memory, ahead of freeing it. It then reads as zeros.
void release(ggml::Buffer *buffer);

// Makes the host's buffers ours whenever they are allocated by such a thread.
void intercept_host_buffers();

// A worker gets each tensor anew with each graph, and no word of what is weights or a cache. So it
// recognises a tensor by its address, and packs a matrix in place when it is first `multiplied`.
void pack_in_place(ggml::Tensor &tensor, bool multiplied = false);
