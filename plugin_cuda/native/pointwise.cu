// Kernels that add, multiply by scalars, permute or reduce rows, entry by entry. launches.hpp gives
// their equations. The template parameter A is one of the classes in arithmetic.cuh, and a word is
// the int64 or int32 that a tensor stores.
#include "grid.cuh"
#include "launches.hpp"
#include "pairs.cuh"

namespace ringloom {
namespace {

struct PointwiseArguments {
  Extent extent;
  View x, y, out;
  std::uint32_t option;  // Each kernel says what this means.
};

// out = x + y, or x - y if `option` is set.
template <class A>
__global__ void __launch_bounds__(kMaxThreads)
    add_kernel(const __grid_constant__ PointwiseArguments p) {
  using Word = typename A::Word;
  const Entries entries(p.extent);
  const A f(entries.table_row());
  typename A::Value x[kEntries], y[kEntries];
  load<A>(entries.row_of<Word>(p.x), entries, x);
  load<A>(entries.row_of<Word>(p.y), entries, y);
#pragma unroll
  for (int k = 0; k < kEntries; ++k) x[k] = p.option ? f.subtract(x[k], y[k]) : f.add(x[k], y[k]);
  store(f, entries.row_of<Word>(p.out), entries, x);
}

// out = x + y, or x * y if `option` is set, where y has one scalar for each half of a row.
template <class A>
__global__ void __launch_bounds__(kMaxThreads)
    scalars_kernel(const __grid_constant__ PointwiseArguments p) {
  using Word = typename A::Word;
  const Entries entries(p.extent);
  const A f(entries.table_row());
  typename A::Value x[kEntries];
  load<A>(entries.row_of<Word>(p.x), entries, x);
#pragma unroll
  for (int k = 0; k < kEntries; ++k) {
    const Word scalar =
        __ldg(entries.row_of<Word>(p.y) + (entries.index(k) >> (p.extent.log_n - 1)));
    x[k] = p.option ? f.scale(x[k], A::from_bits(scalar)) : f.add(x[k], A::from_word(scalar));
  }
  store(f, entries.row_of<Word>(p.out), entries, x);
}

// out = x(X^option). This only moves words, so `A` is the Montgomery arithmetic of that word size,
// which loads and stores a word unchanged.
template <class A>
__global__ void __launch_bounds__(kMaxThreads)
    permute_kernel(const __grid_constant__ PointwiseArguments p) {
  using Word = typename A::Word;
  const Entries entries(p.extent);
  Word words[kEntries];
#pragma unroll
  for (int k = 0; k < kEntries; k += 2) {
    const std::uint32_t from = automorphism_source(entries.index(k), p.option, p.extent.log_n);
    load_pair<A>(entries.row_of<Word>(p.x), from, words[k], words[k + 1]);
  }
  store(A{}, entries.row_of<Word>(p.out), entries, words);
}

// out = the residues of the integers x, each of which has `option` int64 words. Each word is cut
// into pieces of 21, 21 and 22 bits, which are small enough for `add_weighted` in every arithmetic.
// The highest piece is signed. y has each piece's place value, prepared as a constant (see
// arithmetic.cuh).
template <class A>
__global__ void __launch_bounds__(kMaxThreads)
    reduce_kernel(const __grid_constant__ PointwiseArguments p) {
  using Word = typename A::Word;
  const Entries entries(p.extent);
  const A f(entries.table_row());
  const auto* x = entries.row_of<std::int64_t>(p.x, 0);
  const auto piece = [&](int j, int k) {
    const std::int64_t shifted =
        __ldg(x + j / 3 * p.x.row_stride + entries.index(k)) >> (j % 3 * 21);
    return typename A::Value(static_cast<int>(j % 3 == 2 ? shifted : shifted & 0x1fffff));
  };
  typename A::Value sums[kEntries] = {};
  add_weighted(f, 3 * p.option, piece, entries.row_of<Word>(p.y), 1, sums);
  store(f, entries.row_of<Word>(p.out), entries, sums);
}

}  // namespace

void add(const Context& context, const Tensor& rows, const Tensor& x, const Tensor& y,
         bool subtract, const Tensor& out) {
  const Layout layout(context, rows, out);
  const PointwiseArguments p{layout.extent(), layout.operand(x), layout.operand(y),
                             layout.result(out), subtract};
  with_arithmetic(context, [&](auto a) {
    launch(context, "add", add_kernel<decltype(a)>, pointwise_shape(p.extent), p);
  });
}

void apply_scalars(const Context& context, const Tensor& rows, const Tensor& x,
                   const Tensor& scalars, bool multiply, const Tensor& out) {
  const Layout layout(context, rows, out);
  const View halves = layout.view(scalars, out.from_end(2), 2, context.word_bytes());
  const PointwiseArguments p{layout.extent(), layout.operand(x), halves, layout.result(out),
                             multiply};
  with_arithmetic(context, [&](auto a) {
    launch(context, "scalars", scalars_kernel<decltype(a)>, pointwise_shape(p.extent), p);
  });
}

void automorphism(const Context& context, const Tensor& rows, const Tensor& x,
                  std::uint32_t element, const Tensor& out) {
  const Layout layout(context, rows, out);
  const PointwiseArguments p{layout.extent(), layout.operand(x), {}, layout.result(out), element};
  const auto kernel =
      context.word_bytes() == 8 ? permute_kernel<Montgomery64> : permute_kernel<Montgomery32>;
  launch(context, "automorphism", kernel, pointwise_shape(p.extent), p);
}

void reduce(const Context& context, const Tensor& rows, const Tensor& integers,
            const Tensor& weights, const Tensor& out) {
  const Layout layout(context, rows, out);
  const std::int64_t words = integers.from_end(2);
  const PointwiseArguments p{layout.extent(), layout.view(integers, words, out.from_end(1), 8),
                             layout.view(weights, out.from_end(2), 3 * words, context.word_bytes()),
                             layout.result(out), static_cast<std::uint32_t>(words)};
  with_arithmetic(context, [&](auto a) {
    launch(context, "reduce", reduce_kernel<decltype(a)>, pointwise_shape(p.extent), p);
  });
}

}  // namespace ringloom
