// Products of 4-bit weights and 8-bit inputs, under the names and on the layouts of llama.cpp's.
// Each block's sum is a whole number, and blocks are added in order, so the bits are the same.
#include <immintrin.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

// A vector holds one number for each row of a group of eight, or of two groups.
#if defined(__AVX512VNNI__) && defined(__AVX512BW__)
#define GROUPS 2
#define WIDE(name) _mm512_##name
#define ADD_DOTS _mm512_dpbusd_epi32
typedef __m512i Ints;
typedef __m512 Floats;
#else
#define GROUPS 1
#define WIDE(name) _mm256_##name
#ifdef __AVXVNNI__
#define ADD_DOTS _mm256_dpbusd_avx_epi32
#endif
typedef __m256i Ints;
typedef __m256 Floats;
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

INLINE Ints four_values(const int8_t *at) {
    int32_t four;
    memcpy(&four, at, 4);
    return WIDE(set1_epi32)(four);
}

// `four_bytes_a_row` gives bytes 4 * part and on of each row. The others match its order of rows.
#if GROUPS == 2
INLINE Ints four_bytes_a_row(const Weights *group[], int part) {
    Ints even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    return _mm512_permutex2var_epi32(_mm512_loadu_si512(group[0]->nibbles + part / 2 * 64),
                                     even | _mm512_set1_epi32(part % 2),
                                     _mm512_loadu_si512(group[1]->nibbles + part / 2 * 64));
}

INLINE Floats row_scales(const Weights *group[]) {
    return _mm512_cvtph_ps(_mm256_loadu2_m128i((const void *)group[1], (const void *)group[0]));
}

INLINE void store(float *output, Floats totals, int rows) {
    _mm512_mask_storeu_ps(output, rows > 8 ? 0xFFFF : 0xFF, totals);
}

INLINE Ints repeated(__m128i bytes) { return _mm512_broadcast_i32x4(bytes); }
#else
INLINE Ints four_bytes_a_row(const Weights *group[], int part) {  // In the order 0 1 4 5 2 3 6 7.
    const float *at = (const float *)(group[0]->nibbles + part / 2 * 64);
    __m256 first = _mm256_loadu_ps(at), last = _mm256_loadu_ps(at + 8);
    return _mm256_castps_si256(
        part % 2 ? _mm256_shuffle_ps(first, last, 0xDD) : _mm256_shuffle_ps(first, last, 0x88));
}

INLINE Floats row_scales(const Weights *group[]) {
    return _mm256_cvtph_ps(_mm_shuffle_epi32(_mm_loadu_si128((const void *)group[0]), 0xD8));
}

INLINE void store(float *output, Floats totals, int rows) {
    _mm256_storeu_ps(output, (Floats)_mm256_permute4x64_pd((__m256d)totals, 0xD8));
}

INLINE Ints repeated(__m128i bytes) { return _mm256_broadcastsi128_si256(bytes); }
#endif

INLINE int lift(Type type) {
#ifdef ADD_DOTS
    if (type == IQ4_NL) return 128;
#endif
    return type == Q4_0 ? 8 : 0;
}

INLINE Ints lifted_weights(Type type, Ints bytes, int high) {
    if (type == Q4_0) bytes ^= WIDE(set1_epi8)((char)0x88);
    Ints nibbles = WIDE(srli_epi16)(bytes, 4 * high) & WIDE(set1_epi8)(15);
    if (type == Q4_0) return nibbles;
    __m128i levels =
        _mm_setr_epi8(-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113);
    levels = _mm_add_epi8(levels, _mm_set1_epi8((char)lift(type)));
    return WIDE(shuffle_epi8)(repeated(levels), nibbles);
}

#ifdef ADD_DOTS
INLINE Ints accumulate(Type type, Ints sums, Ints weights, Ints values) {
    return ADD_DOTS(sums, weights, values);
}

INLINE Ints finish(Type type, Ints sums) { return sums; }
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

INLINE void add_block(Type type, int tokens, const Weights *group[], const int8_t *input,
                      const Summary *summaries, Floats *totals) {
    Ints sums[4] = {0};
    UNROLLED for (int part = 0; part < 4; part++) {
        Ints bytes = four_bytes_a_row(group, part);
        UNROLLED for (int high = 0; high < 2; high++) {
            Ints lifted = lifted_weights(type, bytes, high);
            UNROLLED for (int t = 0; t < tokens; t++) {
                Ints values = four_values(value(input, tokens, t, 16 * high + 4 * part));
                sums[t] = accumulate(type, sums[t], lifted, values);
                __asm__("" : "+x"(sums[t]));  // Or the compiler regroups the sums, and spills.
            }
        }
    }
    UNROLLED for (int t = 0; t < tokens; t++) {
        Ints sum = finish(type, sums[t]);
        if (lift(type)) sum = WIDE(sub_epi32)(sum, WIDE(set1_epi32)(summaries[t].excess));
        Floats scales = row_scales(group) * WIDE(set1_ps)(summaries[t].scale);
        totals[t] = WIDE(fmadd_ps)(WIDE(cvtepi32_ps)(sum), scales, totals[t]);
    }
}

INLINE void multiply(Type type, int tokens, int blocks, int rows, const Weights *weights,
                     const int8_t *input, float *output, size_t stride) {
    Summary summaries[blocks][tokens];
    for (int b = 0; b < blocks; b++)
        for (int t = 0; t < tokens; t++)
            summaries[b][t] = summarise(type, input + b * tokens * INPUT_BYTES, tokens, t);

    // Two groups are read side by side, so it is the next two that are fetched meanwhile.
    const size_t lead = GROUPS == 1 ? PREFETCH_BYTES : sizeof(Weights) * blocks * GROUPS;
    for (int row = 0; row < rows; row += 8 * GROUPS, weights += blocks * GROUPS) {
        // A last group with no partner is paired with itself.
        const Weights *group[] = {weights, row + 8 < rows ? weights + blocks : weights};
        Floats totals[4] = {0};
        for (int b = 0; b < blocks; b++, group[0]++, group[1]++) {
            UNROLLED for (int line = 0; line < 2 * GROUPS + 1; line++)
                __builtin_prefetch((const char *)(weights + b * GROUPS) + lead + 64 * line);
            add_block(type, tokens, group, input + b * tokens * INPUT_BYTES, summaries[b], totals);
        }
        UNROLLED for (int t = 0; t < tokens; t++)
            store(output + t * stride + row, totals[t], rows - row);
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
