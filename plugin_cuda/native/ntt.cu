// The passes of an NTT as kernels of their own. A block does one tile of one row.
#include "launches.hpp"
#include "tile.cuh"

namespace ringloom {
namespace {

template <class Pass>
struct Transform {
  Extent extent;
  Pass pass;
  Roots roots;
  View x, out, addend;
  std::uint32_t undo = 1, digits = 0;
};

template <class A, class Pass>
__global__ void __launch_bounds__(kMostThreads)
    forward_kernel(const __grid_constant__ Transform<Pass> p) {
  using Word = typename A::Word;
  using Value = typename A::Value;
  const Place place(p.extent, p.pass.tile);
  const Row& row = place.prime();
  if (p.digits && row.digit == place.first_coordinate(p.digits)) return;
  const A f(row);
  Tile<A, Pass> tile(p.pass, p.extent.log_n, place.tile, threadIdx.x, shared_memory<Value>());
  load<A>(place.at<Word>(p.x), tile, tile.values);
  tile.forward(f, row, p.roots);
  if (p.addend.data) {
    const Value factor = constant_at<A>(row.factor);
    Value addend[8];
    load<A>(place.at<Word>(p.addend), tile, addend);
#pragma unroll
    for (int i = 0; i < 8; ++i) tile.values[i] = f.add(tile.values[i], f.scale(addend[i], factor));
  }
  store(f, place.at<Word>(p.out), tile, tile.values, p.undo, p.extent.log_n);
}

template <class A, class Pass>
__global__ void __launch_bounds__(kMostThreads)
    inverse_kernel(const __grid_constant__ Transform<Pass> p) {
  using Word = typename A::Word;
  using Value = typename A::Value;
  constexpr bool kIsOverRuns = !std::is_same_v<Pass, Columns>;
  const Place place(p.extent, p.pass.tile);
  const Row& row = place.prime();
  const A f(row);
  Tile<A, Pass> tile(p.pass, p.extent.log_n, place.tile, threadIdx.x, shared_memory<Value>());
  load<A>(place.at<Word>(p.x, kIsOverRuns ? row.source : place.row), tile, tile.values);
  tile.inverse(f, row, p.roots);
  if constexpr (kIsOverRuns) {
    const Value factor = constant_at<A>(row.factor);
#pragma unroll
    for (Value& x : tile.values) x = f.scale(x, factor);
  }
  store(f, place.at<Word>(p.out), tile, tile.values);
}

template <class Pass>
Transform<Pass> transform(const Context& context, const Layout& layout, const Pass& pass,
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
  const auto p = transform(context, layout, Columns{kRunBits, kRunBits - bits}, roots, x, out);
  with_arithmetic(context, [&](auto a) {
    using A = decltype(a);
    const auto kernel = inverse ? inverse_kernel<A, Columns> : forward_kernel<A, Columns>;
    launch(context, "NTT", kernel, tile_shape(context, p.extent, p.pass.tile), p);
  });
}

void ntt_runs(const Context& context, const Tensor& rows, const Tensor& roots, const Tensor& x,
              const Optional& addend, std::uint32_t undo, bool digits, const Tensor& out) {
  const Layout layout(context, rows, out);
  require(!digits || out.shape.size() > 2, "digits need an axis");
  with_runs(context, layout.extent().log_n, [&](auto a, auto pass) {
    auto p = transform(context, layout, pass, roots, x, out);
    if (addend) p.addend = layout.operand(*addend);
    p.undo = undo;
    p.digits = digits ? static_cast<std::uint32_t>(out.shape[0]) : 0;
    launch(context, "NTT", forward_kernel<decltype(a), decltype(pass)>,
           tile_shape(context, p.extent, pass.tile), p);
  });
}

void inverse_ntt_runs(const Context& context, const Tensor& rows, const Tensor& roots,
                      const Tensor& x, const Tensor& out) {
  const Layout layout(context, rows, out);
  with_runs(context, layout.extent().log_n, [&](auto a, auto pass) {
    const auto p = transform(context, layout, pass, roots, x, out);
    launch(context, "NTT", inverse_kernel<decltype(a), decltype(pass)>,
           tile_shape(context, p.extent, pass.tile), p);
  });
}

}  // namespace ringloom
