// The row kernels for AVX-512, on vectors of 8 doubles.
#include <immintrin.h>

#include "isa/rows.hpp"

namespace ringloom {
namespace {

// The vector operations from which double_field.hpp builds modular arithmetic. A `Vec` has kLanes
// doubles, and the processor has kRegisters vector registers. The types for AVX2 and NEON have the
// same public members:
// - `fill` puts one double in every lane. `load` and `store` copy a vector's bits unchanged.
// - `fma`, `fms` and `fnma` are x * y + z, x * y - z and z - x * y, each with a single rounding.
// - `from_words` loads words, which are a tensor's integers in [0, q), as doubles. `store_words`
//   adds q to each negative lane of x, and stores the lanes as words.
// - `load_halves` loads int64 numbers as two vectors of doubles, so that each number is
//   low + 2^32 * high. `low` is in [0, 2^32), and `high` is signed.
// - `reorder(x, lanes)` returns a vector whose lane i is lane `lanes[i]` of x, modulo kLanes.
//
// Three more members serve the last log2(kLanes) stages of a forward NTT, in which both inputs of a
// butterfly lie in one vector:
// - `zip(x, y, step)` shuffles two vectors so that lane i of x and lane i of y are the inputs of
//   one butterfly of the next stage. `step` is the number of earlier zips of these vectors. One
//   more zip after the last stage restores the original order.
// - `unzip` undoes the zip with the same `step`, for the inverse NTT.
// - `lane_roots` loads the `count` roots that a zipped x and y need for one stage, and repeats each
//   root in every lane whose butterfly uses it.
struct Avx512 {
  using Vec = __m512d;
  static constexpr int kLanes = 8, kRegisters = 32;

  static Vec fill(double x) { return _mm512_set1_pd(x); }
  static Vec load(const Value* at) { return _mm512_loadu_pd(at); }
  static void store(Value* at, Vec x) { _mm512_storeu_pd(at, x); }
  static Vec lane_roots(const Value* at, int count) {
    const auto* doubles = reinterpret_cast<const double*>(at);
    if (count == 2) return _mm512_broadcast_f64x2(_mm_loadu_pd(doubles));
    return count == 4 ? _mm512_broadcast_f64x4(_mm256_loadu_pd(doubles)) : load(at);
  }

  static Vec fma(Vec x, Vec y, Vec z) { return _mm512_fmadd_pd(x, y, z); }
  static Vec fms(Vec x, Vec y, Vec z) { return _mm512_fmsub_pd(x, y, z); }
  static Vec fnma(Vec x, Vec y, Vec z) { return _mm512_fnmadd_pd(x, y, z); }

  static Vec from_words(const std::int64_t* at) {
    return _mm512_cvtepi64_pd(_mm512_loadu_si512(at));
  }
  static Vec from_words(const std::int32_t* at) {
    return _mm512_cvtepi32_pd(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(at)));
  }
  static void store_words(std::int64_t* at, Vec x, Vec q) {
    _mm512_storeu_si512(at, _mm512_cvttpd_epi64(canonical(x, q)));
  }
  static void store_words(std::int32_t* at, Vec x, Vec q) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(at), _mm512_cvttpd_epi32(canonical(x, q)));
  }
  static void load_halves(const std::int64_t* at, Vec& low, Vec& high) {
    const __m512i x = _mm512_loadu_si512(at);
    low = _mm512_cvtepi64_pd(x & 0xffffffff);
    high = _mm512_cvtepi64_pd(x >> 32);
  }

  static Vec reorder(Vec x, const LaneIndex* lanes) {
    return _mm512_castps_pd(_mm512_permutexvar_ps(_mm512_loadu_si512(lanes), _mm512_castpd_ps(x)));
  }
  static void zip(Vec& x, Vec& y, int) {
    shuffle(x, y, __m512i{0, 8, 1, 9, 2, 10, 3, 11}, __m512i{4, 12, 5, 13, 6, 14, 7, 15});
  }
  static void unzip(Vec& x, Vec& y, int) {
    shuffle(x, y, __m512i{0, 2, 4, 6, 8, 10, 12, 14}, __m512i{1, 3, 5, 7, 9, 11, 13, 15});
  }

 private:
  static Vec canonical(Vec x, Vec q) {
    return _mm512_mask_add_pd(x, _mm512_cmp_pd_mask(x, fill(0), _CMP_LT_OQ), x, q);
  }
  static void shuffle(Vec& x, Vec& y, __m512i first, __m512i second) {
    const Vec new_x = _mm512_permutex2var_pd(x, first, y);
    y = _mm512_permutex2var_pd(x, second, y);
    x = new_x;
  }
};

}  // namespace

const RowKernels& avx512_kernels(const Prime& p, std::size_t word_bytes) {
  return fits_vector_kernels<Avx512>(p) ? vector_kernels<Avx512>(p, word_bytes)
                                        : avx2_kernels(p, word_bytes);
}

}  // namespace ringloom
