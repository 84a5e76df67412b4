// Products of 4-bit weights and 8-bit inputs, under the names and on the layouts of llama.cpp's.
// Each block's sum is a whole number, and blocks are added in order, so the bits are the same.
#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 4")

#if defined(__AVX512VNNI__) && defined(__AVX512VL__)
#define ADD_DOTS _mm256_dpbusd_epi32
#elif defined(__AVXVNNI__)
#define ADD_DOTS _mm256_dpbusd_avx_epi32
#endif

enum { BLOCK = 32, INPUT_BYTES = 34, PREFETCH_BYTES = 4096 };
typedef enum { Q4_0, IQ4_NL } Type;

// A block of each of eight rows, which take turns every eight bytes. The low nibbles come first.
typedef struct { uint16_t scales[8]; uint8_t nibbles[128]; } Weights;
// Of one token's block. Weights are lifted to be unsigned, which adds `excess` to each sum.
typedef struct { float scale; int32_t excess; } Summary;

// A block of input has each token's scale, and then their values, which take turns as rows do.
INLINE const int8_t *value(const int8_t *block, int tokens, int token, int index) {
    return block + 2 * tokens + (index / 8 * tokens + token) * 8 + index % 8;
}

INLINE __m256i four_values(const int8_t *at) {
    int32_t four;
    memcpy(&four, at, 4);
    return _mm256_set1_epi32(four);
}

// Bytes 4 * part and on of each row. Rows come out in the order 0 1 4 5 2 3 6 7.
INLINE __m256i four_bytes_a_row(const Weights *weights, int part) {
    const float *at = (const float *)(weights->nibbles + part / 2 * 64);
    __m256 first = _mm256_loadu_ps(at), last = _mm256_loadu_ps(at + 8);
    return _mm256_castps_si256(
        part % 2 ? _mm256_shuffle_ps(first, last, 0xDD) : _mm256_shuffle_ps(first, last, 0x88));
}

INLINE int lift(Type type) {
#ifdef ADD_DOTS
    if (type == IQ4_NL) return 128;
#endif
    return type == Q4_0 ? 8 : 0;
}

INLINE __m256i lifted_weights(Type type, __m256i bytes, int high) {
    if (type == Q4_0) bytes ^= _mm256_set1_epi8((char)0x88);
    __m256i nibbles = _mm256_srli_epi16(bytes, 4 * high) & _mm256_set1_epi8(15);
    if (type == Q4_0) return nibbles;
    __m128i levels =
        _mm_setr_epi8(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113);
    levels = _mm_add_epi8(levels, _mm_set1_epi8((char)lift(type)));
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(levels), nibbles);
}

#ifdef ADD_DOTS
INLINE __m256i accumulate(Type type, __m256i sums, __m256i weights, __m256i values) {
    return ADD_DOTS(sums, weights, values);
}

INLINE __m256i finish(Type type, __m256i sums) { return sums; }
#else
INLINE __m256i widened(__m256i pairs) { return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)); }

// Half a block of Q4_0 adds up to at most 16 * 15 * 128, so it can stay in 16 bits until the end.
INLINE __m256i accumulate(Type type, __m256i sums, __m256i weights, __m256i values) {
    if (type == Q4_0) return _mm256_add_epi16(sums, _mm256_maddubs_epi16(weights, values));
    values = _mm256_sign_epi8(values, weights);
    return _mm256_add_epi32(sums, widened(_mm256_maddubs_epi16(_mm256_abs_epi8(weights), values)));
}

INLINE __m256i finish(Type type, __m256i sums) { return type == Q4_0 ? widened(sums) : sums; }
#endif

INLINE Summary summarise(Type type, const int8_t *block, int tokens, int token) {
    __m128i sum = _mm_setzero_si128();
    UNROLLED for (int index = 0; index < BLOCK; index += 8) {
        __m128i eight = _mm_loadl_epi64((const void *)value(block, tokens, token, index));
        sum += _mm_sad_epu8(eight ^ _mm_set1_epi8(-128), _mm_setzero_si128());
    }
    uint16_t scale;
    memcpy(&scale, block + 2 * token, 2);
    return (Summary){_cvtsh_ss(scale), lift(type) * (_mm_cvtsi128_si32(sum) - 128 * BLOCK)};
}

INLINE void add_block(Type type, int tokens, const Weights *weights, const int8_t *input,
                      const Summary *summaries, __m256 *totals) {
    __m256i sums[4] = {0};
    UNROLLED for (int part = 0; part < 4; part++) {
        __m256i bytes = four_bytes_a_row(weights, part);
        UNROLLED for (int high = 0; high < 2; high++) {
            __m256i lifted = lifted_weights(type, bytes, high);
            UNROLLED for (int t = 0; t < tokens; t++) {
                __m256i values = four_values(value(input, tokens, t, 16 * high + 4 * part));
                sums[t] = accumulate(type, sums[t], lifted, values);
                __asm__("" : "+x"(sums[t]));  // Or the compiler regroups the sums, and spills.
            }
        }
    }
    __m128i halves = _mm_shuffle_epi32(_mm_loadu_si128((const void *)weights->scales), 0xD8);
    UNROLLED for (int t = 0; t < tokens; t++) {
        __m256i sum = finish(type, sums[t]);
        if (lift(type)) sum = _mm256_sub_epi32(sum, _mm256_set1_epi32(summaries[t].excess));
        __m256 scales = _mm256_cvtph_ps(halves) * _mm256_set1_ps(summaries[t].scale);
        totals[t] = _mm256_fmadd_ps(_mm256_cvtepi32_ps(sum), scales, totals[t]);
    }
}

INLINE void multiply(Type type, int tokens, int blocks, int rows, const Weights *weights,
                     const int8_t *input, float *output, size_t stride) {
    Summary summaries[blocks][tokens];
    for (int b = 0; b < blocks; b++)
        for (int t = 0; t < tokens; t++)
            summaries[b][t] = summarise(type, input + b * tokens * INPUT_BYTES, tokens, t);

    for (int row = 0; row < rows; row += 8) {
        __m256 totals[4] = {0};
        for (int b = 0; b < blocks; b++, weights++) {
            UNROLLED for (int line = 0; line < 3; line++)
                __builtin_prefetch((const char *)weights + PREFETCH_BYTES + 64 * line);
            add_block(type, tokens, weights, input + b * tokens * INPUT_BYTES, summaries[b], totals);
        }
        UNROLLED for (int t = 0; t < tokens; t++) {
            __m256d in_order = _mm256_permute4x64_pd(_mm256_castps_pd(totals[t]), 0xD8);
            _mm256_storeu_ps(output + t * stride + row, _mm256_castpd_ps(in_order));
        }
    }
}

#define KERNEL(name, type, group)                                                        \
    void name(int columns, float *output, size_t stride, const Weights *weights,         \
              const int8_t *input, int tokens, int rows) {                               \
        const int blocks = columns / BLOCK;                                              \
        for (size_t t = 0; t < (size_t)tokens; t += group)                               \
            multiply(type, group, blocks, rows, weights, input + t * blocks * INPUT_BYTES, \
                     output + t * stride, stride);                                       \
    }

KERNEL(ggml_gemv_q4_0_8x8_q8_0, Q4_0, 1)
KERNEL(ggml_gemm_q4_0_8x8_q8_0, Q4_0, 4)
KERNEL(ggml_gemv_iq4_nl_8x8_q8_0, IQ4_NL, 1)
KERNEL(ggml_gemm_iq4_nl_8x8_q8_0, IQ4_NL, 4)
