// The negacyclic NTT. Above N = 2^11 it is two kernels: one over columns for the high bits of the
// index, and one over runs of 2^9 for the low bits.
//
// A block holds a tile, and each thread eight of its entries, which differ in three adjacent bits
// of their position. A round does the stages of those bits in registers; between rounds, the
// entries change threads through shared memory. The stage of bit b uses roots[(N + index) >> (b +
// 1)].
//
// Bounds in doubles, in units of q. A product by a root is at most 1/2 + B/8 for an input B < 4.
// Forward: a round reduces the added half of its first stage, so B <= 3 gives 1.38, 2.05 and 2.81.
// Inverse: B <= 1 gives sums of 2, then differences of 4 and so products of 1. Sums are reduced in
//   the second and last stage of a round.
#include "grid.cuh"
#include "launches.hpp"

namespace ringloom {
namespace {

constexpr int kRunBits = 9, kLargestTile = 11;

// A plan does the stages of bits [low, high) of a position in a tile of 2^tile entries.
template <int LogN>
struct Columns {
  static constexpr bool kHasHighBits = true, kHasLowBits = false;
  static constexpr int tile = kLargestTile, high = tile, low = tile - (LogN - kRunBits);
  __host__ __device__ explicit Columns(int) {}
  __device__ static int index_bit(int bit) { return bit - low + kRunBits; }
  __device__ static std::uint32_t index(std::uint32_t number, std::uint32_t position) {
    return (position >> low << kRunBits) + (number << low) + (position & ((1u << low) - 1));
  }
};

struct Runs {
  static constexpr bool kHasHighBits = false, kHasLowBits = true;
  static constexpr int tile = 10, high = kRunBits, low = 0;
  __host__ __device__ explicit Runs(int) {}
  __device__ static int index_bit(int bit) { return bit; }
  __device__ static std::uint32_t index(std::uint32_t number, std::uint32_t position) {
    return (number << tile) + position;
  }
};

struct Whole {
  static constexpr bool kHasHighBits = true, kHasLowBits = true;
  static constexpr int low = 0;
  int tile, high;
  __host__ __device__ explicit Whole(int log_n) : tile(log_n), high(log_n) {}
  __device__ static int index_bit(int bit) { return bit; }
  __device__ static std::uint32_t index(std::uint32_t, std::uint32_t position) { return position; }
};

struct Transform {
  Extent extent;
  View x, addend, out;
  const void* roots;
  std::uint32_t undo, digits;
};

template <class A, class Plan, bool Forward>
class Tile {
  using Word = typename A::Word;
  using Value = typename A::Value;
  static constexpr bool kFirst = Forward ? Plan::kHasHighBits : Plan::kHasLowBits;
  static constexpr bool kLast = Forward ? Plan::kHasLowBits : Plan::kHasHighBits;

 public:
  __device__ Tile(const Transform& p, const Plan& plan, const Place& place)
      : p_(p), plan_(plan), place_(place), f_(place.prime()) {}

  __device__ void run() {
    const int rounds = (plan_.high - plan_.low + 2) / 3;
    load(coalesced(base_of(Forward ? 0 : rounds - 1)));
#pragma unroll
    for (int step = 0; step < (kLargestTile + 2) / 3; ++step) {
      if (step >= rounds) break;
      const int round = Forward ? step : rounds - 1 - step;
      exchange(base_of(round));
      stages(plan_.high - 3 * round - base_);
    }
    exchange(coalesced(base_));
    store();
  }

 private:
  // The lowest of a round's three bits. The last round may have fewer stages than that.
  __device__ int base_of(int round) const {
    return plan_.high - 3 * round - 3 > plan_.low ? plan_.high - 3 * round - 3 : plan_.low;
  }
  // Neighbouring threads must have neighbouring entries to read or write global memory.
  __device__ int coalesced(int base) const { return base >= 3 ? base : plan_.high - 3; }

  __device__ std::uint32_t position(int i) const {
    return (threadIdx.x >> base_ << (base_ + 3)) + (i << base_) +
           (threadIdx.x & ((1u << base_) - 1));
  }
  __device__ std::uint32_t index(int i) const { return plan_.index(place_.tile, position(i)); }

  // A thread writes only the slots that it last read, so one barrier is enough. The XOR spreads
  // each layout over all banks.
  __device__ void exchange(int base) {
    if (base == base_) return;
    const auto slot = [&](int i) -> Value& {
      return shared_memory<Value>()[position(i) ^ (position(i) >> 3 & (128 / sizeof(Value) - 1))];
    };
#pragma unroll
    for (int i = 0; i < 8; ++i) slot(i) = v_[i];
    __syncthreads();
    base_ = base;
#pragma unroll
    for (int i = 0; i < 8; ++i) v_[i] = slot(i);
  }

  __device__ void stages(int count) {
    const int log_n = p_.extent.log_n;
    const Word* roots =
        static_cast<const Word*>(p_.roots) + ((2 * place_.prime().roots + !Forward) << log_n);
    const std::uint32_t node = ((1u << log_n) + index(0)) >> (plan_.index_bit(base_) + 3);
#pragma unroll
    for (int step = 0; step < 3; ++step) {
      const int bit = Forward ? 2 - step : step;
      if (bit >= count) continue;
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const int block = pair >> bit, i = (block << (bit + 1)) + (pair & ((1 << bit) - 1));
        const Value w = A::raw(__ldg(roots + (node << (2 - bit)) + block));
        butterfly(v_[i], v_[i + (1 << bit)], w, bit == count - 1 || (!Forward && bit == 1));
      }
    }
  }

