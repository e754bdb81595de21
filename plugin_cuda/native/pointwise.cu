// Kernels in which an entry of the result needs one entry of each operand.
#include "grid.cuh"
#include "launches.hpp"

namespace ringloom {
namespace {

struct Binary {
  Extent extent;
  View x, y, out;
  std::uint32_t option;
};

template <class A>
__global__ void __launch_bounds__(kMostThreads) add_kernel(const __grid_constant__ Binary p) {
  using Word = typename A::Word;
  const Entries at(p.extent);
  const A f(at.prime());
  const Word *x = at.template at<Word>(p.x), *y = at.template at<Word>(p.y);
  typename A::Value values[kEntries];
#pragma unroll
  for (int k = 0; k < kEntries; ++k) {
    const auto left = A::from_word(x[at[k]]), right = A::from_word(y[at[k]]);
    values[k] = p.option ? f.subtract(left, right) : f.add(left, right);
  }
  at.store(f, p.out, values);
}

template <class A>
__global__ void __launch_bounds__(kMostThreads) scalars_kernel(const __grid_constant__ Binary p) {
  using Word = typename A::Word;
  const Entries at(p.extent);
  const A f(at.prime());
  const Word *x = at.template at<Word>(p.x), *scalars = at.template at<Word>(p.y);
  typename A::Value values[kEntries];
#pragma unroll
  for (int k = 0; k < kEntries; ++k) {
    const auto value = A::from_word(x[at[k]]);
    const Word scalar = scalars[at[k] >> (p.extent.log_n - 1)];
    values[k] = p.option ? f.scale(value, A::raw(scalar)) : f.add(value, A::from_word(scalar));
  }
  at.store(f, p.out, values);
}

template <class Word>
__global__ void __launch_bounds__(kMostThreads) permute_kernel(const __grid_constant__ Binary p) {
  const Entries at(p.extent);
  Word *x = at.template at<Word>(p.x), *out = at.template at<Word>(p.out), words[kEntries];
#pragma unroll
  for (int k = 0; k < kEntries; ++k) words[k] = x[permuted(at[k], p.option, p.extent.log_n)];
#pragma unroll
  for (int k = 0; k < kEntries; ++k) out[at[k]] = words[k];
}

// A word is cut into pieces of 21, 21 and 22 bits, the last one signed, which any arithmetic holds.
template <class A>
__global__ void __launch_bounds__(kMostThreads) reduce_kernel(const __grid_constant__ Binary p) {
  const Entries at(p.extent);
  const A f[] = {A(at.prime())};
  const auto* x = at.template at<std::int64_t>(p.x, 0);
  typename A::Value values[kEntries];
#pragma unroll
  for (int k = 0; k < kEntries; ++k) {
    const auto piece = [&](int j) {
      const std::int64_t shifted = x[j / 3 * p.x.row_stride + at[k]] >> (j % 3 * 21);
      return typename A::Value(static_cast<int>(j % 3 == 2 ? shifted : shifted & 0x1fffff));
    };
    typename A::Value sum[] = {0};
    add_weighted(f, 3 * p.option, piece, at.template at<typename A::Word>(p.y), 1, sum);
    values[k] = sum[0];
  }
  at.store(f[0], p.out, values);
}

}  // namespace

void add(const Context& context, const Tensor& rows, const Tensor& x, const Tensor& y,
         bool subtract, const Tensor& out) {
  const Layout layout(context, rows, out);
  const Binary p{layout.extent(), layout.operand(x), layout.operand(y), layout.result(out),
                 subtract};
  with_arithmetic(context, [&](auto a) {
    launch(context, "add", add_kernel<decltype(a)>, pointwise_shape(p.extent), p);
  });
}

void apply_scalars(const Context& context, const Tensor& rows, const Tensor& x,
                   const Tensor& scalars, bool multiply, const Tensor& out) {
  const Layout layout(context, rows, out);
  const View halves = layout.view(scalars, out.from_end(2), 2, context.word_bytes());
  const Binary p{layout.extent(), layout.operand(x), halves, layout.result(out), multiply};
  with_arithmetic(context, [&](auto a) {
    launch(context, "scalars", scalars_kernel<decltype(a)>, pointwise_shape(p.extent), p);
  });
}

void automorphism(const Context& context, const Tensor& rows, const Tensor& x,
                  std::uint32_t element, const Tensor& out) {
  const Layout layout(context, rows, out);
  const Binary p{layout.extent(), layout.operand(x), {}, layout.result(out), element};
  const auto kernel =
      context.word_bytes() == 8 ? permute_kernel<std::int64_t> : permute_kernel<std::int32_t>;
  launch(context, "automorphism", kernel, pointwise_shape(p.extent), p);
}

void reduce(const Context& context, const Tensor& rows, const Tensor& integers,
            const Tensor& weights, const Tensor& out) {
  const Layout layout(context, rows, out);
  const std::int64_t words = integers.from_end(2);
  const Binary p{layout.extent(), layout.view(integers, words, out.from_end(1), 8),
                 layout.view(weights, out.from_end(2), 3 * words, context.word_bytes()),
                 layout.result(out), static_cast<std::uint32_t>(words)};
  with_arithmetic(context, [&](auto a) {
    launch(context, "reduce", reduce_kernel<decltype(a)>, pointwise_shape(p.extent), p);
  });
}

}  // namespace ringloom
