// Vectors of 32-bit lanes. This is the only file that differs between the forms of the kernels:
// AVX2, AVX-VNNI, AVX-512 VNNI and NEON. A lane never meets another, so all give the same bits.
#pragma once

#include <cstdint>
#include <cstring>

#define INLINED __attribute__((always_inline))
#define INLINE inline INLINED
#define UNROLLED_FOR _Pragma("GCC unroll 16") for

#ifdef __aarch64__
#include <arm_neon.h>
#define KEEP_IN_REGISTER(vector)  // It has twice as many.
using Register = int32x4_t;
struct Halves {
    uint16x8_t low, high;
};
#else
// GCC 12 warns of its own AVX-512 header, which leaves unused operands undefined on purpose.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
using Halves = __m256i;
#if defined(__AVX512VNNI__)
#define WIDE(name) _mm512_##name
#define ADD_DOTS _mm512_dpbusd_epi32
#define ADD_PAIRS _mm512_dpwssd_epi32
using Register = __m512i;
using HalfRegister = __m256i;
#else
#define WIDE(name) _mm256_##name
#if defined(__AVXVNNI__)
#define ADD_DOTS _mm256_dpbusd_avx_epi32
#define ADD_PAIRS _mm256_dpwssd_avx_epi32
#endif
using Register = __m256i;
using HalfRegister = __m128i;
#endif
#endif

// Stops the compiler from regrouping a chain of sums, which would spill them to memory.
#ifndef KEEP_IN_REGISTER
#define KEEP_IN_REGISTER(vector) __asm__ volatile("" : "+v"(vector))
#endif

#if defined(__aarch64__) || defined(ADD_DOTS)
constexpr bool HAS_DOT_PRODUCTS = true;
#else
constexpr bool HAS_DOT_PRODUCTS = false;
#endif

constexpr int LANES = sizeof(Register) / 4, CACHE_LINE = 64;

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));  // Four bytes to a lane.
typedef uint8_t Bytes __attribute__((vector_size(4 * LANES)));
typedef uint64_t Longs __attribute__((vector_size(4 * LANES)));
typedef int8_t Table __attribute__((vector_size(16)));

template <class T>
constexpr T divide_up(T count, T size) {
    return (count + size - 1) / size;
}

template <class T>
constexpr T round_up(T count, T size) {
    return divide_up(count, size) * size;
}

template <class T>
INLINE T load(const void *at) {
    T value;
    memcpy(&value, at, sizeof value);
    return value;
}

template <class T>
INLINE void store(void *at, T value) {
    memcpy(at, &value, sizeof value);
}

INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }

// What each instruction set supplies.

INLINE void relax();  // While spinning.
INLINE void prefetch(const void *at);
INLINE Words high_nibbles(Words bytes);
INLINE Floats splat(float value);
INLINE Ints splat(int32_t value);
INLINE Floats multiply_add(Floats a, Floats b, Floats sum);

// Each of these reads one narrow number for every lane.
INLINE Floats load_halves(const void *at);
INLINE Words load_shorts(const void *at);
INLINE Ints load_bytes(const void *at);
INLINE Ints load_signed_bytes(const void *at);

// Each byte of `indices` picks one of the 16 bytes of `table` that lie in its own 128 bits.
INLINE Words pick_bytes(Words table, Words indices);
INLINE Words repeated(Table table);

// `Narrow::add` and `Full::add` add to each lane's sum the dot product of its four weights with the
// four signed bytes of `fours[n]`. `Narrow` weights are unsigned and under 64, and `Full` weights
// take all eight bits. This is the rest of both, where a lane holds one sum.
struct WholeSums {
    static INLINE Ints total(Ints sums) { return sums; }
    // The total times a whole number of up to eight bits.
    static INLINE Ints factor(Ints values) { return values; }
    static INLINE Ints total(Ints sums, Ints factor) { return sums * factor; }
    // The start of a sum whose first and last two bytes of each lane should add these amounts.
    static INLINE int32_t start(int first, int last) { return first + last; }
};

