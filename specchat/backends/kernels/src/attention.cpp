// Scores, then softmax, then the weighted values: each block of the cache is read once for all the
// tokens and heads that share it, and made into a small panel for the tile that F16 weights use.
//
// Values are added in the order of their positions, and a hidden cell adds exactly zero. So a
// token's result does not depend on where the cells lie, or on which others share its pass.
#include "attention.h"

#include "buffers.h"
#include "softmax.h"
#include "tiles.h"
#include "visibility.h"

using ggml::Tensor;
using ggml::Thread;

namespace {

constexpr int CHUNK = 16;            // Halves that are moved at a time.
constexpr int MOST_QUERIES = 72;     // For one head of keys in one task.
constexpr size_t SCORE_BYTES = 512 << 10;  // What a task's scores should take, to stay in the cache.

// The queries of a group that use one head of keys are numbered by token, and then by head.
struct Task {
    const Group *group;
    int first_head, heads;  // Of keys.
    int first_query, queries;
};

// Where a block's cells start in a cache.
using CellBlock = std::array<const uint16_t *, CELL_BLOCK>;

// Fetches a task's part of a block of cells, one piece after another. Sizes are in halves.
struct CellPrefetcher {
    const uint16_t *const *cells;
    size_t start, size, pieces;
    int lines;  // For each step.
    size_t cell = 0, offset = 0;

