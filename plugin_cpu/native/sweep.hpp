// `sweep`, the parallel loop over rows from which the fused operations are built.
//
// row_kernels.hpp defines words, values, the blocks of a row and the top of an NTT. A chunk is a
// part of one block that fits the cache. A sweep visits each row chunk by chunk, so that several
// kernels can work on a chunk before the cache evicts it. The work on one chunk is called a step.
//
// During each step, the next step's operands are prefetched. The `prefetch_` functions below fetch
// nothing themselves: each adds to a `Lookahead` the memory that one common kind of work touches.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "modulus.hpp"
#include "parallel.hpp"

namespace ringloom {

// Scratch rows of values, with padding after each block (see `Scratch`). They hold a polynomial in
// the middle of an NTT: between the top, which works across blocks, and the stages within blocks.
class BlockedRows {
 public:
  BlockedRows(std::size_t rows, std::size_t degree, Contents contents = Contents::kPublic)
      : size_(degree / kBlocks), scratch_(rows * kBlocks, size_, contents) {}

  Columns operator[](std::size_t row) const {
    return {scratch_[row * kBlocks], Scratch::stride_for(size_), size_};
  }

 private:
  std::size_t size_;
  Scratch scratch_;
};

// Returns the address of entry `position` of a row. `row.width` must be the size of a block.
inline Value* entry(const Columns& row, std::size_t position) {
  return row.first + (position >> std::countr_zero(row.width)) * row.pitch +
         (position & (row.width - 1));
}

// Collects the memory regions that the next step of a loop needs, and paces their prefetches to
// last for the current step. It expects that step to take as long as the shorter of the two steps
// before it, on the clock of `Prefetch`.
class Lookahead {
 public:
  // Queues a region. It is ignored if `begin` is null, or if it is shorter than `Prefetch::kUnit`.
  void add(const void* begin, std::size_t bytes) {
    const auto* start = static_cast<const char*>(begin);
    if (!start || bytes < Prefetch::kUnit) return;
    regions_.push_back({start, start + bytes});
    bytes_ += bytes;
  }
  // Queues a region, unless one with the same start is queued already.
  void add_once(const void* begin, std::size_t bytes) {
    const auto same = [=](const Prefetch::Region& region) { return region.begin == begin; };
    if (std::ranges::none_of(regions_, same)) add(begin, bytes);
  }

  // Starts a step, and returns the `Prefetch` to pass to its kernels. `add_prefetches(*this)` must
  // queue the regions to fetch during the step. That callback is skipped until an earlier step has
  // been timed.
  template <class AddPrefetches>
  Prefetch* begin_step(AddPrefetches add_prefetches) {
    const std::ptrdiff_t latest = prefetch_.elapsed();
    const std::ptrdiff_t usual = earlier_ ? std::min(latest, earlier_) : latest;
    earlier_ = latest;
    regions_.clear(), bytes_ = 0;
    if (usual) add_prefetches(*this);
    prefetch_ = {.next = regions_.data(),
                 .last = regions_.data() + regions_.size(),
                 .interval = usual / static_cast<std::ptrdiff_t>(bytes_ / Prefetch::kUnit + 1)};
    return &prefetch_;
  }