// Adds to each lane's sum the dot product of its two signed halves with those of `pair`.
INLINE Ints add_pairs(Ints sums, Words halves, int32_t pair);

// They are compared as integers, so that a NaN wins.
template <int COUNT>
INLINE float largest_size(const float *values);
// For each 16 bytes, the sums of the first two and of the last two of every four.
struct PairSums {
    int first[2], last[2];
};
// Stores 32 floats times `factor` as the nearest signed bytes.
INLINE PairSums round_to_bytes(const float *values, float factor, void *to);

// For the KV cache. `Halves` are 16 numbers in F16.
INLINE uint16_t to_half(float value);
INLINE float from_half(uint16_t half);
INLINE void store_eight_halves(uint16_t *to, const float *values);
// Signed bytes times an F16 scale.
INLINE Halves widened(const void *bytes, uint16_t scale);
// With the largest number in the place of infinity, or of a NaN.
INLINE Halves saturated(Halves halves);
// Writes 16 rows of eight, `stride` apart.
INLINE void transpose(Halves (&rows)[8], uint16_t *to, size_t stride);

#ifdef __aarch64__

INLINE void relax() { __asm__ volatile("yield"); }
INLINE void prefetch(const void *) {}  // Left to the processor, as llama.cpp leaves it.
INLINE Words high_nibbles(Words bytes) { return Words(Bytes(bytes) >> 4); }

INLINE Floats splat(float value) { return Floats(vdupq_n_f32(value)); }
INLINE Ints splat(int32_t value) { return Ints(vdupq_n_s32(value)); }
INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
    return Floats(vfmaq_f32(float32x4_t(sum), float32x4_t(a), float32x4_t(b)));
}

INLINE Floats load_halves(const void *at) { return Floats(vcvt_f32_f16(load<float16x4_t>(at))); }
INLINE Words load_shorts(const void *at) { return Words(vmovl_u16(load<uint16x4_t>(at))); }
INLINE Ints load_bytes(const void *at) {
    return Ints(vmovl_u16(vget_low_u16(vmovl_u8(uint8x8_t(vdup_n_u32(load<uint32_t>(at)))))));
}
INLINE Ints load_signed_bytes(const void *at) {
    return Ints(vmovl_s16(vget_low_s16(vmovl_s8(int8x8_t(vdup_n_u32(load<uint32_t>(at)))))));
}

INLINE Words pick_bytes(Words table, Words indices) {
    return Words(vqtbl1q_u8(uint8x16_t(table), uint8x16_t(indices)));
}
INLINE Words repeated(Table table) { return Words(table); }

// The instruction takes its inputs from any lane, so one load serves four values of `n`.
struct Narrow : WholeSums {
    static INLINE Ints add(Ints sums, Words weights, const int32_t *fours, int n) {
        const int8x16_t own = int8x16_t(weights), inputs = load<int8x16_t>(fours + n / 4 * 4);
        if (n % 4 == 0) return Ints(vdotq_laneq_s32(Register(sums), own, inputs, 0));
        if (n % 4 == 1) return Ints(vdotq_laneq_s32(Register(sums), own, inputs, 1));
        if (n % 4 == 2) return Ints(vdotq_laneq_s32(Register(sums), own, inputs, 2));
        return Ints(vdotq_laneq_s32(Register(sums), own, inputs, 3));
    }
};

struct Full : Narrow {
    static constexpr int BIAS = 0;  // Both sides are signed.
};

INLINE Ints add_pairs(Ints sums, Words halves, int32_t pair) {
    const int16x8_t own = int16x8_t(halves), other = int16x8_t(splat(pair));
    const int32x4_t low = vmull_s16(vget_low_s16(own), vget_low_s16(other));
    return sums + Ints(vpaddq_s32(low, vmull_high_s16(own, other)));
}

