// Scores, then softmax, then the weighted values: each block of the cache is read once for all the
// tokens and heads that share it, and made into a small panel for the tile that F16 weights use.
//
// Values are added in the order of their positions, and a hidden cell adds exactly zero. So a
// token's result does not depend on where the cells lie, or on which others share its pass.
#include "attention.h"

#include "softmax.h"
#include "tiles.h"
#include "visibility.h"

using ggml::Tensor;
using ggml::Thread;

namespace {

constexpr int CHUNK = 16;            // Halves that are moved at a time.
constexpr int MOST_QUERIES = 72;     // For one head of keys in one task.
constexpr size_t SCORE_BYTES = 256 << 10;  // What a task's scores should take, to stay in the cache.

// The queries of a group that use one head of keys are numbered by token, and then by head.
struct Task {
    const Group *group;
    int first_head, heads;  // Of keys.
    int first_query, queries;
};

// Fetches the task's part of some cells, in address order.
struct CellPrefetcher {
    const uint8_t *base;
    size_t stride, bytes;
    const int32_t *cell, *end;
    int lines;  // For each step.
    size_t offset = 0;

    INLINE void step() {
        for (int line = 0; line < lines && cell < end; line++) {
            prefetch(base + *cell * stride + offset);
            if ((offset += CACHE_LINE) >= bytes) offset = 0, cell++;
        }
    }
};

// Writes eight dimensions of 16 cells, each dimension's side by side.
INLINE void transpose(const uint16_t *const *cells, size_t first, uint16_t *to) {
    __m256i rows[8], mixed[8];
    UNROLLED for (int n = 0; n < 8; n++)
        rows[n] = _mm256_set_m128i(load<__m128i>(cells[n + 8] + first), load<__m128i>(cells[n] + first));
    UNROLLED for (int round = 0; round < 3; round++) {  // Three perfect shuffles.
        UNROLLED for (int n = 0; n < 4; n++) {
            mixed[2 * n] = _mm256_unpacklo_epi16(rows[n], rows[n + 4]);
            mixed[2 * n + 1] = _mm256_unpackhi_epi16(rows[n], rows[n + 4]);
        }
        UNROLLED for (int n = 0; n < 8; n++) rows[n] = mixed[n];
    }
    UNROLLED for (int n = 0; n < 8; n++) store(to + n * ROWS, rows[n]);
}

// Zero times infinity is not zero, so a value that overflowed would reach tokens that cannot see it.
INLINE __m256i finite(__m256i halves) {
    const __m256i largest = _mm256_set1_epi16(0x7BFF), lowest = _mm256_set1_epi16(int16_t(0xFBFF));
    return _mm256_min_epu16(_mm256_min_epi16(halves, largest), lowest);
}

// Memory that a thread keeps between tasks.
template <class T>
struct Scratch {
    std::vector<T> space;

    T *take(size_t count) {
        if (space.size() < count + CACHE_LINE) space.assign(count + count / 4 + CACHE_LINE, T());
        return reinterpret_cast<T *>(round_up<uintptr_t>(uintptr_t(space.data()), CACHE_LINE));
    }
};

struct Workspace {
    Scratch<float> scores, sums, factors;
    Scratch<uint16_t> panel;
    Scratch<const void *> queries, weights;
};

class TaskRunner {
  public:
    TaskRunner(const Tensor &operation, const Task &work, Workspace &space)
        : node(operation), keys(*node.sources[1]), values(*node.sources[2]), task(work),
          group(*task.group), cells(group.cells.size()), sharing(node.shape[1] / keys.shape[2]),
          rows(task.heads * task.queries), score_stride(cells + CACHE_LINE / sizeof(float)),
          sum_stride(round_up<size_t>(values.shape[0], ROWS)),
          scores(space.scores.take(rows * score_stride)), sums(space.sums.take(rows * sum_stride)),
          factors(space.factors.take(rows)),
          panel(space.panel.take(CELL_BLOCK * std::max<size_t>(keys.shape[0], sum_stride))),
          queries(space.queries.take(rows)), weights(space.weights.take(rows)) {}