    INLINE void step() {
        for (int line = 0; line < lines && pieces; line++) {
            prefetch(cells[cell] + start + offset);
            if ((offset += CACHE_LINE / sizeof(uint16_t)) < size) continue;
            offset = 0;
            if (++cell == CELL_BLOCK) cell = 0, start += Cache::PIECE * Cache::CELLS, pieces--;
        }
    }
};

// Writes `CHUNK` dimensions of eight cells to as many columns of a panel.
INLINE void transpose(const uint16_t *const *cells, size_t offset, uint16_t *to) {
    __m256i rows[8], mixed[8];
    UNROLLED for (int n = 0; n < 8; n++) rows[n] = load<__m256i>(cells[n] + offset);
    UNROLLED for (int round = 0; round < 3; round++) {  // Three perfect shuffles.
        UNROLLED for (int n = 0; n < 4; n++) {
            mixed[2 * n] = _mm256_unpacklo_epi16(rows[n], rows[n + 4]);
            mixed[2 * n + 1] = _mm256_unpackhi_epi16(rows[n], rows[n + 4]);
        }
        UNROLLED for (int n = 0; n < 8; n++) rows[n] = mixed[n];
    }
    UNROLLED for (int n = 0; n < 8; n++) {
        store(to + n * CELL_BLOCK, _mm256_castsi256_si128(rows[n]));
        store(to + (n + 8) * CELL_BLOCK, _mm256_extracti128_si256(rows[n], 1));
    }
}

// Zero times infinity is not zero, so a value that overflowed would reach tokens that cannot see it.
INLINE __m256i finite(__m256i halves) {
    const __m256i largest = _mm256_set1_epi16(0x7BFF), lowest = _mm256_set1_epi16(int16_t(0xFBFF));
    return _mm256_min_epu16(_mm256_min_epi16(halves, largest), lowest);
}

// A block of the cache as a matrix: each of its columns has `rows` halves, side by side.
struct SmallPanel {
    uint16_t *halves;
    size_t rows, columns;
};

// Rows of floats to multiply with it, from `first` on, and where their results go.
struct Operands {
    const void *const *inputs;
    size_t first;
    float *results;
    size_t result_stride;
};

template <bool ADDING, int TOKENS, int VECTORS>
INLINE void multiply_part(SmallPanel panel, size_t row, Operands with, CellPrefetcher &ahead) {
    Floats totals[TOKENS][VECTORS];
    const auto place = [&](int t, int v) { return with.results + t * with.result_stride + row + v * LANES; };
    UNROLLED for (int t = 0; t < TOKENS; t++)
        UNROLLED for (int v = 0; v < VECTORS; v++) totals[t][v] = ADDING ? load<Floats>(place(t, v)) : Floats{};
    float_tile<F16>(reinterpret_cast<const uint8_t *>(panel.halves + row), panel.rows * sizeof(uint16_t),
                    panel.columns, with.inputs, with.first, totals, ahead);
    UNROLLED for (int t = 0; t < TOKENS; t++)
        UNROLLED for (int v = 0; v < VECTORS; v++) store(place(t, v), totals[t][v]);
}

template <bool ADDING>
INLINE void multiply_panel(SmallPanel panel, int queries, Operands all, CellPrefetcher &ahead) {
    for_each_tile(queries, [&](auto size, int first) __attribute__((always_inline)) {
        const Operands with{all.inputs + first, all.first, all.results + first * all.result_stride, all.result_stride};
        size_t row = 0;
        if constexpr (size <= 2)  // So few sums would each wait for its last addition.
            for (; row + 2 * ROWS <= panel.rows; row += 2 * ROWS)
                multiply_part<ADDING, size, 2 * HALVES>(panel, row, with, ahead);
        for (; row < panel.rows; row += ROWS) multiply_part<ADDING, size, HALVES>(panel, row, with, ahead);
    });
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
        for (size_t cell = 0; cell < cells; cell += CELL_BLOCK) score(cell);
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

    // Where one of the task's heads starts in a row of the cache.
    size_t start_of(const Tensor &view, int head) const {
        return (view.view_offset + (task.first_head + head) * view.strides[2]) / sizeof(uint16_t);
    }

    CellBlock block_of(const Tensor &view, size_t first_cell) const {
        const Cache &cache = *cache_of(*view.viewed);
        CellBlock block;
        for (size_t n = 0; n < CELL_BLOCK; n++) block[n] = cache.cell(group.cells[first_cell + n]);
        return block;
    }

    CellPrefetcher prefetcher(const Tensor &view, const CellBlock &block) const {
        // Each tile steps once for every `FLOAT_STEP * ROWS` halves, and so does the panel's making.
        constexpr int LINES = FLOAT_STEP * ROWS * sizeof(uint16_t) / CACHE_LINE;
        const int lines = divide_up(LINES, divide_up(task.queries, MOST_TOKENS) + 1);
        const size_t first = start_of(view, 0), end = start_of(view, task.heads - 1) + view.shape[0];
        const Cache &cache = *cache_of(*view.viewed);
        if (!cache.is_in_pieces()) return {block.data(), first, end - first, 1, lines};
        const size_t piece = first / Cache::PIECE;
        return {block.data(), cache.offset(piece * Cache::PIECE), Cache::PIECE, divide_up(end, Cache::PIECE) - piece, lines};
    }

    // Calls `action(cell, dimension, offset)` for each `CHUNK` of a head in each eight cells.
    template <class Action>
    INLINE void for_each_chunk(const Tensor &view, int head, CellPrefetcher &ahead, Action action) const {
        const Cache &cache = *cache_of(*view.viewed);
        const size_t start = start_of(view, head), size = view.shape[0];
        for (int cell = 0; cell < CELL_BLOCK; cell += 8)
            for (size_t n = 0; n < size; n += CHUNK) {
                ahead.step();
                action(cell, n, cache.offset(start + n));
            }
    }

    __attribute__((noinline)) void score(size_t first_cell) {
        const bool last = first_cell + CELL_BLOCK == cells;
        const Tensor &coming = last ? values : keys;
        const CellBlock block = block_of(keys, first_cell), next = block_of(coming, last ? 0 : first_cell + CELL_BLOCK);
        CellPrefetcher ahead = prefetcher(coming, next);
        uint16_t *const to = panel;
        for (int head = 0, row = 0; head < task.heads; head++, row += task.queries) {
            for_each_chunk(keys, head, ahead, [&](int cell, size_t n, size_t offset) {
                transpose(&block[cell], offset, to + n * CELL_BLOCK + cell);
            });
            multiply_panel<false>({to, CELL_BLOCK, size_t(keys.shape[0])}, task.queries,
                                  {queries + row, 0, scores + row * score_stride + first_cell, score_stride}, ahead);
        }
    }

    __attribute__((noinline)) void add_values(size_t first_cell) {
        const bool last = first_cell + CELL_BLOCK == cells;
        const CellBlock block = block_of(values, first_cell), next = last ? block : block_of(values, first_cell + CELL_BLOCK);
        CellPrefetcher ahead = last ? CellPrefetcher{} : prefetcher(values, next);
        uint16_t *const to = panel;
        const size_t stride = sum_stride;
        for (int head = 0, row = 0; head < task.heads; head++, row += task.queries) {
            for_each_chunk(values, head, ahead, [&](int cell, size_t n, size_t offset) {
                UNROLLED for (int i = 0; i < 8; i++)
                    store(to + (cell + i) * stride + n, finite(load<__m256i>(block[cell + i] + offset)));
            });
            multiply_panel<true>({to, stride, CELL_BLOCK}, task.queries,
                                 {weights + row, first_cell, sums + row * stride, stride}, ahead);
        }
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

// Whether each cell is a row of one of our caches, and each head whole chunks of it.
bool views_a_cache(const Tensor &view) {
    constexpr size_t BYTES = CHUNK * sizeof(uint16_t);
    return view.viewed && cache_of(*view.viewed) && view.strides[1] == view.viewed->strides[1] &&
           view.view_offset < view.strides[1] && view.view_offset % BYTES == 0 &&
           view.strides[2] % BYTES == 0 && view.shape[0] % CHUNK == 0 && view.shape[3] == 1;
}

}  // namespace

bool can_attend(const Tensor &node) {
    const Tensor &queries = *node.sources[0], &keys = *node.sources[1], &values = *node.sources[2];
    const Tensor *mask = node.sources[3];
    return views_a_cache(keys) && views_a_cache(values) && keys.shape[2] == values.shape[2] &&
           queries.has_float_rows() && node.has_float_rows() && mask &&
           mask->type == ggml::Type::F16 && mask->shape[2] == 1 && mask->shape[3] == queries.shape[3];
}

void prepare_to_attend(const Tensor &node) {
    forget_groups();
    for (const Tensor *view : {node.sources[1], node.sources[2]}) cache_of(*view->viewed)->prefer_pieces();
}

void attend(const Thread &thread, const Tensor &node) {
    static thread_local Workspace space;
    const std::vector<Group> &groups = groups_of(node, *cache_of(*node.sources[1]->viewed));
    const std::vector<Task> tasks = split_work(node, groups, thread.count);
    ggml::begin_tasks(thread);
    for (size_t task = thread.index; task < tasks.size(); task = ggml::next_task(thread))
        TaskRunner(node, tasks[task], space).run();
}
