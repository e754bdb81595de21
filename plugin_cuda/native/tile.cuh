// The stages of the negacyclic NTT on a part of a row, as a building block for fused kernels.
//
// The forward NTT has one stage for each bit b of an entry's index, from the highest down. That
// stage takes each two entries x and y whose indices differ only in bit b, and replaces them by the
// butterfly (x + w * y, x - w * y). The roots are numbered: root k is psi^bitreverse(k), where psi
// is the primitive 2N-th root of unity modulo the row's prime q. w is root (N + index) >> (b + 1).
//
// Above N = 2^11 the stages are split into two passes. View a row as a matrix whose lines, called
// runs, have 2^11 consecutive entries. The pass over columns does the high bits of the index, and
// the pass over runs does the low 11 bits. A tile is what a group of threads transforms together:
// some adjacent columns, or one run. An entry has a position in its tile, and an index in its row.
//
// Each thread holds eight entries of the tile in registers, and does up to three stages on them,
// which is a round. Between rounds, the threads exchange entries through shared memory. A round's
// layout (unrelated to the class `Layout`) says which entries each thread holds. A pass starts and
// ends in the layout of pairs, where a thread has one pair of adjacent entries from each quarter of
// the tile. That layout suits vector loads, and serves the two highest stages of the tile. In the
// other layouts, the positions of a thread's entries differ only in three adjacent bits.
//
// The table `roots` is `[prime, 2, width]`, with the powers of psi and then those of its inverse.
// Up to N = 2^11 the width is N, and element k is root k. For larger rings the width is N / 4:
// element k is root k for k < N / 8, and root 4k from there on. The missing roots serve only the
// round for bits 0 to 2. There a thread computes the seven roots that it needs from one stored root
// 4k and the roots 1 to 3.
//
// When the arithmetic is in doubles, sums are not reduced at every stage, so entries grow. These
// are the bounds on their magnitudes, in units of q. If an entry is at most B, and B < 4, its
// product by a root is at most 1/2 + B/8.
// - Forward: the first stage of a round reduces each butterfly's x. If the round's inputs are at
//   most 3, the outputs of its three stages are at most 1.38, 2.05 and 2.81.
// - Inverse: the butterfly is (x + y, (x - y) / w), and a round's inputs must be at most 1. The
//   first stage's sums are then at most 2, the second's differences at most 4, and so their
//   products at most 1. Sums are reduced in the second and the last stage of a round.
#pragma once

#include "grid.cuh"
#include "pairs.cuh"

namespace ringloom {

// A run has 2^kRunBits entries. RUN_BITS in tables.py must be the same.
inline constexpr int kRunBits = 11;

// `Columns`, `Runs` and `WholeRow` each describe a pass. A tile has 2^tile entries, and the pass
// does the stages of bits [low, tile) of a position within the tile. `index` turns such a position
// into an index in the row, and `index_bit` says which bit of the index a bit of the position
// becomes. `kComputesRoots` is set if the pass needs roots that the table leaves out.
//
// The pass over columns, whose tile is 2^low adjacent columns.
struct Columns {
  static constexpr bool kComputesRoots = false;
  int tile, low;
  __device__ int index_bit(int bit) const { return bit - low + kRunBits; }
  __device__ std::uint32_t index(std::uint32_t tile_number, std::uint32_t position) const {
    return (position >> low << kRunBits) + (tile_number << low) + (position & ((1u << low) - 1));
  }
};

// The pass over runs.
struct Runs {
  static constexpr bool kComputesRoots = true;
  static constexpr int tile = kRunBits, low = 0;
  __device__ static int index_bit(int bit) { return bit; }
  __device__ static std::uint32_t index(std::uint32_t tile_number, std::uint32_t position) {
    return (tile_number << tile) + position;
  }
};

// The only pass of a ring with N <= 2^11, where the whole row is one run.
struct WholeRow {
  static constexpr bool kComputesRoots = false;
  static constexpr int low = 0;
  int tile;
  __device__ static int index_bit(int bit) { return bit; }
  __device__ static std::uint32_t index(std::uint32_t, std::uint32_t position) { return position; }
};

// Returns the number of stages in the pass over columns.
inline int column_bits(int log_n) { return std::max(log_n - kRunBits, 0); }

// Calls body(A{}, pass). A is the class of the context's arithmetic (see arithmetic.cuh), and
// `pass` is this ring's pass over runs: `Runs` or `WholeRow`.
template <class Body>
void with_runs(const Context& context, int log_n, Body body) {
  with_arithmetic(context, [&](auto a) {
    if (log_n > kRunBits) return body(a, Runs{});
    body(a, WholeRow{log_n});
  });
}

// Returns the shape of a launch in which each block transforms one tile of 2^tile entries. A block
// has one thread for every eight entries, and shared memory for the tile.
inline LaunchShape tile_shape(const Context& context, const Extent& extent, int tile) {
  return {tiles(extent, tile), 1 << (tile - 3),
          static_cast<std::size_t>(context.word_bytes()) << tile};
}

// The table of roots, whose shape the constructor checks. `of` returns the roots of one row's
// prime, for the forward or the inverse NTT.
struct Roots {
  const void* table;
  std::int64_t width;

