// The few parts of ggml that the kernels meet, as they lie in memory in the pinned llama.cpp.
// Most are private to ggml, so `attach` checks what it can before any of them is used.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

namespace ggml {

enum class Type : int32_t {
    F32 = 0,
    F16 = 1,
    Q4_0 = 2,
    Q4_1 = 3,
    Q5_0 = 6,
    Q5_1 = 7,
    Q8_0 = 8,
    Q4_K = 12,
    Q5_K = 13,
    Q6_K = 14,
    IQ4_NL = 20,
    IQ4_XS = 23,
    BF16 = 30,
    MXFP4 = 39,
};

enum class Op : int32_t {
    NONE = 0,
    ADD = 2,
    MUL = 6,
    NORM = 23,
    RMS_NORM = 24,
    MUL_MAT = 28,
    MUL_MAT_ID = 29,
    SCALE = 31,
    RESHAPE = 35,
    VIEW = 36,
    PERMUTE = 37,
    TRANSPOSE = 38,
    GET_ROWS = 39,
    SET_ROWS = 41,
    ROPE = 45,
    FLASH_ATTN_EXT = 71,
    UNARY = 89,
    CUSTOM = 93,
    GLU = 98,
    COUNT = 101,
};

inline bool is_view(Op op) {
    return op == Op::RESHAPE || op == Op::VIEW || op == Op::PERMUTE || op == Op::TRANSPOSE;
}
inline bool is_product(Op op) { return op == Op::MUL_MAT || op == Op::MUL_MAT_ID; }
inline bool uses_a_matrix(Op op) { return is_product(op) || op == Op::GET_ROWS; }

constexpr int32_t COMPUTE_FLAG = 16;

struct Buffer;
struct BufferType;

// A tensor is also the operation that computes it from its sources.
struct Tensor {
    Type type;
    Buffer *buffer;
    int64_t shape[4];   // The innermost dimension comes first.
    size_t strides[4];  // In bytes.
    Op op;
    float parameters[16];
    int32_t flags;
    Tensor *sources[10];
    Tensor *viewed;  // The tensor that owns the data, if this is a view.
    size_t view_offset;
    uint8_t *data;
    char name[64];
    void *extra;  // For whoever made the buffer.
    char padding[8];

    template <class T>
    T *row(int64_t i1, int64_t i2 = 0, int64_t i3 = 0) const {
        return reinterpret_cast<T *>(data + i1 * strides[1] + i2 * strides[2] + i3 * strides[3]);
    }
    int64_t rows() const { return shape[1] * shape[2] * shape[3]; }
    Tensor &owner() { return viewed ? *viewed : *this; }
    bool has_float_rows() const { return type == Type::F32 && strides[0] == sizeof(float); }
    bool needs_computing() const {
        return op != Op::NONE && !is_view(op) && flags & COMPUTE_FLAG && shape[0] && rows();
    }
};

struct CustomOperation {
    void (*run)(Tensor *, int thread, int threads, void *data);
    int threads;
    void *data;
};

inline Tensor custom_node(CustomOperation operation) {
    Tensor node{};
    node.op = Op::CUSTOM, node.flags = COMPUTE_FLAG;
    for (int64_t &size : node.shape) size = 1;
    memcpy(node.parameters, &operation, sizeof operation);
    return node;
}

struct Graph {
    int room, count, leaves;
    Tensor **nodes;
    void *rest[8];
    uint64_t id;  // The same for as long as llama.cpp runs it again unchanged. Zero if unknown.
};

struct Plan {
    size_t shared_size;
    void *rest[6];
};

struct Backend {
    void *identity_and_other_methods[13];
    int (*compute)(Backend *, Graph *);
    void *later_methods_and_device[4];
    const int *threads;  // The first member of the processor's own data.
};

struct Device {
    void *other_methods[5];
    Backend *(*create_backend)(Device *, const char *options);
};

// One of the threads that run an operation together.
struct Thread {
    int index, count;
    size_t shared_size;
    uint8_t *shared;  // Working memory, the same for all of them.
    void *pool;
    bool uses_reference;
};

struct BufferMethods {
    void (*free)(Buffer *);
    void *(*base)(Buffer *);
    int (*place)(Buffer *, Tensor *);
    void (*fill)(Buffer *, Tensor *, uint8_t value, size_t offset, size_t size);
    void (*write)(Buffer *, Tensor *, const void *from, size_t offset, size_t size);
    void (*read)(Buffer *, Tensor *, void *to, size_t offset, size_t size);
    void *optional_copies[3];
    void (*clear)(Buffer *, uint8_t value);
    void *optional_rest[4];
};

struct Buffer {
    BufferMethods methods;
    BufferType *type;
    void *context;
    size_t size;
};

// ggml calls these two through their virtual tables, so the order of the methods matters.
struct Operations {
    virtual ~Operations() = default;
    // Called for each node before a graph runs. False leaves the node's needs to ggml.
    virtual bool plan(int threads, Tensor *node, size_t &shared_size) = 0;
    // Called on every thread. False leaves the node to ggml.
    virtual bool compute(Thread *thread, Tensor *node) = 0;
};

struct Accelerator {
    virtual ~Accelerator() = default;
    virtual bool supports(void *device, const Tensor *node) = 0;
    virtual Operations *operations(const Tensor *node) = 0;
};

struct BufferType {
    const char *(*name)(BufferType *);
    Buffer *(*allocate)(BufferType *, size_t size);
    void *optional_allocate_many;
    size_t (*alignment)(BufferType *);
    void *optional_largest_size;
    size_t (*size_of)(BufferType *, const Tensor *);
    void *optional_rest[2];
    void *device;
    Accelerator *accelerator;
};

struct TypeTraits {
    const char *name;
    int64_t block_columns, interleaving;
    size_t block_bytes;
    bool quantised;
    void (*to_floats)(const void *blocks, float *floats, int64_t count);
};

// ggml's functions, found at run time so that the kernels build without llama.cpp.
struct Library {
    std::vector<BufferType *> &(*accelerators)();
    BufferType *(*host_type)();
    void *(*cpu_registry)();
    Device *(*device)(void *registry, size_t index);
    Buffer *(*new_buffer)(BufferType *, BufferMethods, void *context, size_t size);
    const TypeTraits *(*traits)(Type);
    size_t (*bytes)(const Tensor *);
    size_t (*tensor_overhead)();
    const char *(*op_name)(Op);
    void (*barrier)(void *pool);
    void (*set_counter)(void *pool, int value);
    int (*add_to_counter)(void *pool, int amount);
    Plan (*plan)(const Graph *, int threads, void *pool);
    // ggml's routines for the operations that go row by row, and use no barrier. Others are null.
    void (*row_operations[int(Op::COUNT)])(const Thread *, Tensor *);
};

inline Library library;

}  // namespace ggml
