// The row kernels for Arm's NEON, on vectors of 2 doubles.
#include <arm_neon.h>

#include "isa/rows.hpp"

namespace ringloom {
namespace {

// The vector operations for NEON. avx512.cpp describes the members.
struct Neon {
  using Vec = float64x2_t;
  static constexpr int kLanes = 2, kRegisters = 32;

  static Vec fill(double x) { return vdupq_n_f64(x); }
  static Vec load(const Value* at) { return vreinterpretq_f64_u64(vld1q_u64(at)); }
  static void store(Value* at, Vec x) { vst1q_u64(at, vreinterpretq_u64_f64(x)); }
  static Vec lane_roots(const Value* at, int) { return load(at); }

  static Vec fma(Vec x, Vec y, Vec z) { return vfmaq_f64(z, x, y); }
  static Vec fms(Vec x, Vec y, Vec z) { return vfmaq_f64(vnegq_f64(z), x, y); }
  static Vec fnma(Vec x, Vec y, Vec z) { return vfmsq_f64(z, x, y); }

  static Vec from_words(const std::int64_t* at) { return vcvtq_f64_s64(vld1q_s64(at)); }
  static Vec from_words(const std::int32_t* at) { return vcvtq_f64_s64(vmovl_s32(vld1_s32(at))); }
  static void store_words(std::int64_t* at, Vec x, Vec q) { vst1q_s64(at, canonical(x, q)); }
  static void store_words(std::int32_t* at, Vec x, Vec q) {
    vst1_s32(at, vmovn_s64(canonical(x, q)));
  }
  static void load_halves(const std::int64_t* at, Vec& low, Vec& high) {
    const int64x2_t x = vld1q_s64(at);
    low = vcvtq_f64_s64(vandq_s64(x, vdupq_n_s64(0xffffffff)));
    high = vcvtq_f64_s64(vshrq_n_s64(x, 32));
  }

  // Two lanes either stay or swap, so the first index decides the order.
  static Vec reorder(Vec x, const LaneIndex* lanes) {
    return vbslq_f64(vdupq_n_u64(-std::uint64_t{lanes->low / 2 % 2}), vextq_f64(x, x, 1), x);
  }
  static void zip(Vec& x, Vec& y, int) {
    const Vec first = vzip1q_f64(x, y);
    y = vzip2q_f64(x, y);
    x = first;
  }
  static void unzip(Vec& x, Vec& y, int) { zip(x, y, 0); }

 private:
  static int64x2_t canonical(Vec x, Vec q) {
    return vcvtq_s64_f64(vbslq_f64(vcltzq_f64(x), x + q, x));
  }
};

}  // namespace

const RowKernels& neon_kernels(const Prime& p, std::size_t word_bytes) {
  return fits_vector_kernels<Neon>(p) ? vector_kernels<Neon>(p, word_bytes)
                                      : portable_kernels(p, word_bytes);
}

}  // namespace ringloom