template <int COUNT>
INLINE float largest_size(const float *values) {
    int32x4_t largest = vdupq_n_s32(0);
    UNROLLED_FOR (int i = 0; i < COUNT / 4; i++)
        largest = vmaxq_s32(largest, load<int32x4_t>(values + 4 * i) & vdupq_n_s32(INT32_MAX));
    const int32_t bits = vmaxvq_s32(largest);
    return load<float>(&bits);
}

INLINE PairSums round_to_bytes(const float *values, float factor, void *to) {
    PairSums sums;
    UNROLLED_FOR (int half = 0; half < 2; half++) {
        const auto four = [&](int i) {
            return vqmovn_s32(vcvtnq_s32_f32(vmulq_n_f32(vld1q_f32(values + 16 * half + i), factor)));
        };
        const int8x16_t bytes = vcombine_s8(vqmovn_s16(vcombine_s16(four(0), four(4))),
                                            vqmovn_s16(vcombine_s16(four(8), four(12))));
        store(static_cast<int8_t *>(to) + 16 * half, bytes);
        const int16x8_t pairs = vpaddlq_s8(bytes);
        sums.first[half] = vaddv_s16(vget_low_s16(vuzp1q_s16(pairs, pairs)));
        sums.last[half] = vaddv_s16(vget_low_s16(vuzp2q_s16(pairs, pairs)));
    }
    return sums;
}

INLINE uint16_t to_half(float value) { return uint16x4_t(vcvt_f16_f32(vdupq_n_f32(value)))[0]; }
INLINE float from_half(uint16_t half) { return vcvt_f32_f16(float16x4_t(vdup_n_u16(half)))[0]; }
INLINE void store_eight_halves(uint16_t *to, const float *values) {
    store(to, vcvt_high_f16_f32(vcvt_f16_f32(vld1q_f32(values)), vld1q_f32(values + 4)));
}

INLINE Halves widened(const void *bytes, uint16_t scale) {
    const float factor = from_half(scale);
    const auto eight = [&](int at) {
        const int16x8_t whole = vmovl_s8(vld1_s8(static_cast<const int8_t *>(bytes) + at));
        const float32x4_t low = vmulq_n_f32(vcvtq_f32_s32(vmovl_s16(vget_low_s16(whole))), factor);
        const float32x4_t high = vmulq_n_f32(vcvtq_f32_s32(vmovl_high_s16(whole)), factor);
        return uint16x8_t(vcvt_high_f16_f32(vcvt_f16_f32(low), high));
    };
    return {eight(0), eight(8)};
}

INLINE Halves saturated(Halves halves) {
    const auto eight = [](uint16x8_t own) {
        const uint16x8_t capped = uint16x8_t(vminq_s16(int16x8_t(own), vdupq_n_s16(0x7BFF)));
        return vminq_u16(capped, vdupq_n_u16(0xFBFF));
    };
    return {eight(halves.low), eight(halves.high)};
}

INLINE void transpose(Halves (&rows)[8], uint16_t *to, size_t stride) {
    UNROLLED_FOR (int side = 0; side < 2; side++) {
        uint16x8_t own[8], mixed[8];
        UNROLLED_FOR (int n = 0; n < 8; n++) own[n] = side ? rows[n].high : rows[n].low;
        UNROLLED_FOR (int round = 0; round < 3; round++) {  // Three perfect shuffles.
            UNROLLED_FOR (int n = 0; n < 4; n++) {
                mixed[2 * n] = vzip1q_u16(own[n], own[n + 4]);
                mixed[2 * n + 1] = vzip2q_u16(own[n], own[n + 4]);
            }
            UNROLLED_FOR (int n = 0; n < 8; n++) own[n] = mixed[n];
        }
        UNROLLED_FOR (int n = 0; n < 8; n++) store(to + (8 * side + n) * stride, own[n]);
    }
}

#else

