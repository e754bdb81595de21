// The passes of an NTT as kernels of their own. launches.hpp gives the equations, and tile.cuh the
// method.
//
// View a row as a matrix whose lines, called runs, have 2^11 consecutive entries. One pass
// transforms the columns, and the other the runs. A thread block transforms one tile, which is some
// adjacent columns or one run. The template parameter Pass says which pass a kernel does, and A is
// one of the classes in arithmetic.cuh.
#include "launches.hpp"
#include "tile.cuh"

namespace ringloom {
namespace {

template <class Pass>
struct NttArguments {
  Extent extent;
  Pass pass;
  Roots roots;
  View x, out, addend;
  // `inverse_element` is the inverse of the Galois element whose automorphism permutes the result.
  // If the first axis counts the raised digits of a key switch, `digits` is its length, and digit j
  // is skipped on the rows whose Row::digit is j. Otherwise `digits` is 0.
  std::uint32_t inverse_element = 1, digits = 0;
};

// out = (the forward pass over x) + Row::factor * addend, followed by the automorphism.
template <class A, class Pass>
__global__ void __launch_bounds__(kMaxThreads)
    forward_kernel(const __grid_constant__ NttArguments<Pass> p) {
  using Word = typename A::Word;
  using Value = typename A::Value;
  const BlockPosition block(p.extent, p.pass.tile);
  const Row& row = block.table_row();
  if (p.digits && row.digit == block.first_coordinate(p.digits)) return;
  const A f(row);
  Tile<A, Pass> tile(p.pass, p.extent.log_n, block.tile, threadIdx.x, shared_memory<Value>());
  load<A>(block.row_of<Word>(p.x), tile, tile.values);
  tile.forward(f, row, p.roots);
  if (p.addend.data) {
    const Value factor = constant_at<A>(row.factor);
    Value addend[8];
    load<A>(block.row_of<Word>(p.addend), tile, addend);
#pragma unroll
    for (int i = 0; i < 8; ++i) tile.values[i] = f.add(tile.values[i], f.scale(addend[i], factor));
  }
  store(f, block.row_of<Word>(p.out), tile, tile.values, p.inverse_element, p.extent.log_n);
}

// out = the inverse pass over x. For the pass over runs, each row of `out` is computed from row
// Row::source of x, and is multiplied by Row::factor. The pass over columns ignores both fields.
template <class A, class Pass>
__global__ void __launch_bounds__(kMaxThreads)
    inverse_kernel(const __grid_constant__ NttArguments<Pass> p) {
  using Word = typename A::Word;
  using Value = typename A::Value;
  constexpr bool kIsOverRuns = !std::is_same_v<Pass, Columns>;
  const BlockPosition block(p.extent, p.pass.tile);
  const Row& row = block.table_row();
  const A f(row);
  Tile<A, Pass> tile(p.pass, p.extent.log_n, block.tile, threadIdx.x, shared_memory<Value>());
  load<A>(block.row_of<Word>(p.x, kIsOverRuns ? row.source : block.row), tile, tile.values);
  tile.inverse(f, row, p.roots);
  if constexpr (kIsOverRuns) {
    const Value factor = constant_at<A>(row.factor);
#pragma unroll
    for (Value& x : tile.values) x = f.scale(x, factor);
  }
  store(f, block.row_of<Word>(p.out), tile, tile.values);
}

template <class Pass>
NttArguments<Pass> ntt_arguments(const Context& context, const Layout& layout, const Pass& pass,
                                 const Tensor& roots, const Tensor& x, const Tensor& out) {
  return {layout.extent(), pass, Roots(context, layout, roots), layout.operand(x),
          layout.result(out)};
}

}  // namespace

void ntt_columns(const Context& context, const Tensor& rows, const Tensor& roots, const Tensor& x,
                 bool inverse, const Tensor& out) {
  const Layout layout(context, rows, out);
  const int bits = column_bits(layout.extent().log_n);
  require(bits > 0, "a row of up to 2^11 entries has no pass over columns");
  const auto p = ntt_arguments(context, layout, Columns{kRunBits, kRunBits - bits}, roots, x, out);
  with_arithmetic(context, [&](auto a) {
    using A = decltype(a);
    const auto kernel = inverse ? inverse_kernel<A, Columns> : forward_kernel<A, Columns>;
    launch(context, "NTT", kernel, tile_shape(context, p.extent, p.pass.tile), p);
  });
}

void ntt_runs(const Context& context, const Tensor& rows, const Tensor& roots, const Tensor& x,
              const Optional& addend, std::uint32_t inverse_element, bool digits,
              const Tensor& out) {
  const Layout layout(context, rows, out);
  require(!digits || out.shape.size() > 2,
          "with digits=True, the result must be [digit, *axes, limb, N]");
  with_runs(context, layout.extent().log_n, [&](auto a, auto pass) {
    auto p = ntt_arguments(context, layout, pass, roots, x, out);
    if (addend) p.addend = layout.operand(*addend);
    p.inverse_element = inverse_element;
    p.digits = digits ? static_cast<std::uint32_t>(out.shape[0]) : 0;
    launch(context, "NTT", forward_kernel<decltype(a), decltype(pass)>,
           tile_shape(context, p.extent, pass.tile), p);
  });
}

void inverse_ntt_runs(const Context& context, const Tensor& rows, const Tensor& roots,
                      const Tensor& x, const Tensor& out) {
  const Layout layout(context, rows, out);
  with_runs(context, layout.extent().log_n, [&](auto a, auto pass) {
    const auto p = ntt_arguments(context, layout, pass, roots, x, out);
    launch(context, "NTT", inverse_kernel<decltype(a), decltype(pass)>,
           tile_shape(context, p.extent, pass.tile), p);
  });
}

}  // namespace ringloom
