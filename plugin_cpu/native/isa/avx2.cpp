// The row kernels for AVX2 with FMA, on vectors of 4 doubles.
#include <immintrin.h>

#include "isa/rows.hpp"

namespace ringloom {
namespace {

// The vector operations for AVX2. avx512.cpp describes the members. AVX2 has no conversion between
// int64 and double, so this type converts by bit operations: for an integer x in [0, 2^52), the
// mantissa bits of the double x + 2^52 are the bits of x.
struct Avx2 {
  using Vec = __m256d;
  static constexpr int kLanes = 4, kRegisters = 16;

  static Vec fill(double x) { return _mm256_set1_pd(x); }
  static Vec load(const void* at) { return _mm256_loadu_pd(static_cast<const double*>(at)); }
  static void store(void* at, Vec x) { _mm256_storeu_pd(static_cast<double*>(at), x); }
  static Vec lane_roots(const Value* at, int count) {
    if (count == 4) return load(at);
    return _mm256_permute_pd(_mm256_broadcast_pd(reinterpret_cast<const __m128d*>(at)), 0b1100);
  }

  static Vec fma(Vec x, Vec y, Vec z) { return _mm256_fmadd_pd(x, y, z); }
  static Vec fms(Vec x, Vec y, Vec z) { return _mm256_fmsub_pd(x, y, z); }
  static Vec fnma(Vec x, Vec y, Vec z) { return _mm256_fnmadd_pd(x, y, z); }

  static Vec from_words(const std::int64_t* at) { return from_mantissa(load(at)); }
  static Vec from_words(const std::int32_t* at) {
    return _mm256_cvtepi32_pd(_mm_loadu_si128(reinterpret_cast<const __m128i*>(at)));
  }
  static void store_words(std::int64_t* at, Vec x, Vec q) {
    const Vec top = fill(0x1p52);
    store(at, _mm256_xor_pd(x + _mm256_blendv_pd(top, top + q, x), top));
  }
  static void store_words(std::int32_t* at, Vec x, Vec q) {
    x = _mm256_blendv_pd(x, x + q, x);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(at), _mm256_cvttpd_epi32(x));
  }
  static void load_halves(const std::int64_t* at, Vec& low, Vec& high) {
    const __m256i x = _mm256_castpd_si256(load(at));
    low = from_mantissa(_mm256_castsi256_pd(x & 0xffffffff));
    high = from_mantissa(_mm256_castsi256_pd(_mm256_srli_epi64(x, 32) ^ 0x80000000)) - fill(0x1p31);
  }

  static Vec reorder(Vec x, const LaneIndex* lanes) {
    const __m256i halves = _mm256_castpd_si256(load(lanes));
    return _mm256_castps_pd(_mm256_permutevar8x32_ps(_mm256_castpd_ps(x), halves));
  }
  // The AVX-512 zip interleaves the lanes of x and y. Here that would move data between the 128-bit
  // halves of a register at every step, which is slow. So step 0 exchanges halves between x and y,
  // step 1 exchanges lanes within each half, and step 2 undoes both.
  static void zip(Vec& x, Vec& y, int step) {
    if (step != 0) exchange_lanes(x, y);
    if (step != 1) exchange_halves(x, y);
  }
  static void unzip(Vec& x, Vec& y, int step) {
    if (step != 1) exchange_halves(x, y);
    if (step != 0) exchange_lanes(x, y);
  }

 private:
  static void exchange_lanes(Vec& x, Vec& y) {
    const Vec even = _mm256_unpacklo_pd(x, y);
    y = _mm256_unpackhi_pd(x, y);
    x = even;
  }
  static void exchange_halves(Vec& x, Vec& y) {
    const Vec low = _mm256_permute2f128_pd(x, y, 0x20);
    y = _mm256_permute2f128_pd(x, y, 0x31);
    x = low;
  }
  static Vec from_mantissa(Vec bits) { return _mm256_or_pd(bits, fill(0x1p52)) - fill(0x1p52); }
};

}  // namespace

const RowKernels& avx2_kernels(const Prime& p, std::size_t word_bytes) {
  // A prime too large for doubles, or a ring too small for vectors, gets the integer kernels. This
  // file has its own copy of those kernels, so that the compiler may use BMI2 instructions in them.
  return fits_vector_kernels<Avx2>(p) ? vector_kernels<Avx2>(p, word_bytes)
                                      : kernels_of<IntegerField>(word_bytes);
}

}  // namespace ringloom