INLINE void relax() { _mm_pause(); }
INLINE void prefetch(const void *at) { __builtin_prefetch(at, 0, 2); }
INLINE Words high_nibbles(Words bytes) { return bytes >> 4 & 0x0F0F0F0Fu; }

INLINE Floats splat(float value) { return WIDE(set1_ps)(value); }
INLINE Ints splat(int32_t value) { return Ints(WIDE(set1_epi32)(value)); }
INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return WIDE(fmadd_ps)(a, b, sum); }

INLINE Floats load_halves(const void *at) { return WIDE(cvtph_ps)(load<HalfRegister>(at)); }
INLINE Words load_shorts(const void *at) {
    return Words(WIDE(cvtepu16_epi32)(load<HalfRegister>(at)));
}
INLINE __m128i byte_for_each_lane(const void *at) {
    return LANES == 16 ? load<__m128i>(at) : _mm_cvtsi64_si128(load<int64_t>(at));
}
INLINE Ints load_bytes(const void *at) { return Ints(WIDE(cvtepu8_epi32)(byte_for_each_lane(at))); }
INLINE Ints load_signed_bytes(const void *at) {
    return Ints(WIDE(cvtepi8_epi32)(byte_for_each_lane(at)));
}

INLINE Words pick_bytes(Words table, Words indices) {
    return Words(WIDE(shuffle_epi8)(Register(table), Register(indices)));
}

INLINE Words repeated(Table table) {
#if defined(__AVX512VNNI__)
    return Words(_mm512_broadcast_i32x4(__m128i(table)));
#else
    return Words(_mm256_broadcastsi128_si256(__m128i(table)));
#endif
}

INLINE Ints add_pairs(Ints sums, Words halves, int32_t pair) {
#ifdef ADD_DOTS
    return Ints(ADD_PAIRS(Register(sums), Register(halves), Register(splat(pair))));
#else
    return sums + Ints(_mm256_madd_epi16(__m256i(halves), __m256i(splat(pair))));
#endif
}

#ifdef ADD_DOTS
struct Narrow : WholeSums {
    static INLINE Ints add(Ints sums, Words weights, const int32_t *fours, int n) {
        return Ints(ADD_DOTS(Register(sums), Register(weights), Register(splat(fours[n]))));
    }
};

struct Full : Narrow {
    static constexpr int BIAS = 128;  // Makes them unsigned.
};
#else
// A lane holds two 16-bit sums. They may wrap on the way, as long as the true results fit.
struct Narrow {
    static INLINE Ints add(Ints sums, Words weights, const int32_t *fours, int n) {
        const __m256i pairs = _mm256_maddubs_epi16(__m256i(weights), __m256i(splat(fours[n])));
        return Ints(_mm256_add_epi16(__m256i(sums), pairs));
    }
    static INLINE Ints total(Ints sums) {
        return Ints(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1)));
    }
    static INLINE Ints factor(Ints values) {
        const Table low_half_twice = {0, 1, 0, 1, 4, 5, 4, 5, 8, 9, 8, 9, 12, 13, 12, 13};
        return Ints(pick_bytes(Words(values), repeated(low_half_twice)));
    }
    static INLINE Ints total(Ints sums, Ints factor) {
        return Ints(_mm256_madd_epi16(__m256i(sums), __m256i(factor)));
    }
    static INLINE int32_t start(int first, int last) {
        return int32_t(uint16_t(first) | uint32_t(uint16_t(last)) << 16);
    }
};

// Two unsigned products could overflow 16 bits, so the weights' signs move to the inputs.
struct Full {
    static constexpr int BIAS = 0;
    static INLINE Ints add(Ints sums, Words weights, const int32_t *fours, int n) {
        const __m256i sizes = _mm256_abs_epi8(__m256i(weights));
        const __m256i flipped = _mm256_sign_epi8(__m256i(splat(fours[n])), __m256i(weights));
        return sums + Narrow::total(Ints(_mm256_maddubs_epi16(sizes, flipped)));
    }
    static INLINE Ints total(Ints sums) { return sums; }
};
#endif

