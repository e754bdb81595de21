// `sweep`, the parallel loop over rows from which the fused operations are built.
//
// A sweep visits each row in chunks that fit the cache, so that several kernels can work on a chunk
// before the cache evicts it. While one chunk is computed, the next one's operands are prefetched.
// The `prefetch_` functions below list the memory that the common steps need.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "modulus.hpp"
#include "parallel.hpp"

namespace ringloom {

// Scratch rows that are stored as kBlocks padded blocks each. They hold a polynomial between the
// top three stages of an NTT, which work across blocks, and the stages within blocks.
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

// Collects the memory regions that the next step of a loop needs, and spreads their prefetches
// over about as long as the shorter of the last two steps took. A step is the work on one chunk.
class Lookahead {
 public:
  // Queues a region. One that is null, or shorter than a single prefetch, is ignored.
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
  std::ptrdiff_t earlier_ = 0;  // The ticks that the step before the latest one took.
};

// One thread's scratch in a sweep. Each of the `rows` has the size of a chunk. The vectors hold the
// lists that kernels take as arguments, and are kept here so that a chunk allocates nothing.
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

// Calls `body(chunk, scratch)` on each chunk of `rows` rows, in parallel. A chunk has `size`
// entries. A thread takes whole blocks, and visits the chunks of a block in ascending order.
//
// `add_prefetches(chunk, lookahead)` is called one step earlier, to queue the memory that `body`
// will touch for that chunk. The scratch has `scratch_rows` rows.
template <class AddPrefetches, class Body>
void sweep(std::size_t rows, std::size_t degree, std::size_t size, std::size_t scratch_rows,
           AddPrefetches add_prefetches, Body body) {
  const std::size_t block = degree / kBlocks;
  const auto chunk = [=](std::size_t at) { return Chunk{at / degree, at % degree, size}; };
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

inline void prefetch_words(const Modulus& q, const void* row, const Chunk& chunk, Lookahead& next) {
  next.add(q.advance(row, chunk.begin), chunk.size * q.word_bytes());
}

inline void prefetch_values(const Columns& row, const Chunk& chunk, Lookahead& next) {
  next.add(entry(row, chunk.begin), chunk.size * sizeof(Value));
}

// Queues the same chunk of the following block. A forward NTT touches a whole block at its first
// chunk, so each block must arrive while the one before it is computed.
inline void prefetch_next_block(const Columns& row, const Chunk& chunk, Lookahead& next) {
  next.add(entry(row, chunk.begin) + row.pitch, chunk.size * sizeof(Value));
}

// Queues the roots of a chunk's five last NTT stages. The other stages have few roots.
inline void prefetch_roots(const Value* roots, std::size_t degree, const Chunk& chunk,
                           Lookahead& next) {
  for (int stage = 1; stage <= 5; ++stage) {
    next.add(roots + ((degree + chunk.begin) >> stage), (chunk.size >> stage) * sizeof(Value));
  }
}

// Does the same for a forward NTT. If the prime has `Prime::fractions`, only the last two stages,
// which work within an AVX2 vector, read the ordinary roots. The others read the fractions.
inline void prefetch_forward_roots(const Modulus& q, const Chunk& chunk, Lookahead& next) {
  if (!q.fractions()) return prefetch_roots(q.roots(), q.degree(), chunk, next);
  for (int stage = 1; stage <= 5; ++stage) {
    const std::size_t first = (q.degree() + chunk.begin) >> stage, words = stage <= 2 ? 1 : 2;
    next.add((stage <= 2 ? q.roots() : q.fractions()) + words * first,
             words * (chunk.size >> stage) * sizeof(Value));
  }
}

// Loads a chunk of `words` into `row`, and does its share of the inverse NTT within blocks.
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
