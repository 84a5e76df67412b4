// Scores, then softmax, then the weighted values: each block of the cache is read once for all the
// tokens and heads that share it.
//
// Values are added in the order of their positions, and a hidden cell adds exactly zero. So a
// token's result does not depend on where the cells lie, or on which others share its pass.
#include "attention/attention.h"

#include "buffers.h"
#include "attention/cell_panels.h"
#include "attention/softmax.h"

using ggml::Tensor;

namespace {

constexpr int MOST_QUERIES = 72;  // For one head of keys in one task.
// What a task's scores may take and still stay in the processor's cache.
constexpr size_t SCORE_BYTES = 512 << 10;

// The queries of a group that use one head of keys are numbered by token, and then by head.
struct Task {
    const Group *group;
    int first_head, heads;  // Of keys.
    int first_query, queries;
};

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
        : node(operation),
          keys(*node.sources[1]),
          values(*node.sources[2]),
          task(work),
          group(*task.group),
          cells(group.cells.size()),
          sharing(node.shape[1] / keys.shape[2]),
          rows(task.heads * task.queries),
          score_stride(cells + CACHE_LINE / sizeof(float)),
          sum_stride(round_up<size_t>(values.shape[0], ROWS)),
          scores(space.scores.take(rows * score_stride)),
          sums(space.sums.take(rows * sum_stride)),
          factors(space.factors.take(rows)),
          panel(space.panel.take(CELL_BLOCK * std::max<size_t>(keys.shape[0], sum_stride))),
          queries(space.queries.take(rows)),
          weights(space.weights.take(rows)) {}

    void run() {
        for (int row = 0; row < rows; row++) {
            queries[row] =
                node.sources[0]->row<float>(group.first + token_of(row), head_of(row), group.slice);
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
            for (int64_t n = 0; n < node.shape[0]; n += LANES)
                store(output + n, load<Floats>(sum + n) * factor);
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
        return (task.first_head + row / task.queries) * sharing +
               (task.first_query + row % task.queries) % sharing;
    }

    Softmax softmax_of(int head) const {
        const float alibi = node.parameters[1];
        float slope = 1;
        if (alibi > 0) {
            // The count of heads, rounded down to a power of two.
            const int even = 1 << (31 - __builtin_clz(node.shape[1]));
            slope = exp2f(-alibi / even * (head < even ? head + 1 : head - even + 0.5f));
        }
        const Tensor *sinks = node.sources[4];
        return {node.parameters[0], node.parameters[2], slope,
                sinks ? sinks->row<float>(0)[head] : -INFINITY};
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
        // Gathering steps once for every `FLOAT_STEP * ROWS` halves, and so does each tile.
        constexpr int LINES = FLOAT_STEP * ROWS * sizeof(uint16_t) / CACHE_LINE;
        const int lines = divide_up(LINES, divide_up(task.queries, MOST_TOKENS) + 1);
        const size_t first = start_of(view, 0);
        const size_t end = start_of(view, task.heads - 1) + view.shape[0];
        const Cache &cache = *cache_of(*view.viewed);
        if (!cache.is_in_pieces()) return {block.data(), first, end - first, 1, lines};
        const size_t piece = first / Cache::PIECE;
        return {block.data(), cache.offset(piece * Cache::PIECE), cache.piece_halves(),
                divide_up(end, Cache::PIECE) - piece, lines};
    }

    // Calls `action(cell, dimension, halves)` for each `CHUNK` of a head in each eight cells.
    template <class Action>
    INLINE void for_each_chunk(const Tensor &view, const CellBlock &block, int head,
                               CellPrefetcher &ahead, Action action) const {
        const Cache &cache = *cache_of(*view.viewed);
        const size_t start = start_of(view, head), size = view.shape[0];
        const bool has_bytes = cache.has_bytes();
        for (int cell = 0; cell < CELL_BLOCK; cell += 8)
            for (size_t n = 0; n < size; n += CHUNK) {
                ahead.step();
                const size_t offset = cache.offset(start + n);
                const uint16_t *const *eight = &block[cell];
                Halves halves[8];
                if (has_bytes) {
                    const size_t scale = cache.scale_offset(start + n);
                    UNROLLED_FOR (int i = 0; i < 8; i++)
                        halves[i] = widened(eight[i] + offset, eight[i][scale]);
                } else {
                    UNROLLED_FOR (int i = 0; i < 8; i++)
                        halves[i] = load<Halves>(eight[i] + offset);
                }
                action(cell, n, halves);
            }
    }

    // These two each take one block of cells, for all the heads.
    __attribute__((noinline)) void score(size_t first_cell) {
        const bool last = first_cell + CELL_BLOCK == cells;
        const Tensor &coming = last ? values : keys;
        const CellBlock block = block_of(keys, first_cell);
        const CellBlock next = block_of(coming, last ? 0 : first_cell + CELL_BLOCK);
        CellPrefetcher ahead = prefetcher(coming, next);
        uint16_t *const to = panel;
        for (int head = 0, row = 0; head < task.heads; head++, row += task.queries) {
            for_each_chunk(keys, block, head, ahead, [&](int cell, size_t n, auto &halves) {
                transpose(halves, to + n * CELL_BLOCK + cell, CELL_BLOCK);
            });
            multiply_panel<false>(
                {to, CELL_BLOCK, size_t(keys.shape[0])}, task.queries,
                {queries + row, 0, scores + row * score_stride + first_cell, score_stride}, ahead);
        }
    }

    __attribute__((noinline)) void add_values(size_t first_cell) {
        const bool last = first_cell + CELL_BLOCK == cells;
        const CellBlock block = block_of(values, first_cell);
        const CellBlock next = last ? block : block_of(values, first_cell + CELL_BLOCK);
        CellPrefetcher ahead = last ? CellPrefetcher{} : prefetcher(values, next);
        uint16_t *const to = panel;
        const size_t stride = sum_stride;
        for (int head = 0, row = 0; head < task.heads; head++, row += task.queries) {
            for_each_chunk(values, block, head, ahead, [&](int cell, size_t n, auto &halves) {
                // Zero times infinity is not zero, so a value that overflowed would reach tokens
                // that cannot see it.
                UNROLLED_FOR (int i = 0; i < 8; i++)
                    store(to + (cell + i) * stride + n, saturated(halves[i]));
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
        const int parts =
            std::max(divide_up(queries, MOST_QUERIES), std::min(queries, wanted / heads));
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
    if (node.op != ggml::Op::FLASH_ATTN_EXT) return false;
    const Tensor &queries = *node.sources[0], &keys = *node.sources[1], &values = *node.sources[2];
    const Tensor *mask = node.sources[3];
    return views_a_cache(keys) && views_a_cache(values) && keys.shape[2] == values.shape[2] &&
           queries.has_float_rows() && node.has_float_rows() && mask &&
           mask->type == ggml::Type::F16 && mask->shape[2] == 1 &&
           mask->shape[3] == queries.shape[3];
}

void prepare_to_attend(const Tensor &node) {
    forget_groups();
    for (const Tensor *view : {node.sources[1], node.sources[2]})
        cache_of(*view->viewed)->prefer_pieces();
}

void attend(const Thread &thread, const Tensor &node) {
    static thread_local Workspace space;
    const std::vector<Group> &groups = groups_of(node, *cache_of(*node.sources[1]->viewed));
    const std::vector<Task> tasks = split_work(node, groups, thread.count);
    thread.begin_tasks();
    for (size_t task = thread.index; task < tasks.size(); task = thread.next_task())
        TaskRunner(node, tasks[task], space).run();
}