  Roots(const Context& context, const Layout& layout, const Tensor& roots) {
    const int log_n = layout.extent().log_n;
    width = std::int64_t{1} << (log_n > kRunBits ? log_n - 2 : log_n);
    table = layout.table(roots, {roots.from_end(3), 2, width}, context.word_bytes());
  }

  template <class Word>
  __device__ const Word* of(const Row& row, bool inverse) const {
    return static_cast<const Word*>(table) + (2 * row.roots + inverse) * width;
  }
};

// One thread's part in the transform of a tile. Load each `values[i]` from entry `index(i)` of the
// row, call `forward` or `inverse`, and store the values back to the same entries. All threads of
// the block must make that call together, because it has barriers. A is one of the classes in
// arithmetic.cuh, and Pass is `Columns`, `Runs` or `WholeRow`.
template <class A, class Pass>
class Tile {
  using Word = typename A::Word;
  using Value = typename A::Value;
  // A layout is an int: the lowest of the three adjacent bits in which the positions of a thread's
  // entries differ. kPairs stands for the layout of pairs.
  static constexpr int kPairs = -1;
  // The most rounds in a pass, besides the one in the layout of pairs. That one does two stages,
  // and three more rounds of three complete the 11 stages of a run.
  static constexpr int kMaxRounds = 3;

 public:
  Value values[8];

  // `thread` is this thread's number within the group that transforms the tile, and `shared` is
  // that group's own shared memory, with space for one tile.
  __device__ Tile(const Pass& pass, int log_n, std::uint32_t tile_number, std::uint32_t thread,
                  Value* shared)
      : pass_(pass), log_n_(log_n), tile_number_(tile_number), thread_(thread), shared_(shared) {}

  __device__ std::uint32_t index(int i) const {
    return pass_.index(tile_number_, position(kPairs, i));
  }

  __device__ void forward(const A& f, const Row& row, const Roots& table) {
    const Word* roots = table.of<Word>(row, false);
    stages<true>(f, roots, kPairs, first_stage_of_pairs(), 3);
    int layout = kPairs;
#pragma unroll
    for (int round = 0; round < kMaxRounds; ++round) do_round<true>(f, roots, round, layout);
    if (layout != kPairs) exchange(layout, kPairs);
  }

  __device__ void inverse(const A& f, const Row& row, const Roots& table) {
    const Word* roots = table.of<Word>(row, true);
    int layout = kPairs;
#pragma unroll
    for (int round = kMaxRounds - 1; round >= 0; --round) do_round<false>(f, roots, round, layout);
    if (layout != kPairs) exchange(layout, kPairs);
    stages<false>(f, roots, kPairs, first_stage_of_pairs(), 3);
  }

 private:
  // Returns the argument `first` of `stages` for the layout of pairs. There, bits 2 and 1 of an
  // index into `values` are the two highest bits of the position, and bit 0 selects within a pair.
  // So the result is 1, or 2 if the pass has only one stage, or 3 if it has none.
  __device__ int first_stage_of_pairs() const { return max(1, pass_.low - (pass_.tile - 3)); }

  // Moves the entries from `layout` into the layout of `round`, updates `layout`, and does that
  // round's stages. Round 0 has the highest bits after those that the layout of pairs does. The
  // last round may have fewer than three stages, and any round beyond it does nothing.
  template <bool Forward>
  __device__ void do_round(const A& f, const Word* roots, int round, int& layout) {
    const int top = pass_.tile - 2 - 3 * round;
    if (top <= pass_.low) return;
    const int base = top - 3 > pass_.low ? top - 3 : pass_.low;
    exchange(layout, base);
    layout = base;
    stages<Forward>(f, roots, base, 0, top - base);
  }