    void run() {
        for (int row = 0; row < rows; row++) {
            queries[row] = node.sources[0]->row<float>(group.first + token_of(row), head_of(row), group.slice);
            weights[row] = scores + row * score_stride;
        }
        for (size_t cell = 0; cell < cells; cell += ROWS) score(cell);
        for (int row = 0; row < rows; row++) {
            const uint16_t *mask = group.masks.data() + token_of(row) * cells;
            factors[row] = softmax_of(head_of(row)).weigh(scores + row * score_stride, mask, cells);
        }
        std::fill_n(sums, rows * sum_stride, 0.0f);
        for (size_t cell = 0; cell < cells; cell += CELL_BLOCK) add_values(cell);
        for (int row = 0; row < rows; row++) {
            float *output = node.row<float>(head_of(row), group.first + token_of(row), group.slice);
            const float *sum = sums + row * sum_stride, factor = factors[row];
            for (int64_t n = 0; n < node.shape[0]; n += 8)
                _mm256_storeu_ps(output + n, _mm256_loadu_ps(sum + n) * factor);
        }
    }

  private:
    const Tensor &node, &keys, &values;
    const Task task;
    const Group &group;
    const size_t cells;
    const int sharing, rows;  // A row is one query of one head of keys.
    const size_t score_stride, sum_stride;
    float *const scores, *const sums, *const factors;
    uint16_t *const panel;
    const void **const queries, **const weights;

    int token_of(int row) const { return (task.first_query + row % task.queries) / sharing; }
    int head_of(int row) const {
        return (task.first_head + row / task.queries) * sharing + (task.first_query + row % task.queries) % sharing;
    }

    Softmax softmax_of(int head) const {
        const float alibi = node.parameters[1];
        float slope = 1;
        if (alibi > 0) {
            const int even = 1 << (31 - __builtin_clz(node.shape[1]));  // The heads in a power of two.
            slope = exp2f(-alibi / even * (head < even ? head + 1 : head - even + 0.5f));
        }
        const Tensor *sinks = node.sources[4];
        return {node.parameters[0], node.parameters[2], slope, sinks ? sinks->row<float>(0)[head] : -INFINITY};
    }

    CellPrefetcher prefetcher(const Tensor &cache, size_t first, size_t count) const {
        const int32_t *start = group.cells.data() + std::min(first, cells);
        // A tile steps once for each `FLOAT_STEP * ROWS` halves that it uses.
        constexpr int LINES = FLOAT_STEP * ROWS * sizeof(uint16_t) / CACHE_LINE;
        return {cache.row<uint8_t>(0, task.first_head), cache.strides[1],
                (task.heads - 1) * cache.strides[2] + cache.shape[0] * sizeof(uint16_t),
                start, group.cells.data() + std::min(first + count, cells),
                divide_up(LINES, divide_up(task.queries, MOST_TOKENS))};
    }

    // Scores `ROWS` cells.
    void score(size_t first_cell) {
        const size_t size = keys.shape[0];
        const bool last = first_cell + ROWS == cells;
        CellPrefetcher ahead = last ? prefetcher(values, 0, ROWS) : prefetcher(keys, first_cell + ROWS, ROWS);
        const uint16_t *from[ROWS];
        for (int n = 0; n < ROWS; n++) from[n] = keys.row<uint16_t>(group.cells[first_cell + n], task.first_head);
        for (int head = 0; head < task.heads; head++) {
            const size_t start = head * keys.strides[2] / sizeof(uint16_t);
            for (int cell = 0; cell < ROWS; cell += 16)
                for (size_t n = 0; n < size; n += 8) transpose(from + cell, start + n, panel + n * ROWS + cell);
            for_each_tile(task.queries, [&](auto count, int first) {
                const int row = head * task.queries + first;
                Totals totals[count] = {};
                float_tile<F16>(panel_bytes(0), ROWS * sizeof(uint16_t), size, queries + row, 0, totals, ahead);
                store_totals(totals, scores + row * score_stride + first_cell, score_stride);
            });
        }
    }

