// Sums of products of residues. In doubles each product is at most 3q/4, so a sum that is reduced
// before every eighth term, and then takes one more addend, stays below 8q.
#include "grid.cuh"
#include "launches.hpp"

namespace ringloom {
namespace {

constexpr std::size_t kTermsInLaunch = 16;

struct Terms {
  Extent extent;
  View out, x[kTermsInLaunch], y[kTermsInLaunch];
  int count, shift;
  bool continues;  // a sum that an earlier launch left in `out`
};

template <class A>
__global__ void __launch_bounds__(kMostThreads) sum_kernel(const __grid_constant__ Terms p) {
  using Word = typename A::Word;
  const Entries at(p.extent);
  const A f(at.prime());
  typename A::Value sums[kEntries] = {};
  for (int t = 0; t < p.count; ++t) {
    const Word *x = at.template at<Word>(p.x[t]), *y = at.template at<Word>(p.y[t]);
#pragma unroll
    for (int k = 0; k < kEntries; ++k)
      accumulate(f, t, sums[k], A::from_word(x[at[k]]), y[at[k] >> p.shift]);
  }
  const Word* earlier = at.template at<Word>(p.out);
#pragma unroll
  for (int k = 0; k < kEntries; ++k) {
    sums[k] = f.finish_products(sums[k]);
    if (p.continues) sums[k] = f.add(sums[k], A::from_word(earlier[at[k]]));
  }
  at.store(f, p.out, sums);
}

struct Square {
  Extent extent;
  View x[2], y[2], out[3];
};

template <class A>
__global__ void __launch_bounds__(kMostThreads) tensor_kernel(const __grid_constant__ Square p) {
  using Word = typename A::Word;
  const Entries at(p.extent);
  const A f(at.prime());
  const Word *x0 = at.template at<Word>(p.x[0]), *x1 = at.template at<Word>(p.x[1]);
  const Word *y0 = at.template at<Word>(p.y[0]), *y1 = at.template at<Word>(p.y[1]);
  typename A::Value parts[3][kEntries];
#pragma unroll
  for (int k = 0; k < kEntries; ++k) {
    const auto a0 = f.finish_products(A::from_word(x0[at[k]])), b0 = A::from_word(y0[at[k]]);
    const auto a1 = f.finish_products(A::from_word(x1[at[k]])), b1 = A::from_word(y1[at[k]]);
    parts[0][k] = f.product(a0, b0);
    parts[1][k] = f.add(f.product(a0, b1), f.product(a1, b0));
    parts[2][k] = f.product(a1, b1);
  }
#pragma unroll
  for (int c = 0; c < 3; ++c) at.store(f, p.out[c], parts[c]);
}

struct KeyProduct {
  Extent extent;
  View raised, x, key[2], addends[2], out[2];
  std::int64_t raised_stride, key_stride;  // between digits
  int digits, special;
};

template <class A>
__global__ void __launch_bounds__(kMostThreads)
    key_product_kernel(const __grid_constant__ KeyProduct p) {
  using Word = typename A::Word;
  const Entries at(p.extent);
  const Row& row = at.prime();
  const A f(row);
  const int q_row = static_cast<int>(at.row) - p.special;
  const Word* raised = at.template at<Word>(p.raised);
  const Word *key0 = at.template at<Word>(p.key[0]), *key1 = at.template at<Word>(p.key[1]);
  typename A::Value sums[2][kEntries] = {};
  for (int j = 0; j < p.digits; ++j) {
    const Word* digit =
        j == row.digit ? at.template at<Word>(p.x, q_row) : raised + j * p.raised_stride;
#pragma unroll
    for (int k = 0; k < kEntries; ++k) {
      const auto value = A::from_word(digit[at[k]]);
      // The key is read once, so it should not displace the digits from L2.
      accumulate(f, j, sums[0][k], value, __ldcs(key0 + j * p.key_stride + at[k]));
      accumulate(f, j, sums[1][k], value, __ldcs(key1 + j * p.key_stride + at[k]));
    }
  }
#pragma unroll
  for (int c = 0; c < 2; ++c) {
    const Word* addend =
        q_row >= 0 && p.addends[c].data ? at.template at<Word>(p.addends[c], q_row) : nullptr;
#pragma unroll
    for (int k = 0; k < kEntries; ++k) {
      sums[c][k] = f.finish_products(sums[c][k]);
      if (!addend) continue;
      const auto term = f.scale(A::from_word(addend[at[k]]), A::raw(static_cast<Word>(row.factor)));
      sums[c][k] = f.add(sums[c][k], term);
    }
    at.store(f, p.out[c], sums[c]);
  }
}

}  // namespace

void sum_products(const Context& context, const Tensor& rows, const std::vector<Tensor>& x,
                  const std::vector<Tensor>& y, const Tensor& out) {
  require(!x.empty() && x.size() == y.size(), "a sum of products needs pairs of factors");
  const Layout layout(context, rows, out);
  for (std::size_t first = 0; first < x.size(); first += kTermsInLaunch) {
    const int count = static_cast<int>(std::min(kTermsInLaunch, x.size() - first));
    Terms p{layout.extent(), layout.result(out),       {},       {},
            count,           layout.repeat_bits(y[0]), first > 0};
    for (int t = 0; t < count; ++t) {
      p.x[t] = layout.operand(x[first + t]);
      p.y[t] = layout.view(y[first + t], p.extent.rows, out.from_end(1) >> p.shift,
                           context.word_bytes());
    }
    with_arithmetic(context, [&](auto a) {
      launch(context, "sum of products", sum_kernel<decltype(a)>, pointwise_shape(p.extent), p);
    });
  }
}

void tensor_product(const Context& context, const Tensor& rows, const Tensor& x, const Tensor& y,
                    const Tensor& out) {
  const Layout layout(context, rows, out[0]);
  const Square p{layout.extent(),
                 {layout.operand(x[0]), layout.operand(x[1])},
                 {layout.operand(y[0]), layout.operand(y[1])},
                 {layout.result(out[0]), layout.result(out[1]), layout.result(out[2])}};
  with_arithmetic(context, [&](auto a) {
    launch(context, "tensor product", tensor_kernel<decltype(a)>, pointwise_shape(p.extent), p);
  });
}

void key_product(const Context& context, const Tensor& rows, const Tensor& raised, const Tensor& x,
                 const Tensor& key, const std::vector<Tensor>& addends, int special,
                 const Tensor& out) {
  const Layout layout(context, rows, out[0]);
  const std::int64_t q_rows = out.from_end(2) - special;
  require(special >= 0 && q_rows > 0 && addends.size() <= 2, "Q follows the special primes");
  KeyProduct p{layout.extent(), layout.operand(raised[0]), layout.operand(x, q_rows)};
  require(key.shape.size() == 4 && key.shape[1] >= raised.shape[0], "the key has too few digits");
  for (std::size_t c = 0; c < 2; ++c) {
    p.key[c] = layout.operand(key[c][0]);
    p.out[c] = layout.result(out[c]);
    if (c < addends.size()) p.addends[c] = layout.operand(addends[c], q_rows);
  }
  p.raised_stride = raised.strides[0];
  p.key_stride = key.strides[1];
  p.digits = static_cast<int>(raised.shape[0]);
  p.special = special;
  with_arithmetic(context, [&](auto a) {
    launch(context, "key product", key_product_kernel<decltype(a)>, pointwise_shape(p.extent), p);
  });
}

}  // namespace ringloom
