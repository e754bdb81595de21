// Exact base conversion as a matrix product. A thread finds one coefficient's balanced mixed-radix
// digits, keeps them in its own column of shared memory, and weighs them for four targets at a
// time.
#include "grid.cuh"
#include "launches.hpp"

namespace ringloom {
namespace {

constexpr int kTargets = 4;
constexpr std::size_t kSharedBytes = 48 << 10;

struct Conversion {
  Extent extent;  // with one row, as a block writes all the targets
  View x, out;
  const Row* sources;
  const std::int64_t* runs;
  const void* weights;
  int run_count, longest, targets, stride, log_tile;
};

template <class A>
__global__ void __launch_bounds__(kMostThreads)
    convert_kernel(const __grid_constant__ Conversion p) {
  using Word = typename A::Word;
  using Value = typename A::Value;
  const Place place(p.extent, p.log_tile);
  const int run = place.first_coordinate(p.run_count);
  const auto first = static_cast<int>(p.runs[2 * run]),
             count = static_cast<int>(p.runs[2 * run + 1]);
  const Word* weights = static_cast<const Word*>(p.weights) + run * p.longest * p.stride;
  const std::uint32_t index = place.tile * blockDim.x + threadIdx.x;

  Value* column = shared_memory<Value>() + threadIdx.x;
  const auto digit = [&](int j) { return column[j * blockDim.x]; };
  const Word* x = place.at<Word>(p.x, first) + index;
  for (int i = 0; i < count; ++i) column[i * blockDim.x] = A::from_word(x[i * p.x.row_stride]);
  for (int i = 0; i < count; ++i) {
    const A f[] = {A(p.sources[first + i])};
    Value sum[] = {digit(i)};
    add_weighted(f, i, digit, weights + i, p.stride, sum);
    column[i * blockDim.x] = f[0].digit(sum[0]);
  }

  Word* out = place.at<Word>(p.out, 0) + index;
  for (int target = 0; target < p.targets; target += kTargets) {
    A f[kTargets];
    bool wanted[kTargets], any = false;
#pragma unroll
    for (int t = 0; t < kTargets; ++t) {
      const Row& row = p.extent.table[target + t < p.targets ? target + t : target];
      f[t] = A(row);
      any |= wanted[t] = target + t < p.targets && row.digit != run;
    }
    if (!any) continue;
    Value sums[kTargets] = {};
    add_weighted(f, count, digit, weights + p.longest + target, p.stride, sums);
#pragma unroll
    for (int t = 0; t < kTargets; ++t) {
      if (wanted[t]) out[(target + t) * p.out.row_stride] = f[t].to_word(sums[t]);
    }
  }
}

}  // namespace

void convert(const Context& context, const Tensor& rows, const Tensor& sources, const Tensor& runs,
             const Tensor& weights, const Tensor& x, const Tensor& out) {
  const Layout layout(context, rows, out);
  const std::int64_t run_count = weights.from_end(3), longest = weights.from_end(2);
  const std::int64_t source_rows = sources.from_end(2), targets = out.from_end(2);
  const std::int64_t stride = longest + (targets + kTargets - 1) / kTargets * kTargets;
  require(out.shape.size() > 2 && out.shape[0] == run_count, "the result's first axis counts runs");
  require(longest >= 1 && longest <= 1024, "a run has 1 to 1024 primes");

  const std::size_t column_bytes = longest * context.word_bytes();
  int log_tile = std::min(7, layout.extent().log_n);
  while (column_bytes << log_tile > kSharedBytes) --log_tile;

  Conversion p{layout.extent(),
               layout.operand(x, source_rows),
               layout.result(out),
               static_cast<const Row*>(layout.table(sources, {source_rows, sizeof(Row) / 8}, 8)),
               static_cast<const std::int64_t*>(layout.table(runs, {run_count, 2}, 8)),
               layout.table(weights, {run_count, longest, stride}, context.word_bytes()),
               static_cast<int>(run_count),
               static_cast<int>(longest),
               static_cast<int>(targets),
               static_cast<int>(stride),
               log_tile};
  p.extent.rows = 1;
  const Shape shape{tiles(p.extent, log_tile), 1 << log_tile, column_bytes << log_tile};
  with_arithmetic(context, [&](auto a) {
    launch(context, "base conversion", convert_kernel<decltype(a)>, shape, p);
  });
}

}  // namespace ringloom
