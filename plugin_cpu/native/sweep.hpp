// Loops over rows in chunks that stay in cache, each of which fetches the operands of the next.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "modulus.hpp"
#include "parallel.hpp"

namespace ringloom {

// Rows of work between the top of an NTT and its other stages. Each block is padded.
class Blocks {
 public:
  Blocks(std::size_t rows, std::size_t degree, Contents contents = Contents::kPublic)
      : size_(degree / kBlocks), scratch_(rows * kBlocks, size_, contents) {}

  Columns operator[](std::size_t row) const {
    return {scratch_[row * kBlocks], Scratch::stride_for(size_), size_};
  }

 private:
  std::size_t size_;
  Scratch scratch_;
};

inline Work* entry(const Columns& row, std::size_t position) {
  return row.first + (position >> std::countr_zero(row.width)) * row.pitch +
         (position & (row.width - 1));
}

// The list behind a Prefetch. It spreads a step's regions over the work that such steps have done.
class Lookahead {
 public:
  void add(const void* begin, std::size_t bytes) {
    const auto* start = static_cast<const char*>(begin);
    if (!start || bytes < Prefetch::kUnit) return;
    regions_.push_back({start, start + bytes});
    bytes_ += bytes;
  }
  void add_once(const void* begin, std::size_t bytes) {
    const auto same = [=](const Prefetch::Region& region) { return region.begin == begin; };
    if (std::ranges::none_of(regions_, same)) add(begin, bytes);
  }

  // Calls want(*this), which adds the regions to fetch during the step that follows.
  template <class Want>
  Prefetch* begin_step(Want want) {
    const std::ptrdiff_t latest = prefetch_.elapsed();
    const std::ptrdiff_t usual = earlier_ ? std::min(latest, earlier_) : latest;
    earlier_ = latest;
    regions_.clear(), bytes_ = 0;
    if (usual) want(*this);
    prefetch_ = {.next = regions_.data(),
                 .last = regions_.data() + regions_.size(),
                 .interval = usual / static_cast<std::ptrdiff_t>(bytes_ / Prefetch::kUnit + 1)};
    return &prefetch_;
  }

 private:
  std::vector<Prefetch::Region> regions_;
  Prefetch prefetch_;
  std::size_t bytes_ = 0;
  std::ptrdiff_t earlier_ = 0;
};

// What a thread has for one chunk: rows of that size, and lists for the kernels' pointers.
struct Bench {
  Scratch rows;
  Prefetch* prefetch = nullptr;
  std::vector<const Work*> work{};
  std::vector<const void*> words[2]{};
  std::vector<void*> outputs{};
  std::vector<Work> constants{};
};

inline constexpr std::size_t kLeastFetched = 64;  // a ring with smaller chunks stays in cache

// Calls body(chunk, bench) on each chunk of `rows` rows, and want(chunk, lookahead) a step earlier.
// A thread takes whole blocks, and their chunks in order.
template <class Want, class Body>
void sweep(std::size_t rows, std::size_t degree, std::size_t size, std::size_t bench_rows,
           Want want, Body body) {
  const std::size_t block = degree / kBlocks;
  const auto chunk = [=](std::size_t at) { return Chunk{at / degree, at % degree, size}; };
  parallel_for(rows * kBlocks, 4 * block, [&](Tasks& blocks) {
    Bench bench{Scratch(bench_rows, size, Contents::kPublic)};
    Lookahead lookahead;
    for (std::size_t task; blocks.take(task);) {
      for (std::size_t at = task * block; at < (task + 1) * block; at += size) {
        bench.prefetch = lookahead.begin_step([&](Lookahead& next) {
          if (size >= kLeastFetched && at + size < rows * degree) want(chunk(at + size), next);
        });
        body(chunk(at), bench);
      }
    }
  });
}

inline void want_words(const Modulus& q, const void* row, const Chunk& chunk, Lookahead& next) {
  next.add(q.advance(row, chunk.begin), chunk.size * q.word_bytes());
}

inline void want_work(const Columns& row, const Chunk& chunk, Lookahead& next) {
  next.add(entry(row, chunk.begin), chunk.size * sizeof(Work));
}

// A forward transform starts on a whole block, so each chunk fetches its part of the next one.
inline void want_next_block(const Columns& row, const Chunk& chunk, Lookahead& next) {
  next.add(entry(row, chunk.begin) + row.pitch, chunk.size * sizeof(Work));
}

// The roots of a chunk's last stages. The others are few.
inline void want_roots(const Work* roots, std::size_t degree, const Chunk& chunk, Lookahead& next) {
  for (int stage = 1; stage <= 5; ++stage) {
    next.add(roots + ((degree + chunk.begin) >> stage), (chunk.size >> stage) * sizeof(Work));
  }
}

// With fractions, only the two stages within an AVX2 vector read the roots themselves.
inline void want_forward_roots(const Modulus& q, const Chunk& chunk, Lookahead& next) {
  if (!q.fractions()) return want_roots(q.roots(), q.degree(), chunk, next);
  for (int stage = 1; stage <= 5; ++stage) {
    const std::size_t first = (q.degree() + chunk.begin) >> stage, words = stage <= 2 ? 1 : 2;
    next.add((stage <= 2 ? q.roots() : q.fractions()) + words * first,
             words * (chunk.size >> stage) * sizeof(Work));
  }
}

// Loads a chunk of `words` into `row`, and does its part of the inverse NTT but for the top.
inline void load_inverse(const Modulus& q, const void* words, const Columns& row,
                         const Chunk& chunk, Bench& bench) {
  q.load(q.advance(words, chunk.begin), entry(row, chunk.begin), chunk.size);
  q.inverse_chunk(entry(row, chunk.begin), chunk.begin, bench.prefetch);
}

inline void want_inverse(const Modulus& q, const void* words, const Columns& row,
                         const Chunk& chunk, Lookahead& next) {
  want_words(q, words, chunk, next);
  want_work(row, chunk, next);
  want_roots(q.inverse_roots(), q.degree(), chunk, next);
}

}  // namespace ringloom
