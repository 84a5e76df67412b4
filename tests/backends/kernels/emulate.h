// What the VNNI forms' instructions do, lane by lane, for processors that have only AVX2.
// Included before the kernels' source, with EMULATE_512 or EMULATE_256 defined.
#include <immintrin.h>

#include <cstdint>
#include <cstring>

#define BY_HAND static __attribute__((noinline, unused))

template <class Vector>
BY_HAND Vector add_dots(Vector sums, Vector unsigned_bytes, Vector signed_bytes) {
    int32_t result[sizeof sums / 4];
    uint8_t a[sizeof sums];
    int8_t b[sizeof sums];
    memcpy(result, &sums, sizeof sums);
    memcpy(a, &unsigned_bytes, sizeof a);
    memcpy(b, &signed_bytes, sizeof b);
    for (size_t n = 0; n < sizeof a; n++) result[n / 4] += a[n] * b[n];
    memcpy(&sums, result, sizeof sums);
    return sums;
}

template <class Vector>
BY_HAND Vector add_pair_dots(Vector sums, Vector one, Vector other) {
    int32_t result[sizeof sums / 4];
    int16_t a[sizeof sums / 2], b[sizeof sums / 2];
    memcpy(result, &sums, sizeof sums);
    memcpy(a, &one, sizeof a);
    memcpy(b, &other, sizeof b);
    for (size_t n = 0; n < sizeof a / 2; n++) result[n / 2] += a[n] * b[n];
    memcpy(&sums, result, sizeof sums);
    return sums;
}

#ifdef EMULATE_256
#define __AVXVNNI__ 1
#define _mm256_dpbusd_avx_epi32 add_dots
#define _mm256_dpwssd_avx_epi32 add_pair_dots
#else
#define __AVX512VNNI__ 1
#define KEEP_IN_REGISTER(vector)

template <class Wide, class Half>
BY_HAND Wide joined(Half low, Half high) {
    const Half halves[] = {low, high};
    Wide wide;
    memcpy(&wide, halves, sizeof wide);
    return wide;
}

template <class Half, class Wide>
BY_HAND Half half(Wide wide, int which) {
    Half halves[2];
    memcpy(halves, &wide, sizeof wide);
    return halves[which];
}

BY_HAND __m512 fmadd(__m512 a, __m512 b, __m512 c) {
    for (int n = 0; n < 16; n++) c[n] = __builtin_fmaf(a[n], b[n], c[n]);
    return c;
}

BY_HAND __m512i shuffle(__m512i table, __m512i indices) {
    return joined<__m512i>(_mm256_shuffle_epi8(half<__m256i>(table, 0), half<__m256i>(indices, 0)),
                           _mm256_shuffle_epi8(half<__m256i>(table, 1), half<__m256i>(indices, 1)));
}

#define TWICE(Wide, name, x) joined<Wide>(name(x), name(x))
#define FROM_SHORTS(Wide, name, x) \
    joined<Wide>(name(half<__m128i>(x, 0)), name(half<__m128i>(x, 1)))
#define FROM_BYTES(name, x) joined<__m512i>(name(x), name(_mm_srli_si128(x, 8)))

#define _mm512_dpbusd_epi32 add_dots
#define _mm512_dpwssd_epi32 add_pair_dots
#define _mm512_fmadd_ps fmadd
#define _mm512_shuffle_epi8 shuffle
#define _mm512_set1_ps(x) TWICE(__m512, _mm256_set1_ps, x)
#define _mm512_set1_epi32(x) TWICE(__m512i, _mm256_set1_epi32, x)
#define _mm512_broadcast_i32x4(x) TWICE(__m512i, _mm256_broadcastsi128_si256, x)
#define _mm512_cvtph_ps(x) FROM_SHORTS(__m512, _mm256_cvtph_ps, x)
#define _mm512_cvtepu16_epi32(x) FROM_SHORTS(__m512i, _mm256_cvtepu16_epi32, x)
#define _mm512_cvtepu8_epi32(x) FROM_BYTES(_mm256_cvtepu8_epi32, x)
#define _mm512_cvtepi8_epi32(x) FROM_BYTES(_mm256_cvtepi8_epi32, x)
#endif
