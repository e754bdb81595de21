// Exact base conversion, fused with the NTT passes over columns (see tile.cuh) before and after it.
// launches.hpp gives the arguments.
//
// The sources are the operand's rows, and the targets are the result's. Here a run is a group of
// source primes q_0, q_1, ... that are converted together. A tile is the part of a row that one
// thread block handles: some adjacent columns or, with no NTT pass, some adjacent entries.
//
// A block loads the same tile of every source of one run into shared memory. There it writes each
// coefficient as
//
//   x = d_0 + q_0 * (d_1 + q_1 * (...)),
//
// where each d_i is centred modulo q_i. In this file, digits are these mixed-radix digits d_i, and
// not those of a key switch. Each target receives a weighted sum of them. So each source is read
// once, and each target is written once. The block has four groups of threads, which load or store
// one row each at a time.
//
// When the arithmetic A (see arithmetic.cuh) is in doubles, a source times its Row::factor is at
// most 5q/8 in magnitude. A digit, or a reduced weighted sum of digits, is at most q/2 + 1.
#include "launches.hpp"
#include "tile.cuh"

namespace ringloom {
namespace {

// The groups of threads in a block.
constexpr int kGroups = 4;
// The most shared memory that CUDA gives a block unless the kernel opts in to more.
constexpr int kSharedBytes = 48 << 10;

// One line of the table `runs`: a range of source rows, and a range of targets to leave out.
struct SourceRun {
  std::int64_t first, count, first_left_out, left_out;
};

struct ConversionArguments {
  Extent extent;  // Its `rows` is 1, because one block writes all the targets.
  Columns pass;
  Roots roots;
  View x, out;
  const Row* sources;
  const SourceRun* runs;
  const void* weights;
  int run_count, longest, targets;
  bool from_ntt, to_ntt;
};

template <class A>
__global__ void __launch_bounds__(kMaxThreads)
    convert_kernel(const __grid_constant__ ConversionArguments p) {
  using Word = typename A::Word;
  using Value = typename A::Value;
  const int log_tile = p.pass.tile, lanes = 1 << (log_tile - 3), stride = p.longest + p.targets;
  const int group = threadIdx.x >> (log_tile - 3), lane = threadIdx.x & (lanes - 1);
  const BlockPosition block(p.extent, log_tile);
  const int run_number = block.first_coordinate(p.run_count);
  const SourceRun& run = p.runs[run_number];
  const auto first = static_cast<int>(run.first), count = static_cast<int>(run.count);
  const Word* weights = static_cast<const Word*>(p.weights) + run_number * p.longest * stride;

  Value* const shared = shared_memory<Value>();
  Tile<A, Columns> tile(p.pass, p.extent.log_n, block.tile, lane, shared + (group << log_tile));
  Value* const digits = shared + (kGroups << log_tile);
  const auto own_entry = [&](int j, int i) -> Value& {
    return digits[(j << log_tile) + i * lanes + lane];
  };

  // Load the sources, and multiply each by its Row::factor. A group that has no source left repeats
  // the last one and discards it, because all threads must reach the barriers in `tile.inverse`.
  const Word* x = block.row_of<Word>(p.x, first);
  for (int j = group; j - group < count; j += kGroups) {
    const int source = min(j, count - 1);
    const Row& row = p.sources[first + source];
    const A f(row);
    load<A>(x + source * p.x.row_stride, tile, tile.values);
    if (p.from_ntt) tile.inverse(f, row, p.roots);
    if (j >= count) continue;
    const Value factor = constant_at<A>(row.factor);
#pragma unroll
    for (int i = 0; i < 8; ++i) own_entry(j, i) = f.scale(tile.values[i], factor);
  }
  __syncthreads();

  // Replace the sources by the digits. All threads now work on one digit at a time. The block has
  // half as many threads as a tile has entries, so each takes one entry in each half of the tile.
  const auto digit = [&](int j, int half) -> Value& {
    return digits[(j << log_tile) + half * blockDim.x + threadIdx.x];
  };
  for (int j = 0; j < count; ++j) {
    const A f(p.sources[first + j]);
    Value sums[] = {digit(j, 0), digit(j, 1)};
    add_weighted(f, j, digit, weights + j, stride, sums);
#pragma unroll
    for (int half = 0; half < 2; ++half) digit(j, half) = f.centre(sums[half]);
  }
  __syncthreads();

  // Compute and store each target's weighted sum of the digits. As above, a group that has no
  // target left repeats the last one and discards it.
  Word* out = block.row_of<Word>(p.out, 0);
  const auto gap = static_cast<int>(run.first_left_out), left_out = static_cast<int>(run.left_out);
  const int wanted = p.targets - left_out;
  for (int t = group; t - group < wanted; t += kGroups) {
    int target = min(t, wanted - 1);
    if (target >= gap) target += left_out;
    const Row& row = p.extent.table[target];
    const A f(row);
#pragma unroll
    for (Value& sum : tile.values) sum = 0;
    add_weighted(f, count, own_entry, weights + p.longest + target, stride, tile.values);
    if (p.to_ntt) tile.forward(f, row, p.roots);
    if (t < wanted) store(f, out + target * p.out.row_stride, tile, tile.values);
  }
}

// Returns the log2 of the size of the smallest tile, if a column has 2^bits_of_columns entries. A
// tile needs two adjacent columns, because entries are loaded in pairs, and at least the 8 entries
// of one thread.
int smallest_tile(int bits_of_columns) { return std::max(bits_of_columns + 1, 3); }

// Returns how many sources' tiles fit in shared memory, after one tile is set aside for each group
// of threads to do its NTT passes in.
int max_sources(int log_tile, int word_bytes) {
  return (kSharedBytes / word_bytes >> log_tile) - kGroups;
}

}  // namespace

int longest_run(int log_n, int word_bytes) {
  return max_sources(smallest_tile(column_bits(log_n)), word_bytes);
}

void convert(const Context& context, const Tensor& rows, const Tensor& sources, const Tensor& runs,
             const Tensor& weights, const Tensor& roots, const Tensor& x, bool from_ntt,
             bool to_ntt, const Tensor& out) {
  const Layout layout(context, rows, out);
  const std::int64_t run_count = weights.from_end(3), longest = weights.from_end(2);
  const std::int64_t source_rows = sources.from_end(2), targets = out.from_end(2);
  require(out.shape.size() > 2 && out.shape[0] == run_count,
          "the result needs a leading axis with one entry for each run of primes");

  // A tile has 256 entries (8 for each thread of a warp) or eight columns, whichever is more, but
  // at most a whole row. It shrinks if the longest run would not fit in shared memory otherwise.
  const int log_n = layout.extent().log_n, word_bytes = context.word_bytes();
  const int bits = from_ntt || to_ntt ? column_bits(log_n) : 0;
  int log_tile = std::min(std::max(8, bits + 3), log_n);
  while (log_tile > smallest_tile(bits) && longest > max_sources(log_tile, word_bytes)) {
    --log_tile;
  }
  require(longest >= 1 && longest <= max_sources(log_tile, word_bytes),
          "the longest run must have at least one prime, and no more than fit in shared memory");

  ConversionArguments p{
      layout.extent(),
      Columns{log_tile, log_tile - bits},
      Roots(context, layout, roots),
      layout.operand(x, source_rows),
      layout.result(out),
      static_cast<const Row*>(layout.table(sources, {source_rows, sizeof(Row) / 8}, 8)),
      static_cast<const SourceRun*>(layout.table(runs, {run_count, sizeof(SourceRun) / 8}, 8)),
      layout.table(weights, {run_count, longest, longest + targets}, word_bytes),
      static_cast<int>(run_count),
      static_cast<int>(longest),
      static_cast<int>(targets),
      from_ntt && bits > 0,
      to_ntt && bits > 0};
  p.extent.rows = 1;
  const LaunchShape shape{tiles(p.extent, log_tile), kGroups << (log_tile - 3),
                          static_cast<std::size_t>((kGroups + longest) * word_bytes) << log_tile};
  with_arithmetic(context, [&](auto a) {
    launch(context, "base conversion", convert_kernel<decltype(a)>, shape, p);
  });
}

}  // namespace ringloom
