// The key product, fused with the NTT passes over runs before and after it. A run is 2^11
// consecutive entries of a row, or all of a shorter row (see tile.cuh). launches.hpp gives the
// equation and the arguments.
//
// A thread block handles one run of one row, in all the raised digits. So the transformed digits
// and the partial sums are never written to global memory.
//
// When the arithmetic A (see arithmetic.cuh) is in doubles, magnitudes must be kept in bounds. A
// digit is reduced before it is multiplied by the key, and a sum before it is multiplied by
// Row::last_factor. That last product is at most 9q/16, and the inverse pass accepts up to q. If
// the forward pass over a `remainder` is added instead, the total is below 3.4q.
#include "launches.hpp"
#include "tile.cuh"

namespace ringloom {
namespace {

// An operand that may have fewer rows than the raised digits. Its row 0 has the prime of their row
// `first`.
struct LastRows {
  View view;
  int first = 0;
};

template <class Pass>
struct KeyProductArguments {
  Extent extent;
  Pass pass;
  Roots roots;
  View raised, key[2], remainder[2], out[2];
  LastRows x, addends[2];
  std::int64_t raised_stride, key_stride;  // From one digit to the next, in words.
  int digits;
  std::uint32_t inverse_element;
  bool is_finished, to_coefficients;
};

// The number of blocks that must fit on one multiprocessor at once. Two blocks leave 128 registers
// for each thread. That is too few for 64-bit Montgomery arithmetic, which therefore asks for one.
template <class A>
constexpr int kMinBlocks = std::is_same_v<A, Montgomery64> ? 1 : 2;

template <class A, class Pass>
__global__ void __launch_bounds__(kMaxThreads, kMinBlocks<A>)
    key_product_kernel(const __grid_constant__ KeyProductArguments<Pass> p) {
  using Word = typename A::Word;
  using Value = typename A::Value;
  const BlockPosition block(p.extent, p.pass.tile);
  const Row& row = block.table_row();
  const auto source = static_cast<int>(row.source);
  const A f(row);
  Tile<A, Pass> tile(p.pass, p.extent.log_n, block.tile, threadIdx.x, shared_memory<Value>());

  Value sums[2][8] = {};
  for (int j = 0; j < p.digits; ++j) {
    const bool is_own = j == row.digit;
    load<A>(is_own ? block.row_of<Word>(p.x.view, source - p.x.first)
                   : block.row_of<Word>(p.raised, source) + j * p.raised_stride,
            tile, tile.values);
    if (!is_own && !p.is_finished) tile.forward(f, row, p.roots);
#pragma unroll
    for (Value& digit : tile.values) digit = f.reduce(digit);
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      Value key[8];
      load<A, Reuse::kNone>(block.row_of<Word>(p.key[c], source) + j * p.key_stride, tile, key);
#pragma unroll
      for (int i = 0; i < 8; ++i) accumulate(f, j, sums[c][i], tile.values[i], key[i]);
    }
  }

// This loop is not unrolled, which halves its code. Registers cannot be indexed by c, so the second
// component is moved into sums[0] at the end of the first iteration.
#pragma unroll 1
  for (int c = 0; c < 2; ++c) {
    const LastRows& addend = p.addends[c];
    const bool has_addend = addend.view.data && source >= addend.first;
    if (has_addend)
      load<A>(block.row_of<Word>(addend.view, source - addend.first), tile, tile.values);
    const Value factor = constant_at<A>(row.factor), last = constant_at<A>(row.last_factor);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      Value sum = f.finish_products(sums[0][i]);
      if (has_addend) sum = f.add(sum, f.scale(tile.values[i], factor));
      tile.values[i] = sums[0][i] = f.scale(f.reduce(sum), last);
    }
    if (p.remainder[c].data) {
      load<A>(block.row_of<Word>(p.remainder[c]), tile, tile.values);
      tile.forward(f, row, p.roots);
#pragma unroll
      for (int i = 0; i < 8; ++i) tile.values[i] = f.add(tile.values[i], sums[0][i]);
    } else if (p.to_coefficients) {
      tile.inverse(f, row, p.roots);
    }
    store(f, block.row_of<Word>(p.out[c]), tile, tile.values, p.inverse_element, p.extent.log_n);
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[0][i] = sums[1][i];
  }
}

LastRows last_rows_of(const Layout& layout, const Tensor& tensor, std::int64_t basis_rows) {
  const std::int64_t rows = tensor.from_end(2);
  require(rows <= basis_rows, "x and the addends must not have more rows than the raised digits");
  return {layout.operand(tensor, rows), static_cast<int>(basis_rows - rows)};
}

}  // namespace

void key_product(const Context& context, const Tensor& rows, const Tensor& roots,
                 const Tensor& raised, bool is_finished, const Optional& x, const Tensor& key,
                 const std::vector<Tensor>& addends, const Optional& remainder,
                 bool to_coefficients, std::uint32_t inverse_element, const Tensor& out) {
  const Layout layout(context, rows, out[0]);
  const std::int64_t basis_rows = raised.from_end(2);
  require(key.shape.size() == 4 && key.shape[1] >= raised.shape[0],
          "the key must be [2, digit, limb, N], with at least as many digits as were raised");
  require(raised.is_aligned() && key.is_aligned(),
          "the rows of the raised digits and of the key must start at multiples of two words");
  require(addends.size() <= 2 && !(remainder && to_coefficients),
          "expected at most two addends, and at most one of remainder and to_coefficients");
  with_runs(context, layout.extent().log_n, [&](auto a, auto pass) {
    KeyProductArguments<decltype(pass)> p{layout.extent(), pass, Roots(context, layout, roots),
                                          layout.operand(raised[0], basis_rows)};
    if (x) p.x = last_rows_of(layout, *x, basis_rows);
    for (std::size_t c = 0; c < 2; ++c) {
      p.key[c] = layout.operand(key[c][0], basis_rows);
      p.out[c] = layout.result(out[c]);
      if (remainder) p.remainder[c] = layout.operand((*remainder)[c]);
      if (c < addends.size()) p.addends[c] = last_rows_of(layout, addends[c], basis_rows);
    }
    p.raised_stride = raised.strides[0];
    p.key_stride = key.strides[1];
    p.digits = static_cast<int>(raised.shape[0]);
    p.inverse_element = inverse_element;
    p.is_finished = is_finished;
    p.to_coefficients = to_coefficients;
    launch(context, "key product", key_product_kernel<decltype(a), decltype(pass)>,
           tile_shape(context, p.extent, pass.tile), p);
  });
}

}  // namespace ringloom