    // Adds the weighted values of `CELL_BLOCK` cells. Each `ROWS` dimensions make a panel.
    void add_values(size_t first_cell) {
        const size_t size = values.shape[0];
        CellPrefetcher ahead = prefetcher(values, first_cell + CELL_BLOCK, CELL_BLOCK);
        for (int head = 0; head < task.heads; head++) {
            for (int cell = 0; cell < CELL_BLOCK; cell++) {
                const auto *from = values.row<uint16_t>(group.cells[first_cell + cell], task.first_head + head);
                for (size_t n = 0; n < size; n += CHUNK)
                    store(panel + n / ROWS * ROWS * CELL_BLOCK + cell * ROWS + n % ROWS, finite(load<__m256i>(from + n)));
            }
            for_each_tile(task.queries, [&](auto count, int first) {
                const int row = head * task.queries + first;
                for (size_t n = 0; n < size; n += ROWS) {
                    float *at = sums + row * sum_stride + n;
                    Totals totals[count];
                    load_totals(totals, at, sum_stride);
                    float_tile<F16>(panel_bytes(n * CELL_BLOCK), ROWS * sizeof(uint16_t), CELL_BLOCK, weights + row, first_cell, totals, ahead);
                    store_totals(totals, at, sum_stride);
                }
            });
        }
    }

    const uint8_t *panel_bytes(size_t first) const { return reinterpret_cast<const uint8_t *>(panel + first); }

    template <int TOKENS>
    static INLINE void load_totals(Totals (&totals)[TOKENS], const float *at, size_t stride) {
        UNROLLED for (int t = 0; t < TOKENS; t++)
            UNROLLED for (int h = 0; h < HALVES; h++) totals[t][h] = load<Floats>(at + t * stride + h * LANES);
    }

    template <int TOKENS>
    static INLINE void store_totals(const Totals (&totals)[TOKENS], float *at, size_t stride) {
        UNROLLED for (int t = 0; t < TOKENS; t++)
            UNROLLED for (int h = 0; h < HALVES; h++) store(at + t * stride + h * LANES, totals[t][h]);
    }
};

// Tasks take as many neighbouring heads as their scores allow, since that part of a cell streams
// best. Queries are split if there are many, or if threads would otherwise be idle.
std::vector<Task> split_work(const Tensor &node, const std::vector<Group> &groups, int threads) {
    const int heads = node.sources[1]->shape[2], sharing = node.shape[1] / heads;
    const int wanted = divide_up<int>(threads, groups.size());
    std::vector<Task> tasks;
    for (const Group &group : groups) {
        const int queries = group.tokens * sharing;
        const int parts = std::max(divide_up(queries, MOST_QUERIES), std::min(queries, wanted / heads));
        const size_t bytes = divide_up(queries, parts) * (group.cells.size() + 1) * sizeof(float);
        const int fitting = divide_up<int>(heads, std::max<size_t>(1, SCORE_BYTES / bytes));
        const int ranges = std::min(heads, round_up(fitting, divide_up(wanted, parts)));
        for (int range = 0; range < ranges; range++)
            for (int part = 0; part < parts; part++) {
                const int head = heads * range / ranges, query = queries * part / parts;
                tasks.push_back({&group, head, heads * (range + 1) / ranges - head, query,
                                 queries * (part + 1) / parts - query});
            }
    }
    return tasks;
}

bool is_half_cache(const Tensor &cache) {
    return cache.type == ggml::Type::F16 && cache.shape[0] % CHUNK == 0 && cache.shape[3] == 1;
}

}  // namespace

bool can_attend(const Tensor &node) {
    Tensor &queries = *node.sources[0], &keys = *node.sources[1], &values = *node.sources[2];
    const Tensor *mask = node.sources[3];
    return write_order_of(keys.owner()) && keys.strides[1] == keys.owner().strides[1] &&
           is_half_cache(keys) && is_half_cache(values) && keys.shape[2] == values.shape[2] &&
           queries.has_float_rows() && node.has_float_rows() && mask &&
           mask->type == ggml::Type::F16 && mask->shape[2] == 1 && mask->shape[3] == queries.shape[3];
}

void attend(const Thread &thread, const Tensor &node) {
    static thread_local Workspace space;
    const std::vector<Group> &groups = groups_of(node, *write_order_of(node.sources[1]->owner()));
    const std::vector<Task> tasks = split_work(node, groups, thread.count);
    ggml::begin_tasks(thread);
    for (size_t task = thread.index; task < tasks.size(); task = ggml::next_task(thread))
        TaskRunner(node, tasks[task], space).run();
}
