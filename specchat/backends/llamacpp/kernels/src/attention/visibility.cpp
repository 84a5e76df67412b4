#include "attention/visibility.h"

#include <algorithm>
#include <atomic>
#include <map>

using ggml::Tensor;

namespace {

constexpr uint16_t HIDDEN = 0xFC00;  // Minus infinity.

std::atomic<uint64_t> graphs_planned;

// A token joins the group if it sees most of the cells that the first one sees. Sequences that
// share only their opening would each attend over the other's cells, for nothing.
bool shares_most_cells(const uint16_t *first, const uint16_t *other, int64_t columns) {
    int32_t seen = 0, shared = 0;
    for (int64_t column = 0; column < columns; column++) {
        seen += first[column] != HIDDEN;
        shared += (first[column] != HIDDEN) & (other[column] != HIDDEN);
    }
    return 2 * shared > seen;
}

// `listed` gives the cell of each column of the mask, unless columns are cells.
void list_cells(Group &group, const Tensor &mask, const int32_t *listed, const Cache &keys) {
    const auto mask_of = [&](int token) {
        return mask.row<uint16_t>(group.first + token, 0, group.slice);
    };
    const auto cell_of = [&](int32_t column) { return listed ? listed[column] : column; };
    std::vector<int32_t> columns;
    for (int32_t column = 0; column < mask.shape[0]; column++) {
        int token = 0;
        while (cell_of(column) >= 0 && token < group.tokens && mask_of(token)[column] == HIDDEN)
            token++;
        if (cell_of(column) >= 0 && token < group.tokens) columns.push_back(column);
    }
    std::stable_sort(columns.begin(), columns.end(),
                     [&](int32_t a, int32_t b) { return keys.is_older(cell_of(a), cell_of(b)); });

    const size_t padded = round_up<size_t>(columns.size(), CELL_BLOCK);
    for (size_t n = 0; n < padded; n++)
        group.cells.push_back(cell_of(columns[std::min(n, columns.size() - 1)]));
    group.masks.assign(group.tokens * padded, HIDDEN);
    for (int token = 0; token < group.tokens; token++) {
        const uint16_t *from = mask_of(token);
        for (size_t n = 0; n < columns.size(); n++)
            group.masks[token * padded + n] = from[columns[n]];
    }
}

std::vector<Group> find_groups(const Tensor &node, const Cache &keys) {
    const Tensor &queries = *node.sources[0], &mask = *node.sources[3], *lists = node.sources[5];
    std::vector<Group> groups;
    for (int slice = 0; slice < queries.shape[3]; slice++)
        for (int first = 0, end; first < queries.shape[1]; first = end) {
            const auto mask_of = [&](int token) { return mask.row<uint16_t>(token, 0, slice); };
            end = first + 1;
            while (end < queries.shape[1] &&
                   shares_most_cells(mask_of(first), mask_of(end), mask.shape[0]))
                end++;
            groups.push_back({slice, first, end - first, {}, {}});
            list_cells(groups.back(), mask, lists ? lists->row<int32_t>(slice) : nullptr, keys);
        }
    return groups;
}

}  // namespace

const std::vector<Group> &groups_of(const Tensor &node, const Cache &keys) {
    static thread_local std::map<const Tensor *, std::vector<Group>> by_mask;
    static thread_local uint64_t known_at;
    if (const uint64_t now = graphs_planned; now != known_at) by_mask.clear(), known_at = now;
    std::vector<Group> &groups = by_mask[node.sources[3]];
    if (groups.empty()) groups = find_groups(node, keys);
    return groups;
}

void forget_groups() { graphs_planned++; }