  __device__ void butterfly(Value& x, Value& y, Value w, bool reduces) const {
    if constexpr (Forward) {
      const Value kept = reduces ? f_.reduce(x) : x, product = f_.scale(y, w);
      x = f_.add(kept, product);
      y = f_.subtract(kept, product);
    } else {
      const Value sum = f_.add(x, y);
      y = f_.scale(f_.subtract(x, y), w);
      x = reduces ? f_.reduce(sum) : sum;
    }
  }

  // Between the two kernels, values keep their private form.
  __device__ void load(int base) {
    base_ = base;
    const Word* x = place_.at<Word>(p_.x, kFirst && !Forward ? place_.prime().source : place_.row);
#pragma unroll
    for (int i = 0; i < 8; ++i) v_[i] = kFirst ? A::from_word(x[index(i)]) : A::raw(x[index(i)]);
  }

  __device__ void store() {
    const Value factor = A::raw(static_cast<Word>(place_.prime().factor));
    if (kLast && Forward && p_.addend.data) {
      const Word* addend = place_.at<Word>(p_.addend);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        v_[i] = f_.add(v_[i], f_.scale(A::from_word(addend[index(i)]), factor));
      }
    }
    Word* out = place_.at<Word>(p_.out);
    const bool permutes = kLast && Forward && p_.undo != 1;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const Value x = kLast && !Forward ? f_.scale(v_[i], factor) : v_[i];
      out[permutes ? permuted(index(i), p_.undo, p_.extent.log_n) : index(i)] =
          kLast ? f_.to_word(x) : A::bits(x);
    }
  }

  const Transform& p_;
  const Plan plan_;
  const Place& place_;
  const A f_;
  int base_;
  Value v_[8];
};

template <class A, class Plan, bool Forward>
__global__ void __launch_bounds__(kMostThreads) ntt_kernel(const __grid_constant__ Transform p) {
  const Plan plan(p.extent.log_n);
  const Place place(p.extent, plan.tile);
  if (p.digits && place.prime().digit == place.first_coordinate(p.digits)) return;
  Tile<A, Plan, Forward>(p, plan, place).run();
}

template <class Plan, bool Forward>
void launch_plan(const Context& context, const Transform& p) {
  const int tile = Plan(p.extent.log_n).tile;
  const Shape shape{tiles(p.extent, tile), 1 << (tile - 3),
                    static_cast<std::size_t>(context.word_bytes()) << tile};
  with_arithmetic(context, [&](auto a) {
    launch(context, "NTT", ntt_kernel<decltype(a), Plan, Forward>, shape, p);
  });
}

template <bool Forward>
void transform(const Context& context, const Transform& p, const View& middle) {
  if (p.extent.log_n <= kLargestTile) return launch_plan<Whole, Forward>(context, p);
  using Launch = void (*)(const Context&, const Transform&);
  constexpr Launch kColumns[] = {
      launch_plan<Columns<12>, Forward>, launch_plan<Columns<13>, Forward>,
      launch_plan<Columns<14>, Forward>, launch_plan<Columns<15>, Forward>,
      launch_plan<Columns<16>, Forward>, launch_plan<Columns<17>, Forward>};
  const Launch columns = kColumns[p.extent.log_n - 12], runs = launch_plan<Runs, Forward>;
  Transform first = p, second = p;
  first.out = second.x = middle;
  (Forward ? columns : runs)(context, first);
  (Forward ? runs : columns)(context, second);
}

const void* checked_roots(const Context& context, const Layout& layout, const Tensor& roots) {
  const std::int64_t degree = std::int64_t{1} << layout.extent().log_n;
  return layout.table(roots, {roots.from_end(3), 2, degree}, context.word_bytes());
}

}  // namespace

void ntt(const Context& context, const Tensor& rows, const Tensor& roots, const Tensor& x,
         const Tensor& middle, const Optional& addend, std::uint32_t undo, bool digits,
         const Tensor& out) {
  const Layout layout(context, rows, out);
  require(!digits || out.shape.size() > 2, "digits need an axis");
  const Transform p{layout.extent(),
                    layout.operand(x),
                    addend ? layout.operand(*addend) : View{},
                    layout.result(out),
                    checked_roots(context, layout, roots),
                    undo,
                    digits ? static_cast<std::uint32_t>(out.shape[0]) : 0};
  transform<true>(context, p, layout.result(middle));
}

void inverse_ntt(const Context& context, const Tensor& rows, const Tensor& roots, const Tensor& x,
                 const Tensor& out) {
  const Layout layout(context, rows, out);
  const Transform p{layout.extent(),
                    layout.operand(x),
                    {},
                    layout.result(out),
                    checked_roots(context, layout, roots),
                    1,
                    0};
  transform<false>(context, p, p.out);
}

}  // namespace ringloom
