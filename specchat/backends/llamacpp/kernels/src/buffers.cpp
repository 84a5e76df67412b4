#include "buffers.h"

#include <algorithm>
#include <cstdlib>
#include <forward_list>
#include <map>
#include <memory>
#include <new>
#include <string_view>

#include "products/packing.h"
#include "system.h"

using ggml::Buffer;
using ggml::Tensor;

thread_local KernelUse kernel_use;
thread_local Transfer transfer;

namespace {

constexpr size_t HUGE_PAGE = 2 << 20;
const size_t PAGE = page_size();

struct Free {
    void operator()(uint8_t *data) const { free(data); }
};

// A buffer's memory, and all that its tensors point to.
struct Memory {
    std::unique_ptr<uint8_t, Free> data;
    std::forward_list<Panels> panels;
    std::forward_list<std::vector<uint8_t>> copies;
    std::forward_list<Cache> caches;
    bool packs_in_place = kernel_use.packs_in_place;
    std::map<const uint8_t *, Tensor> known_tensors;  // By where their data lies.
};

Memory &memory_of(Buffer *buffer) { return *static_cast<Memory *>(buffer->context); }
void free_buffer(Buffer *buffer) { delete &memory_of(buffer); }
void *base_of(Buffer *buffer) { return memory_of(buffer).data.get(); }

// One entry of the processor's address cache then covers 512 times as much.
void ask_for_huge_pages(Buffer *buffer) { prefer_huge_pages(base_of(buffer), buffer->size, true); }

// Where cells are narrow, as in a draft model, one token would take a huge page in each layer that
// holds thousands. Clearing those can take as long as several passes of the target.
void start_in_small_pages(const Tensor &cache) {
    constexpr int64_t FIRST_CELLS = 128, NARROW = 4096;
    if (int64_t(cache.strides[1]) >= NARROW) return;
    const uintptr_t start = uintptr_t(cache.data) / PAGE * PAGE,
                    end = uintptr_t(cache.row<void>(std::min(FIRST_CELLS, cache.shape[1])));
    prefer_huge_pages(reinterpret_cast<void *>(start), end - start, false);
}

// Returns the whole pages in a range to the system, which supplies them afresh if they are touched.
bool release_pages(const void *start, size_t size) {
    const uintptr_t first = round_up(uintptr_t(start), PAGE),
                    end = (uintptr_t(start) + size) / PAGE * PAGE;
    return first < end && drop_pages(reinterpret_cast<void *>(first), end - first);
}

// llama.cpp clears a new cache. Writing the zeros would take seconds, and memory that a short
// reply never uses.
void clear(Buffer *buffer, uint8_t value) {
    uint8_t *data = memory_of(buffer).data.get();
    const size_t done =
        !value && release_pages(data, buffer->size) ? buffer->size / PAGE * PAGE : 0;
    memset(data + done, value, buffer->size - done);
    ask_for_huge_pages(buffer);
    for (const Cache &cache : memory_of(buffer).caches) start_in_small_pages(cache.tensor);
}

bool is_named_as_cache(const Tensor &tensor) {
    return std::string_view(tensor.name).find("cache_") == 0;
}

void fill(Buffer *, Tensor *tensor, uint8_t value, size_t offset, size_t size) {
    pack_in_place(tensor->owner());
    restore(tensor->owner());
    memset(tensor->data + offset, value, size);
}

void read(Buffer *, Tensor *tensor, void *to, size_t offset, size_t size) {
    pack_in_place(tensor->owner());
    const Cache *cache = cache_of(tensor->owner());
    const size_t start = tensor->data + offset - tensor->owner().data;
    if (cache && cache->export_cells(transfer, static_cast<uint16_t *>(to), start, size)) return;
    restore(tensor->owner());
    memcpy(to, tensor->data + offset, size);
}

void write(Buffer *, Tensor *tensor, const void *from, size_t offset, size_t size) {
    pack_in_place(tensor->owner());
    Cache *cache = cache_of(tensor->owner());
    const size_t start = tensor->data + offset - tensor->owner().data;
    if (cache && cache->import_cells(transfer, static_cast<const uint16_t *>(from), start, size))
        return;
    restore(tensor->owner());
    memcpy(tensor->data + offset, from, size);
}

void write_weights(Buffer *buffer, Tensor *tensor, const void *from, size_t offset, size_t size) {
    if (tensor->viewed || size != ggml::library.bytes(tensor) || !can_pack(*tensor))
        return write(buffer, tensor, from, offset, size);
    pack(*tensor, static_cast<const uint8_t *>(from), kernel_use.threads);
    tensor->extra = &memory_of(buffer).panels.emplace_front(Panels{tensor->data, false});
    if (kernel_use.threads) {
        kernel_use.packed |= uint64_t(1) << int(tensor->type);
        // The loader is done with this part of the mapped file. So the weights stand in memory
        // once.
        release_pages(from, size);
    }
}

bool can_be_cache(const Tensor &tensor) {
    return is_named_as_cache(tensor) && !tensor.viewed && tensor.type == ggml::Type::F16 &&
           tensor.shape[2] == 1;
}

int place_in_host(Buffer *buffer, Tensor *tensor) {
    if (!memory_of(buffer).packs_in_place && can_be_cache(*tensor))
        tensor->extra = &memory_of(buffer).caches.emplace_front(*tensor, kernel_use.small_cache);
    return 0;
}

bool is_in_host(const Tensor &tensor) {
    return tensor.buffer && tensor.buffer->methods.place == place_in_host;
}

// The client has left no room for padding, so only whole panels will do.
bool can_pack_in_place(const Tensor &tensor) {
    const std::string_view name = tensor.name;
    return name.find("blk.") == 0 && name.find(".weight") != name.npos && !tensor.viewed &&
           tensor.op == ggml::Op::NONE && can_pack(tensor) &&
           packed_size(tensor) == ggml::library.bytes(&tensor);
}

Buffer *allocate(ggml::BufferType *type, size_t size, ggml::BufferMethods methods) {
    void *data;
    if (posix_memalign(&data, size < HUGE_PAGE ? PAGE : HUGE_PAGE, size)) return nullptr;
    auto *memory = new Memory();
    memory->data.reset(static_cast<uint8_t *>(data));
    return ggml::library.new_buffer(type, methods, memory, size);
}

Buffer *allocate_weights(ggml::BufferType *type, size_t size) {
    Buffer *buffer = allocate(
        type, size, {free_buffer, base_of, nullptr, fill, write_weights, read, {}, clear, {}});
    if (buffer) ask_for_huge_pages(buffer);
    return kernel_use.weights = buffer;
}

Buffer *(*allocate_as_ggml)(ggml::BufferType *, size_t);

Buffer *allocate_host(ggml::BufferType *type, size_t size) {
    if (!kernel_use.threads) return allocate_as_ggml(type, size);
    Buffer *buffer = allocate(
        type, size, {free_buffer, base_of, place_in_host, fill, write, read, {}, clear, {}});
    if (buffer && kernel_use.packs_in_place) ask_for_huge_pages(buffer);  // It may be for weights.
    return buffer;
}

}  // namespace

