// Sums of products of residues, entry by entry. launches.hpp gives their equations. The template
// parameter A is one of the classes in arithmetic.cuh, where `accumulate` explains why the sums
// stay exact.
#include "grid.cuh"
#include "launches.hpp"
#include "pairs.cuh"

namespace ringloom {
namespace {

// The most terms of `sum_products`, and pairs of ciphertexts of `tensor_product`, in one launch.
// Each operand takes a `View` in the kernel's arguments, which CUDA limits to 4 KiB.
constexpr std::size_t kTermsInLaunch = 14, kPairsInLaunch = 6;

struct SumArguments {
  Extent extent;
  View out, constant, x[kTermsInLaunch], y[kTermsInLaunch];
  // `count` is the number of terms in this launch. Each word of y[t] stands for 2^shift consecutive
  // entries that are equal.
  int count, shift;
  std::uint32_t components;  // The length of the first axis, if `constant` is given.
  bool adds_to_out;          // Whether an earlier launch left a partial sum in `out`.
};

template <class A>
__global__ void __launch_bounds__(kMaxThreads) sum_kernel(const __grid_constant__ SumArguments p) {
  using Word = typename A::Word;
  using Value = typename A::Value;
  const Entries entries(p.extent);
  const A f(entries.table_row());
  Value sums[kEntries] = {}, addend[kEntries] = {};
  for (int t = 0; t < p.count; ++t) {
    Value x[kEntries], y[kEntries];
    load<A>(entries.row_of<Word>(p.x[t]), entries, x);
    load_compact<A>(entries.row_of<Word>(p.y[t]), p.shift, entries, y);
#pragma unroll
    for (int k = 0; k < kEntries; ++k) accumulate(f, t, sums[k], x[k], y[k]);
  }
  if (p.adds_to_out) {
    load<A>(entries.row_of<Word>(p.out), entries, addend);
  } else if (p.constant.data && entries.first_coordinate(p.components) == 0) {
    load_compact<A>(entries.row_of<Word>(p.constant), p.extent.log_n - 1, entries, addend);
  }
#pragma unroll
  for (int k = 0; k < kEntries; ++k) sums[k] = f.add(f.finish_products(sums[k]), addend[k]);
  store(f, entries.row_of<Word>(p.out), entries, sums);
}

struct TensorProductArguments {
  Extent extent;
  View x[kPairsInLaunch][2], y[kPairsInLaunch][2], addend[3], out[3];
  int count;  // The number of pairs of ciphertexts in this launch.
};

template <class A>
__global__ void __launch_bounds__(kMaxThreads)
    tensor_kernel(const __grid_constant__ TensorProductArguments p) {
  using Word = typename A::Word;
  using Value = typename A::Value;
  const Entries entries(p.extent);
  const A f(entries.table_row());
  Value sums[3][kEntries] = {};
  for (int t = 0; t < p.count; ++t) {
    Value x[2][kEntries], y[2][kEntries];
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      load<A>(entries.row_of<Word>(p.x[t][c]), entries, x[c]);
      load<A>(entries.row_of<Word>(p.y[t][c]), entries, y[c]);
    }
#pragma unroll
    for (int k = 0; k < kEntries; ++k) {
      accumulate(f, t, sums[0][k], x[0][k], y[0][k]);
      accumulate(f, 2 * t, sums[1][k], x[0][k], y[1][k]);
      accumulate(f, 2 * t + 1, sums[1][k], x[1][k], y[0][k]);
      accumulate(f, t, sums[2][k], x[1][k], y[1][k]);
    }
  }
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    Value addend[kEntries] = {};
    if (p.addend[c].data) load<A>(entries.row_of<Word>(p.addend[c]), entries, addend);
#pragma unroll
    for (int k = 0; k < kEntries; ++k) sums[c][k] = f.add(f.finish_products(sums[c][k]), addend[k]);
    store(f, entries.row_of<Word>(p.out[c]), entries, sums[c]);
  }
}

}  // namespace

void sum_products(const Context& context, const Tensor& rows, const std::vector<Tensor>& x,
                  const std::vector<Tensor>& y, const Optional& constant, const Tensor& out) {
  require((constant || !x.empty()) && x.size() == y.size(),
          "the lists x and y must have the same length, and may be empty only with a constant");
  const Layout layout(context, rows, out);
  SumArguments p{layout.extent(), layout.result(out)};
  p.shift = y.empty() ? 0 : layout.repeat_bits(y[0]);
  if (constant) {
    require(out.shape.size() > 2, "with a constant, the result needs a leading axis of components");
    p.constant = layout.compact(*constant, p.extent.log_n - 1);
    p.components = static_cast<std::uint32_t>(out.shape[0]);
  }
  for (std::size_t first = 0; first == 0 || first < x.size(); first += kTermsInLaunch) {
    p.count = static_cast<int>(std::min(kTermsInLaunch, x.size() - first));
    p.adds_to_out = first > 0;
    for (int t = 0; t < p.count; ++t) {
      p.x[t] = layout.operand(x[first + t]);
      p.y[t] = layout.compact(y[first + t], p.shift);
    }
    with_arithmetic(context, [&](auto a) {
      launch(context, "sum of products", sum_kernel<decltype(a)>, pointwise_shape(p.extent), p);
    });
  }
}

void tensor_product(const Context& context, const Tensor& rows, const std::vector<Tensor>& x,
                    const std::vector<Tensor>& y, const Optional& addend, const Tensor& out) {
  require(!x.empty() && x.size() == y.size(),
          "the lists x and y must have the same length, and must not be empty");
  const Layout layout(context, rows, out[0]);
  TensorProductArguments p{layout.extent()};
  for (int c = 0; c < 3; ++c) {
    p.out[c] = layout.result(out[c]);
    if (addend && c < 2) p.addend[c] = layout.operand((*addend)[c]);
  }
  for (std::size_t first = 0; first < x.size(); first += kPairsInLaunch) {
    p.count = static_cast<int>(std::min(kPairsInLaunch, x.size() - first));
    for (int t = 0; t < p.count; ++t) {
      for (int c = 0; c < 2; ++c) {
        p.x[t][c] = layout.operand(x[first + t][c]);
        p.y[t][c] = layout.operand(y[first + t][c]);
      }
    }
    with_arithmetic(context, [&](auto a) {
      launch(context, "tensor product", tensor_kernel<decltype(a)>, pointwise_shape(p.extent), p);
    });
    std::copy_n(p.out, 3, p.addend);  // A further launch adds to this one's sums.
  }
}

}  // namespace ringloom