// The rest uses AVX2 in every form, since it takes a small share of the time.

template <int COUNT>
INLINE float largest_size(const float *values) {
    __m256i largest = _mm256_setzero_si256();
    UNROLLED_FOR (int i = 0; i < COUNT / 8; i++)
        largest = _mm256_max_epi32(largest,
                                   load<__m256i>(values + 8 * i) & _mm256_set1_epi32(INT32_MAX));
    __m128i top =
        _mm_max_epi32(_mm256_castsi256_si128(largest), _mm256_extracti128_si256(largest, 1));
    top = _mm_max_epi32(top, _mm_shuffle_epi32(top, 0x4E));
    return __m128(_mm_max_epi32(top, _mm_shuffle_epi32(top, 0xB1)))[0];
}

INLINE PairSums round_to_bytes(const float *values, float factor, void *to) {
    __m256i whole[4];
    UNROLLED_FOR (int i = 0; i < 4; i++)
        whole[i] = _mm256_cvtps_epi32(_mm256_loadu_ps(values + 8 * i) * factor);
    const __m256i shuffled = _mm256_packs_epi16(_mm256_packs_epi32(whole[0], whole[1]),
                                                _mm256_packs_epi32(whole[2], whole[3]));
    const __m256i bytes =
        _mm256_permutevar8x32_epi32(shuffled, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    store(to, bytes);
    __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
    pairs = _mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0x4E));
    const __v16hi sums = __v16hi(_mm256_add_epi16(pairs, _mm256_shuffle_epi32(pairs, 0xB1)));
    return {{sums[0], sums[8]}, {sums[1], sums[9]}};
}

INLINE uint16_t to_half(float value) { return _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT); }
INLINE float from_half(uint16_t half) { return _cvtsh_ss(half); }
INLINE void store_eight_halves(uint16_t *to, const float *values) {
    store(to, _mm256_cvtps_ph(_mm256_loadu_ps(values), _MM_FROUND_TO_NEAREST_INT));
}

INLINE Halves widened(const void *bytes, uint16_t scale) {
    const __m256 factor = _mm256_cvtph_ps(_mm_set1_epi16(int16_t(scale)));
    const auto eight = [&](int at) {
        const int64_t own = load<int64_t>(static_cast<const int8_t *>(bytes) + at);
        const __m256i whole = _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(own));
        return _mm256_cvtps_ph(_mm256_cvtepi32_ps(whole) * factor, _MM_FROUND_TO_NEAREST_INT);
    };
    return _mm256_set_m128i(eight(8), eight(0));
}

INLINE Halves saturated(Halves halves) {
    const __m256i largest = _mm256_set1_epi16(0x7BFF), lowest = _mm256_set1_epi16(int16_t(0xFBFF));
    return _mm256_min_epu16(_mm256_min_epi16(halves, largest), lowest);
}

INLINE void transpose(Halves (&rows)[8], uint16_t *to, size_t stride) {
    __m256i mixed[8];
    UNROLLED_FOR (int round = 0; round < 3; round++) {  // Three perfect shuffles.
        UNROLLED_FOR (int n = 0; n < 4; n++) {
            mixed[2 * n] = _mm256_unpacklo_epi16(rows[n], rows[n + 4]);
            mixed[2 * n + 1] = _mm256_unpackhi_epi16(rows[n], rows[n + 4]);
        }
        UNROLLED_FOR (int n = 0; n < 8; n++) rows[n] = mixed[n];
    }
    UNROLLED_FOR (int n = 0; n < 8; n++) {
        store(to + n * stride, _mm256_castsi256_si128(rows[n]));
        store(to + (n + 8) * stride, _mm256_extracti128_si256(rows[n], 1));
    }
}

#endif