Panels *panels_of(const Tensor &matrix) {
    const bool ours = is_in_host(matrix)
                          ? !is_named_as_cache(matrix)
                          : matrix.buffer && matrix.buffer->methods.write == write_weights;
    return ours && matrix.extra ? static_cast<Panels *>(matrix.extra) : nullptr;
}

Cache *cache_of(const Tensor &tensor) {
    const bool ours = tensor.extra && is_in_host(tensor) && is_named_as_cache(tensor);
    return ours ? static_cast<Cache *>(tensor.extra) : nullptr;
}

void pack_in_place(Tensor &tensor, bool multiplied) {
    if (tensor.extra || !is_in_host(tensor) || !memory_of(tensor.buffer).packs_in_place) return;
    Memory &memory = memory_of(tensor.buffer);
    auto known = memory.known_tensors.find(tensor.data);
    if (known == memory.known_tensors.end()) {
        if (!can_be_cache(tensor) && !(multiplied && can_pack_in_place(tensor))) return;
        known = memory.known_tensors.emplace(tensor.data, tensor).first;
        Tensor &kept = known->second;
        if (can_be_cache(kept)) {
            kept.extra = &memory.caches.emplace_front(kept, false);
        } else {
            const std::vector<uint8_t> rows(kept.data, kept.data + packed_size(kept));
            pack(kept, rows.data(), kernel_use.threads);
            kept.extra = &memory.panels.emplace_front(Panels{kept.data, true});
        }
    }
    if (std::string_view(known->second.name) == tensor.name) tensor.extra = known->second.extra;
}

void restore(Tensor &tensor) {
    if (!tensor.extra) return;
    if (Cache *cache = cache_of(tensor)) cache->require_rows();
    Panels *panels = panels_of(tensor);
    if (!panels || panels->data != tensor.data) return;
    std::vector<uint8_t> copy(tensor.data, tensor.data + packed_size(tensor));
    for (int64_t row = 0; row < tensor.rows(); row++)
        unpack_row(tensor, copy.data(), row, tensor.row<uint8_t>(row));
    if (panels->in_use)  // Another node has been planned on the panels, so both layouts stay.
        panels->data = memory_of(tensor.buffer).copies.emplace_front(std::move(copy)).data();
    else
        tensor.extra = nullptr;
}

ggml::BufferType *weights_type(ggml::Accelerator *accelerator) {
    static ggml::BufferType type{
        [](ggml::BufferType *) { return "specchat"; },
        allocate_weights,
        nullptr,
        [](ggml::BufferType *) { return size_t(CACHE_LINE); },
        nullptr,
        [](ggml::BufferType *, const Tensor *tensor) {
            return can_pack(*tensor) ? packed_size(*tensor) : ggml::library.bytes(tensor);
        },
        {},
        ggml::library.device(ggml::library.cpu_registry(), 0),
        accelerator,
    };
    return &type;
}

void release(Buffer *buffer) { release_pages(base_of(buffer), buffer->size); }

void intercept_host_buffers() {
    ggml::BufferType *host = ggml::library.host_type();
    allocate_as_ggml = host->allocate;
    host->allocate = allocate_host;
}
