// The two limits of a machine: how fast it reads memory, and how fast it multiplies.
// yardstick.py compiles this in the form of the kernels that is in use.
#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <thread>
#include <vector>

#include "vector.h"

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace {

template <class Work>
double seconds(int threads, Work work) {
    const auto started = std::chrono::steady_clock::now();
    std::vector<std::thread> helpers;
    for (int index = 1; index < threads; index++) helpers.emplace_back(work, index);
    work(0);
    for (std::thread &helper : helpers) helper.join();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
}

constexpr int CHAINS = 12;  // Enough independent sums to hide an instruction's latency.

// Returns how many vectors a second `step` was applied to.
template <class Step>
double rate(int threads, Step step) {
    constexpr long ROUNDS = 6'000'000;
    const double took = seconds(threads, [step](int) {
        Ints sums[CHAINS] = {}, one = splat(0x01010101);
        KEEP_IN_REGISTER(one);
        for (long round = 0; round < ROUNDS; round++)
            UNROLLED_FOR (int chain = 0; chain < CHAINS; chain++) {
                sums[chain] = step(sums[chain], one);
                __asm__ volatile("" : "+v"(sums[chain]));
            }
    });
    return double(ROUNDS) * CHAINS * threads / took;
}

}  // namespace

// Memory in huge pages, as the weights are. It lasts as long as the process.
EXPORTED uint8_t *allocate(size_t size) {
    void *data;
    if (posix_memalign(&data, 2 << 20, size)) return nullptr;
    madvise(data, size, MADV_HUGEPAGE);
    return static_cast<uint8_t *>(memset(data, 1, size));
}

// Each thread reads `streams` parts side by side, and prefetches `lead` bytes ahead unless it is 0.
EXPORTED double bytes_a_second(const uint8_t *data, size_t size, int threads, int streams,
                               int lead) {
    const size_t part = size / threads / streams / CACHE_LINE * CACHE_LINE;
    return part * threads * streams / seconds(threads, [=](int index) {
               Words all = {};
               for (size_t line = 0; line < part; line += CACHE_LINE)
                   for (int stream = 0; stream < streams; stream++) {
                       const uint8_t *at = data + (index * streams + stream) * part + line;
                       if (lead) prefetch(at + lead);
                       all ^= load<Words>(at);
                   }
               __asm__ volatile("" : "+v"(all));
           });
}

// The multiplying instruction alone, with no unpacking, adding or scaling.
EXPORTED double byte_products_a_second(int threads) {
    return 4 * LANES * rate(threads, [](Ints sums, Ints one) {
#ifdef ADD_DOTS
               const int32_t four = 0x01010101;
               return Narrow::add(sums, Words(one), &four, 0);
#else
        return Ints(_mm256_maddubs_epi16(__m256i(sums), __m256i(one)));
#endif
           });
}

EXPORTED double float_products_a_second(int threads) {
    return LANES * rate(threads, [](Ints sums, Ints one) {
               return Ints(multiply_add(Floats(one), Floats(one), Floats(sums)));
           });
}
