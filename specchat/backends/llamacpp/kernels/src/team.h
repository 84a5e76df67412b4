// The threads that run a graph, and how they wait for each other.
#pragma once

#include <atomic>
#include <vector>

#include "ggml.h"

// Weights that a thread will soon read, and so may fetch while it waits.
struct Coming {
    const uint8_t *at = nullptr, *end = nullptr;
};

// The barrier of a graph that the kernels run themselves.
class Team {
  public:
    explicit Team(int most_threads) : processors(most_threads) {}

    // Returns once all `count` threads have called it.
    void wait(int index, int count, Coming &coming);

  private:
    bool shares_a_processor(int index, int count) const;

    alignas(64) std::atomic<int> arrived{0}, sleepers{0}, round{0};
    alignas(64) std::vector<std::atomic<int>> processors;  // Where each thread last ran.
};

// One of the threads that run an operation together.
struct Thread : ggml::Thread {
    // In a graph that the kernels run, each node has a counter, and threads meet between nodes.
    std::atomic<int> *tasks_taken = nullptr;
    Coming coming = {};

    // This thread, for work that it does without the others.
    Thread alone() const { return {{0, 1, shared_size, shared, nullptr, false}}; }

    // Each thread then starts on the task of its own index, and calls `next_task`.
    void begin_tasks() const {
        if (tasks_taken) return;
        if (index == 0) ggml::library.set_counter(pool, 0);
        ggml::library.barrier(pool);
    }

    int next_task() const {
        return count + (tasks_taken ? tasks_taken->fetch_add(1, std::memory_order_relaxed)
                                    : ggml::library.add_to_counter(pool, 1));
    }
};