  // Returns the position within the tile of this thread's entry i, in `layout`.
  __device__ std::uint32_t position(int layout, int i) const {
    if (layout == kPairs) return (i / 2 << (pass_.tile - 2)) + 2 * thread_ + i % 2;
    return (thread_ >> layout << (layout + 3)) + (i << layout) + (thread_ & ((1u << layout) - 1));
  }

  // Changes the layout, through shared memory.
  //
  // A thread writes only the words of shared memory that it last read, so one barrier is enough.
  // That also holds from one pass to the next, since each pass ends in the layout in which it
  // starts. The XORs avoid bank conflicts in every layout of a tile of 2^11 entries.
  __device__ void exchange(int from, int to) {
    constexpr int kBankBits = sizeof(Value) == 8 ? 4 : 5;
    const auto slot = [&](std::uint32_t at) -> Value& {
      return shared_[at ^ (at >> kBankBits & 7) ^ (at >> 3 & ((1u << kBankBits) - 8))];
    };
#pragma unroll
    for (int i = 0; i < 8; ++i) slot(position(from, i)) = values[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = slot(position(to, i));
  }

  // Does the stages that pair a thread's entries i and i + 2^bit, for each bit in [first, end).
  template <bool Forward>
  __device__ void stages(const A& f, const Word* roots, int layout, int first, int end) {
    const int base = layout == kPairs ? pass_.tile - 3 : layout;
    const std::uint32_t start = pass_.index(tile_number_, position(layout, 0));
    const std::uint32_t node = ((1u << log_n_) + start) >> (pass_.index_bit(base) + 3);
    const bool computes_roots = Pass::kComputesRoots && layout == 0;
    Value computed[8];
    if (computes_roots) compute_roots(f, roots, node, computed);
#pragma unroll
    for (int step = 0; step < 3; ++step) {
      const int bit = Forward ? 2 - step : step;
      if (bit < first || bit >= end) continue;
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        const int block = pair >> bit, i = (block << (bit + 1)) + (pair & ((1 << bit) - 1));
        const Value root = computes_roots
                               ? computed[(4 >> bit) + block]
                               : A::from_bits(__ldg(roots + (node << (2 - bit)) + block));
        const bool reduces = bit == end - 1 || (!Forward && bit == first + 1);
        butterfly<Forward>(f, values[i], values[i + (1 << bit)], root, reduces);
      }
    }
  }

  // Computes the seven roots of the round for bits 0 to 2. `node` is the number of the root of that
  // round's highest stage, and computed[2^s + j] becomes root number 2^s * node + j. The table
  // gives root 4 * node. The others follow from two rules: the square of root 2k is root k, and the
  // product of roots a and b is root a + b if a and b have no set bit in common.
  __device__ static void compute_roots(const A& f, const Word* roots, std::uint32_t node,
                                       Value (&computed)[8]) {
    const auto times = [&](Value x, Value y) { return f.centre(f.scale(x, y)); };
    computed[4] = A::from_bits(__ldg(roots + node));
#pragma unroll
    for (int j = 1; j < 4; ++j)
      computed[4 + j] = times(computed[4], A::from_bits(__ldg(roots + j)));
    computed[2] = times(computed[4], computed[4]);
    computed[3] = times(computed[2], A::from_bits(__ldg(roots + 1)));
    computed[1] = times(computed[2], computed[2]);
  }

  template <bool Forward>
  __device__ static void butterfly(const A& f, Value& x, Value& y, Value root, bool reduces) {
    if constexpr (Forward) {
      const Value kept = reduces ? f.reduce(x) : x, product = f.scale(y, root);
      x = f.add(kept, product);
      y = f.subtract(kept, product);
    } else {
      const Value sum = f.add(x, y);
      y = f.scale(f.subtract(x, y), root);
      x = reduces ? f.reduce(sum) : sum;
    }
  }

  const Pass pass_;
  const int log_n_;
  const std::uint32_t tile_number_, thread_;
  Value* const shared_;
};

}  // namespace ringloom