 private:
  std::vector<Prefetch::Region> regions_;
  Prefetch prefetch_;
  std::size_t bytes_ = 0;
  std::ptrdiff_t earlier_ = 0;  // The ticks of the step before the one that `prefetch_` is timing.
};

// One thread's scratch in a sweep. Each of the `rows` has the size of a chunk, and `prefetch` is
// the argument to pass to the current step's kernels. The vectors hold the lists that kernels take
// as arguments. They outlive a step, so that later steps need not allocate them again.
struct ChunkScratch {
  Scratch rows;
  Prefetch* prefetch = nullptr;
  std::vector<const Value*> value_rows{};
  std::vector<const void*> word_rows[2]{};
  std::vector<void*> outputs{};
  std::vector<Value> constants{};
};

// Chunks of fewer entries than this are not prefetched, because so small a ring stays in cache.
inline constexpr std::size_t kMinPrefetchedChunk = 64;

// Calls `body(chunk, scratch)` on each chunk of `rows` rows, in parallel. A row has `degree`
// entries, and a chunk has `size`, which must divide the size of a block. `scratch` is the thread's
// `ChunkScratch`, with `scratch_rows` rows. A thread takes whole blocks, and visits the chunks of a
// block in ascending order.
//
// `add_prefetches(chunk, lookahead)` must queue the memory that `body` will touch for `chunk`. It
// is called at the start of the step for the preceding chunk, and is skipped for some chunks.
template <class AddPrefetches, class Body>
void sweep(std::size_t rows, std::size_t degree, std::size_t size, std::size_t scratch_rows,
           AddPrefetches add_prefetches, Body body) {
  const std::size_t block = degree / kBlocks;
  const auto chunk = [=](std::size_t at) { return Chunk{at / degree, at % degree, size}; };
  // A step runs several kernels, so a block counts as four times its size in work.
  parallel_for(rows * kBlocks, 4 * block, [&](Tasks& blocks) {
    ChunkScratch scratch{Scratch(scratch_rows, size, Contents::kPublic)};
    Lookahead lookahead;
    for (std::size_t task; blocks.take(task);) {
      for (std::size_t at = task * block; at < (task + 1) * block; at += size) {
        scratch.prefetch = lookahead.begin_step([&](Lookahead& next) {
          if (size >= kMinPrefetchedChunk && at + size < rows * degree)
            add_prefetches(chunk(at + size), next);
        });
        body(chunk(at), scratch);
      }
    }
  });
}

// Queues a chunk of a row of words. `row` may be null.
inline void prefetch_words(const Modulus& q, const void* row, const Chunk& chunk, Lookahead& next) {
  next.add(q.advance(row, chunk.begin), chunk.size * q.word_bytes());
}

// Queues a chunk of a row of values.
inline void prefetch_values(const Columns& row, const Chunk& chunk, Lookahead& next) {
  next.add(entry(row, chunk.begin), chunk.size * sizeof(Value));
}

// Queues the values that lie one block after `chunk`. A forward NTT touches a whole block in the
// step for its first chunk, so each block must be fetched while the block before it is computed.
inline void prefetch_next_block(const Columns& row, const Chunk& chunk, Lookahead& next) {
  next.add(entry(row, chunk.begin) + row.pitch, chunk.size * sizeof(Value));
}

// Queues the part of the table `roots` that a chunk needs in the last five stages of a forward NTT,
// or the first five of an inverse one. All its other stages together read few roots.
inline void prefetch_roots(const Value* roots, std::size_t degree, const Chunk& chunk,
                           Lookahead& next) {
  for (int stage = 1; stage <= 5; ++stage) {
    next.add(roots + ((degree + chunk.begin) >> stage), (chunk.size >> stage) * sizeof(Value));
  }
}

// Queues the roots that a chunk needs in the last five stages of a forward NTT. If the prime has
// the table `Prime::fractions`, only the last two stages, which work within an AVX2 vector, read
// `Prime::roots`. The other stages read the fractions, which take two doubles for each root.
inline void prefetch_forward_roots(const Modulus& q, const Chunk& chunk, Lookahead& next) {
  if (!q.fractions()) return prefetch_roots(q.roots(), q.degree(), chunk, next);
  for (int stage = 1; stage <= 5; ++stage) {
    const std::size_t first = (q.degree() + chunk.begin) >> stage, words = stage <= 2 ? 1 : 2;
    next.add((stage <= 2 ? q.roots() : q.fractions()) + words * first,
             words * (chunk.size >> stage) * sizeof(Value));
  }
}

// Turns a chunk of the row `words` into values in `row`, and calls `Modulus::inverse_chunk` on
// them. After that has been done for every chunk, the row's inverse NTT lacks only its top.
inline void load_inverse(const Modulus& q, const void* words, const Columns& row,
                         const Chunk& chunk, ChunkScratch& scratch) {
  q.load(q.advance(words, chunk.begin), entry(row, chunk.begin), chunk.size);
  q.inverse_chunk(entry(row, chunk.begin), chunk.begin, scratch.prefetch);
}

// Queues what `load_inverse` touches. `words` may be null.
inline void prefetch_inverse(const Modulus& q, const void* words, const Columns& row,
                             const Chunk& chunk, Lookahead& next) {
  prefetch_words(q, words, chunk, next);
  prefetch_values(row, chunk, next);
  prefetch_roots(q.inverse_roots(), q.degree(), chunk, next);
}

}  // namespace ringloom
