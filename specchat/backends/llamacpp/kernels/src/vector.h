// Vectors of 32-bit lanes. This is the only file that differs between the forms of the kernels:
// AVX2, AVX-VNNI and AVX-512 VNNI. A lane never meets another, so all forms give the same bits.
#pragma once

// GCC 12 warns of its own AVX-512 header, which leaves unused operands undefined on purpose.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <cstdint>
#include <cstring>

#define INLINE inline __attribute__((always_inline))
#define UNROLLED_FOR _Pragma("GCC unroll 16") for

// Stops the compiler from regrouping a chain of sums, which would spill them to memory.
#ifndef KEEP_IN_REGISTER
#define KEEP_IN_REGISTER(vector) __asm__ volatile("" : "+v"(vector))
#endif

#if defined(__AVX512VNNI__)
#define WIDE(name) _mm512_##name
#define ADD_DOTS _mm512_dpbusd_epi32
using Register = __m512i;
using HalfRegister = __m256i;
#else
#define WIDE(name) _mm256_##name
#if defined(__AVXVNNI__)
#define ADD_DOTS _mm256_dpbusd_avx_epi32
#endif
using Register = __m256i;
using HalfRegister = __m128i;
#endif

constexpr int LANES = sizeof(Register) / 4, CACHE_LINE = 64;

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));  // Four bytes to a lane.
typedef uint8_t Bytes __attribute__((vector_size(4 * LANES)));
typedef uint64_t Longs __attribute__((vector_size(4 * LANES)));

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

INLINE void prefetch(const void *at) { __builtin_prefetch(at, 0, 2); }

INLINE void relax() { _mm_pause(); }  // While spinning.

INLINE Floats splat(float value) { return WIDE(set1_ps)(value); }
INLINE Ints splat(int32_t value) { return Ints(WIDE(set1_epi32)(value)); }
INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return WIDE(fmadd_ps)(a, b, sum); }

// Each of these reads one narrow number for every lane.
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

// Each byte of `indices` picks one of the 16 bytes of `table` that lie in its own 128 bits.
INLINE Words pick_bytes(Words table, Words indices) {
    return Words(WIDE(shuffle_epi8)(Register(table), Register(indices)));
}

INLINE Words repeated(__m128i sixteen_bytes) {
#if defined(__AVX512VNNI__)
    return Words(_mm512_broadcast_i32x4(sixteen_bytes));
#else
    return Words(_mm256_broadcastsi128_si256(sixteen_bytes));
#endif
}

// Dot products of four weights with four signed inputs in each lane, added to running sums.
// `Narrow` weights are unsigned and under 64. `Full` weights take all eight bits.
#ifdef ADD_DOTS
constexpr bool HAS_VNNI = true;

struct Narrow {
    static INLINE Ints add(Ints sums, Words weights, Ints inputs) {
        return Ints(ADD_DOTS(Register(sums), Register(weights), Register(inputs)));
    }
    static INLINE Ints total(Ints sums) { return sums; }
    // The total times a whole number of up to eight bits. It is exact, even as a float.
    using Factor = Floats;
    static INLINE Factor factor(Ints values) { return to_floats(values); }
    static INLINE Floats total(Ints sums, Factor factor) { return to_floats(sums) * factor; }
    // The start of a sum whose first and last two bytes of each lane should add these amounts.
    static INLINE int32_t start(int first, int last) { return first + last; }
};

struct Full : Narrow {
    static constexpr int BIAS = 128;  // Makes them unsigned.
};
#else
constexpr bool HAS_VNNI = false;

// A lane holds two 16-bit sums. They may wrap on the way, as long as the true results fit.
struct Narrow {
    static INLINE Ints add(Ints sums, Words weights, Ints inputs) {
        const __m256i pairs = _mm256_maddubs_epi16(__m256i(weights), __m256i(inputs));
        return Ints(_mm256_add_epi16(__m256i(sums), pairs));
    }
    static INLINE Ints total(Ints sums) {
        return Ints(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1)));
    }
    using Factor = Words;
    static INLINE Factor factor(Ints values) {
        const __m128i low_half_twice =
            _mm_setr_epi32(0x01000100, 0x05040504, 0x09080908, 0x0D0C0D0C);
        return pick_bytes(Words(values), repeated(low_half_twice));
    }
    static INLINE Floats total(Ints sums, Factor factor) {
        return to_floats(Ints(_mm256_madd_epi16(__m256i(sums), __m256i(factor))));
    }
    static INLINE int32_t start(int first, int last) {
        return int32_t(uint16_t(first) | uint32_t(uint16_t(last)) << 16);
    }
};

// Two unsigned products could overflow 16 bits, so the weights' signs move to the inputs.
struct Full {
    static constexpr int BIAS = 0;
    static INLINE Ints add(Ints sums, Words weights, Ints inputs) {
        const __m256i sizes = _mm256_abs_epi8(__m256i(weights));
        const __m256i flipped = _mm256_sign_epi8(__m256i(inputs), __m256i(weights));
        return sums + Narrow::total(Ints(_mm256_maddubs_epi16(sizes, flipped)));
    }
    static INLINE Ints total(Ints sums) { return sums; }
};
#endif
