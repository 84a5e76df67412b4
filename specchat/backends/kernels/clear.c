// llama.cpp fills a new cache with zeros, which takes seconds and memory that a short reply never
// uses. Linux can supply each page of zeros when it is first touched instead.
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void *specchat_original;  // A handle to llama.cpp's library, set by whoever loads this one.

#define ORIGINAL(result, name, ...) \
    ((result(*)(__VA_ARGS__))dlsym(specchat_original, "ggml_backend_buffer_" #name))

static int release_pages(void *buffer) {
    size_t size = ORIGINAL(size_t, get_size, void *)(buffer), page = getpagesize();
    // Only a buffer of this name is sure to be private memory with no file or device behind it.
    if (size < 2 * page || strcmp(ORIGINAL(const char *, name, void *)(buffer), "CPU")) return 0;
    char *start = ORIGINAL(char *, get_base, void *)(buffer);
    size_t head = -(uintptr_t)start % page, tail = (size - head) % page;
    memset(start, 0, head);
    memset(start + size - tail, 0, tail);
    return madvise(start + head, size - head - tail, MADV_DONTNEED) == 0;
}

void ggml_backend_buffer_clear(void *buffer, uint8_t value) {
    if (value || !release_pages(buffer)) ORIGINAL(void, clear, void *, uint8_t)(buffer, value);
}
