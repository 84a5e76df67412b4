// Joins ggml as one of its processor backend's accelerators, which it asks about every operation
// before it runs its own. The functions at the end are all that the library exports.
#include <dlfcn.h>

#include <string>
#include <string_view>

#include "attention/attention.h"
#include "graph.h"
#include "nodes.h"
#include "products/packing.h"
#include "products/products.h"

using ggml::library;
using ggml::Op;
using ggml::Tensor;

namespace {

class Kernels : public ggml::Accelerator, public ggml::Operations {
  public:
    // The loader asks about each weight, with no data yet, to choose its buffer. Once a weight is
    // here, any node can use it: `plan` sees to that.
    bool supports(void *, const Tensor *node) override {
        for (const Tensor *source : node->sources)
            if (source && source->data) return true;
        if (!kernel_use.threads || !uses_a_matrix(node->op)) return false;
        const Tensor &weights = *node->sources[0];
        if (is_product(node->op) && !can_pack(weights))
            kernel_use.declined |= uint64_t(1) << int(weights.type);
        return can_pack(weights);
    }

    ggml::Operations *operations(const Tensor *) override { return this; }

    bool plan(int, Tensor *node, size_t &shared_size) override {
        if (is_view(node->op)) return false;
        pack_in_place(node->owner());
        for (Tensor *&source : node->sources)
            if (source)
                pack_in_place(source->owner(), is_product(node->op) && &source == node->sources);
        if (cache_written_by(*node)) return true;
        if (can_attend(*node)) {
            prepare_to_attend(*node);
            return true;
        }
        Panels *panels = panels_for(*node);
        if (panels) {
            panels->in_use = true;
            shared_size = shared_size_for(*node);
        }
        // Whatever else the node reads must lie as ggml expects.
        for (Tensor *&source : node->sources)
            if (source && !(panels && &source == node->sources)) restore(source->owner());
        return panels;
    }

    bool compute(ggml::Thread *thread, Tensor *node) override {
        return compute_node({*thread}, *node);
    }
};

template <class Function>
bool find(void *handle, Function &function, const char *name) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    return function;
}

bool find_functions(void *cpu) {
    return find(cpu, library.accelerators, "_Z39ggml_backend_cpu_get_extra_buffer_typesv") &&
           find(cpu, library.host_type, "ggml_backend_cpu_buffer_type") &&
           find(cpu, library.cpu_registry, "ggml_backend_cpu_reg") &&
           find(cpu, library.device, "ggml_backend_reg_dev_get") &&
           find(cpu, library.new_buffer, "ggml_backend_buffer_init") &&
           find(cpu, library.traits, "ggml_get_type_traits") &&
           find(cpu, library.bytes, "ggml_nbytes") &&
           find(cpu, library.tensor_overhead, "ggml_tensor_overhead") &&
           find(cpu, library.op_name, "ggml_op_name") &&
           find(cpu, library.barrier, "ggml_barrier") &&
           find(cpu, library.set_counter, "ggml_threadpool_chunk_set") &&
           find(cpu, library.add_to_counter, "ggml_threadpool_chunk_add") &&
           find(cpu, library.plan, "ggml_graph_plan");
}

bool find_row_operations(void *cpu) {
    for (const Op op : {Op::ADD, Op::MUL, Op::NORM, Op::RMS_NORM, Op::SCALE, Op::GET_ROWS, Op::ROPE,
                        Op::UNARY, Op::GLU}) {
        std::string name = std::string("ggml_compute_forward_") + library.op_name(op);
        for (char &letter : name) letter = std::tolower(letter);
        if (!find(cpu, library.row_operations[int(op)], name.c_str())) return false;
    }
    return true;
}

bool matches_declarations() {
    constexpr size_t OBJECT_HEADER = 32;
    const auto named = [](Op op, std::string_view name) { return library.op_name(op) == name; };
    return library.tensor_overhead() == sizeof(Tensor) + OBJECT_HEADER &&
           named(Op::MUL_MAT, "MUL_MAT") && named(Op::SET_ROWS, "SET_ROWS") &&
           named(Op::FLASH_ATTN_EXT, "FLASH_ATTN_EXT") && named(Op::CUSTOM, "CUSTOM") &&
           named(Op::GLU, "GLU");
}

}  // namespace

#define EXPORTED extern "C" __attribute__((visibility("default")))

// Call once, before any model loads, with the handle of ggml's processor library. Returns the type
// of buffer that packs weights, or null if this is not the ggml that the kernels were written for.
EXPORTED ggml::BufferType *specchat_attach(void *cpu) {
    if (!find_functions(cpu) || !matches_declarations() || !find_row_operations(cpu))
        return nullptr;
    ggml::BufferType *type = weights_type(new Kernels());  // ggml keeps it for good.
    library.accelerators().insert(library.accelerators().begin(), type);
    intercept_host_buffers();
    intercept_backends();
    return type;
}

// The calling thread's own.
EXPORTED KernelUse *specchat_kernel_use() { return &kernel_use; }
EXPORTED Transfer *specchat_transfer() { return &transfer; }

EXPORTED void specchat_release(ggml::Buffer *weights) { release(weights); }

// Adds the times of the graphs that this thread runs to `totals`, until it is called with null.
EXPORTED void specchat_profile(Profile *totals) { profile = totals; }
