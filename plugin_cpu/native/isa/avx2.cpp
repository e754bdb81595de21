#include <immintrin.h>

#include "isa/rows.hpp"

namespace ringloom {
namespace {

// AVX2 cannot convert int64. An integer in [0, 2^52) is the mantissa of itself plus 2^52.
struct Avx2 {
  using Vec = __m256d;
  static constexpr int kLanes = 4, kRegisters = 16;

  static Vec fill(double x) { return _mm256_set1_pd(x); }
  static Vec load(const void* at) { return _mm256_loadu_pd(static_cast<const double*>(at)); }
  static void store(void* at, Vec x) { _mm256_storeu_pd(static_cast<double*>(at), x); }
  static Vec repeat(const Work* at, int count) {
    return count == 2 ? _mm256_broadcast_pd(reinterpret_cast<const __m128d*>(at)) : load(at);
  }

  static Vec fma(Vec x, Vec y, Vec z) { return _mm256_fmadd_pd(x, y, z); }
  static Vec fms(Vec x, Vec y, Vec z) { return _mm256_fmsub_pd(x, y, z); }
  static Vec fnma(Vec x, Vec y, Vec z) { return _mm256_fnmadd_pd(x, y, z); }
  static Vec nearest(Vec x) { return _mm256_round_pd(x, _MM_FROUND_NO_EXC); }
  static Vec add_if_negative(Vec x, Vec y) {
    return x + _mm256_and_pd(y, _mm256_cmp_pd(x, fill(0), _CMP_LT_OQ));
  }

  static Vec from_words(const std::int64_t* at) { return from_mantissa(load(at)); }
  static Vec from_words(const std::int32_t* at) {
    return _mm256_cvtepi32_pd(_mm_loadu_si128(reinterpret_cast<const __m128i*>(at)));
  }
  static void store_words(std::int64_t* at, Vec x) {
    store(at, _mm256_xor_pd(x + fill(0x1p52), fill(0x1p52)));
  }
  static void store_words(std::int32_t* at, Vec x) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(at), _mm256_cvttpd_epi32(x));
  }
  static void load_halves(const std::int64_t* at, Vec& low, Vec& high) {
    const __m256i x = _mm256_castpd_si256(load(at));
    low = from_mantissa(_mm256_castsi256_pd(x & 0xffffffff));
    high = from_mantissa(_mm256_castsi256_pd(_mm256_srli_epi64(x, 32) ^ 0x80000000)) - fill(0x1p31);
  }

  static Vec reorder(Vec x, const std::uint32_t* lanes) {
    const __m256i wide =
        _mm256_cvtepu32_epi64(_mm_loadu_si128(reinterpret_cast<const __m128i*>(lanes)));
    const __m256i halves = _mm256_slli_epi64(wide, 1) | _mm256_slli_epi64(wide, 33) | 0x100000000;
    return _mm256_castps_pd(_mm256_permutevar8x32_ps(_mm256_castpd_ps(x), halves));
  }
  static void zip(Vec& x, Vec& y) {
    const Vec even = _mm256_unpacklo_pd(x, y), odd = _mm256_unpackhi_pd(x, y);
    x = _mm256_permute2f128_pd(even, odd, 0x20);
    y = _mm256_permute2f128_pd(even, odd, 0x31);
  }
  static void unzip(Vec& x, Vec& y) {
    const Vec low = _mm256_permute2f128_pd(x, y, 0x20), high = _mm256_permute2f128_pd(x, y, 0x31);
    x = _mm256_unpacklo_pd(low, high);
    y = _mm256_unpackhi_pd(low, high);
  }

 private:
  static Vec from_mantissa(Vec bits) { return _mm256_or_pd(bits, fill(0x1p52)) - fill(0x1p52); }
};

}  // namespace

const RowKernels& avx2_kernels(const Prime& p, std::size_t word_bytes) {
  // This copy of the integer kernels has BMI2's multiplication.
  return suits<Avx2>(p) ? vector_kernels<Avx2>(p, word_bytes)
                        : kernels_of<IntegerField>(word_bytes);
}

}  // namespace ringloom
