// hoisting.hpp defines baby steps, and full-length and compact diagonals. A chunk is 2^k adjacent
// entries of a row, starting at a multiple of 2^k. The loops here take one chunk at a time.
#include "hoisting.hpp"

#include <unistd.h>

#include "require.hpp"

namespace ringloom {
namespace {

using std::size_t;

// With compact diagonals, a chunk is summed in parts of this many entries, called tiles. One tile
// of all the baby steps stays in L1 while every sum reads it.
constexpr size_t kTile = 64;
// The number of full-length diagonals that are read side by side. With more, the rows of a large
// tensor compete for the same cache sets, and for the hardware prefetcher.
constexpr size_t kStreams = 4;
// Chunks shorter than this are slow to read from memory.
constexpr size_t kMinChunk = 512;

// Returns how many bytes of keys may be prefetched at a time. They must fit in L2 with space to
// spare, so this is 4/5 of L2. An L2 that is larger than 1 MiB, or of unknown size, counts as
// 1 MiB.
size_t bytes_of_keys_ahead() {
  constexpr size_t kUsualCache = 1 << 20;
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const long cache = sysconf(_SC_LEVEL2_CACHE_SIZE);  // It is not positive if unknown.
  if (cache > 0) return std::min<size_t>(cache, kUsualCache) / 5 * 4;
#endif
  return kUsualCache / 5 * 4;
}

// One result of `Hoisting::sums`. Its term t is `diagonals[t]` times the baby step `baby_steps[t]`.
// A baby step is given by the index of its key, or by the number of keys for the unrotated P * x.
struct Result {
  Rows components[2];
  std::vector<size_t> baby_steps;
  std::vector<Rows> diagonals;
};

// The scratch memory and the loops of one call of `Hoisting::sums`.
//
// An automorphism maps each chunk of a row to one chunk. So one chunk of every baby step can be
// computed, multiplied by the diagonals and summed while it is in cache, and no baby step is ever
// stored whole. `shift` is log2(N / the length of a diagonal), which is 0 at full length.
class BabySteps {
 public:
  BabySteps(const ModUp& mod_up, const Rows (&x)[2], const std::vector<Key>& keys,
            const std::vector<Result>& results, int shift)
      : mod_up_(mod_up),
        basis_(mod_up.basis()),
        x_(x),
        switched_{x[1]},
        keys_(keys),
        results_(results),
        shift_(shift),
        raised_(mod_up, switched_),
        addends_(keys.empty() ? 0 : mod_up.q_rows(), basis_.degree()) {}

  void run(size_t item) {
    item_ = item;
    if (!keys_.empty()) prepare_operands();
    const size_t size = chunk_size();
    const std::vector<size_t> order = chunk_order(size);
    const auto ordered = [&](const Chunk& c) { return Chunk{c.row, order[c.begin / size], size}; };
    sweep(
        basis_.size(), basis_.degree(), size, 2 * keys_.size() + 2,
        [&](const Chunk& chunk, Lookahead& next) { add_prefetches(ordered(chunk), next); },
        [&](const Chunk& chunk, ChunkScratch& scratch) {
          compute_baby_steps(ordered(chunk), scratch);
          weighted_sums(ordered(chunk), scratch);
        });
  }

 private:
  // Returns the size of a chunk. The usual size is halved, but not below kMinChunk, until one chunk
  // of every digit and component of every key fits in `bytes_of_keys_ahead()`.
  size_t chunk_size() const {
    const size_t bytes = 2 * keys_.size() * mod_up_.digits() * basis_.word_bytes();
    size_t size = basis_[0].chunk();
    while (size > kMinChunk && size * bytes > bytes_of_keys_ahead()) size /= 2;
    return size;
  }

  // Returns the starts of a row's chunks, ordered along the cycles of the first key's automorphism.
  //
  // This order keeps the raised digits in cache if the rotation steps are spaced by the first key's
  // step, as in s, 2s, 3s. Along a cycle, a key then needs the chunk of the digits that the key
  // beside it has just read. Only the first or the last key needs a chunk that is new.
  std::vector<size_t> chunk_order(size_t size) const {
    std::vector<size_t> order;
    std::vector<bool> seen(basis_.degree() / size);
    for (size_t first = 0; first < basis_.degree(); first += size) {
      for (Chunk chunk{0, first, size}; !seen[chunk.begin / size];) {
        seen[chunk.begin / size] = true;
        order.push_back(chunk.begin);
        if (!keys_.empty()) chunk = keys_[0].automorphism->source(chunk);
      }
    }
    return order;
  }

  // Returns a chunk of component c of x. On a row of P it returns null: x has no such row, and
  // P * x is zero there.
  const void* x(int c, const Chunk& chunk) const {
    return chunk.row < mod_up_.special() ? nullptr : x_[c](item_, mod_up_.in_q(chunk));
  }

  // Returns a chunk of P * x0, which each baby step adds, or null on a row of P.
  Value* addend(const Chunk& chunk) const {
    if (chunk.row < mod_up_.special()) return nullptr;
    return entry(addends_[chunk.row - mod_up_.special()], chunk.begin);
  }

  // Computes the raised digits of x1, and P * x0. The kernel `baby_step` needs both centred, which
  // means reduced to about [-q/2, q/2]. That is done here, once for all the keys.
  void prepare_operands() {
    raised_.start(item_);
    sweep(
        basis_.size(), basis_.degree(), basis_[0].chunk(), 1,
        [&](const Chunk& chunk, Lookahead& next) {
          raised_.prefetch_unfinished(chunk, next);
          next.add(x(0, chunk), chunk.size * basis_.word_bytes());
          next.add(addend(chunk), chunk.size * sizeof(Value));
        },
        [&](const Chunk& chunk, ChunkScratch& scratch) {
          const Modulus& q = basis_[chunk.row];
          raised_.finish(chunk, scratch);
          for (size_t j = 0; j < mod_up_.digits(); ++j) {
            q(&RowKernels::centre, entry(raised_.row(j, chunk.row), chunk.begin), chunk.size);
          }
          if (Value* const to = addend(chunk)) {
            q.load_factor(x(0, chunk), to, chunk.size, mod_up_.addend_factor(chunk.row));
          }
        });
  }

  void add_prefetches(const Chunk& chunk, Lookahead& next) const {
    const Modulus& q = basis_[chunk.row];
    for (const Key& key : keys_) key.add_prefetches(q, key.automorphism->source(chunk), next);
    // Prefetch the digits and P * x0 only for the first and the last key. The other keys usually
    // find theirs in cache, as `chunk_order` explains.
    for (size_t k = 0; k < keys_.size(); k += std::max<size_t>(keys_.size() - 1, 1)) {
      const Chunk source = keys_[k].automorphism->source(chunk);
      raised_.prefetch_finished(source, next);
      next.add(addend(source), chunk.size * sizeof(Value));
    }
    for (int c : {0, 1}) next.add(x(c, chunk), chunk.size * q.word_bytes());
    for (const Result& result : results_) {
      for (const Rows& diagonal : result.diagonals) {
        next.add(diagonal(0, chunk, shift_), (chunk.size >> shift_) * q.word_bytes());
      }
      for (const Rows& out : result.components)
        prefetch_words(q, out(item_, chunk.row), chunk, next);
    }
  }

  // Puts component c of baby step k in scratch row 2 * k + c. The components of P * x come last.
  void compute_baby_steps(const Chunk& chunk, ChunkScratch& scratch) const {
    const Modulus& q = basis_[chunk.row];
    const size_t itself = 2 * keys_.size(), gap = Scratch::stride_for(chunk.size);
    for (size_t k = 0; k < keys_.size(); ++k) {
      const Chunk source = keys_[k].automorphism->source(chunk);
      KeyRows rows = raised_.operands(keys_[k], source, scratch);
      rows.plain[0] = addend(source);
      rows.permutation = keys_[k].automorphism->permutation(source);
      q(&RowKernels::baby_step, rows, chunk.size, scratch.rows[2 * k], gap, scratch.prefetch);
    }
    for (int c : {0, 1}) {
      Value* const step = scratch.rows[itself + c];
      if (x(c, chunk)) {
        q.load_factor(x(c, chunk), step, chunk.size, mod_up_.addend_factor(chunk.row));
      } else {
        std::fill_n(step, chunk.size, 0);
      }
    }
  }

  // Multiplies a chunk of the baby steps by the diagonals, and writes every result's sum.
  //
  // With compact diagonals, the baby steps are most of what is read. So all the results use one
  // tile of the baby steps before the next tile. Full-length diagonals come from main memory, so
  // kStreams diagonals at a time are read through the whole chunk.
  void weighted_sums(const Chunk& chunk, ChunkScratch& scratch) const {
    std::vector<const void*>& diagonals = scratch.word_rows[0];
    scratch.value_rows.clear(), diagonals.clear(), scratch.outputs.clear();
    for (const Result& result : results_) {
      for (size_t step : result.baby_steps) scratch.value_rows.push_back(scratch.rows[2 * step]);
      for (const Rows& diagonal : result.diagonals) diagonals.push_back(diagonal(0, chunk, shift_));
      for (const Rows& out : result.components) scratch.outputs.push_back(out(item_, chunk));
    }
    scratch.constants.resize(diagonals.size());
    const size_t tile = shift_ ? std::min(chunk.size, kTile) : chunk.size;
    const size_t at_once = shift_ ? diagonals.size() : kStreams;
    for (size_t at = 0; at < chunk.size; at += tile) {
      for (size_t r = 0, first = 0; r < results_.size(); ++r) {
        const size_t end = first + results_[r].baby_steps.size();
        for (size_t t = first; t < end; t += at_once) {
          const WeightedTerms terms{.x = &scratch.value_rows[t],
                                    .gap = Scratch::stride_for(chunk.size),
                                    .y = &diagonals[t],
                                    .count = std::min(at_once, end - t),
                                    .shift = shift_,
                                    .spare = scratch.constants.data(),
                                    .adds = t > first};
          basis_[chunk.row](&RowKernels::weighted_sum, terms, Span{at, at + tile},
                            &scratch.outputs[2 * r], scratch.prefetch);
        }
        first = end;
      }
    }
  }

  const ModUp& mod_up_;
  const Basis& basis_;
  const Rows (&x_)[2];
  const DeferredPolynomial switched_;
  const std::vector<Key>& keys_;
  const std::vector<Result>& results_;
  const int shift_;
  RaisedDigits raised_;
  const BlockedRows addends_;
  size_t item_ = 0;
};

}  // namespace

Hoisting::Hoisting(const Basis& basis, size_t special, const std::vector<size_t>& digits,
                   const Primes& skipped)
    : mod_up_(basis, special, digits, skipped, std::vector<std::uint64_t>(basis.size(), 1)) {}

void Hoisting::sums(const Tensor& x, const Tensor& diagonals, const std::vector<Tensor>& keys,
                    const Automorphisms& automorphisms,
                    const std::vector<std::pair<size_t, int>>& terms,
                    const std::vector<Tensor>& out) const {
  require(!out.empty() && keys.size() == automorphisms.size(),
          "expected at least one result, and as many automorphisms as keys");
  const Basis& basis = mod_up_.basis();
  std::vector<Result> results;
  for (const Tensor& sum : out) {
    require(sum.rank == out[0].rank && sum.shape == out[0].shape,
            "all results must have the same shape");
    results.push_back({{{sum[0], basis}, {sum[1], basis}}, {}, {}});
  }
  const Rows& first_result = results[0].components[0];
  const int shift = repeat_bits(diagonals, basis);
  for (size_t d = 0; d < terms.size(); ++d) {
    const auto [sum, key] = terms[d];
    require(sum < out.size() && key < static_cast<int>(keys.size()),
            "a term's indices must be below the number of results and the number of keys");
    results[sum].baby_steps.push_back(key < 0 ? keys.size() : key);
    results[sum].diagonals.emplace_back(diagonals[d], first_result, basis.size(),
                                        basis.word_bytes(), shift);
  }
  std::vector<Key> checked;
  for (size_t k = 0; k < keys.size(); ++k) {
    require(automorphisms[k] != nullptr, "expected an automorphism for each key, found None");
    checked.push_back(mod_up_.key(keys[k], automorphisms[k].get(), first_result));
  }
  for (const Result& result : results)
    require(!result.baby_steps.empty(), "each result needs a term, but one has none in `terms`");

  const Rows components[] = {{x[0], first_result, mod_up_.q_rows()},
                             {x[1], first_result, mod_up_.q_rows()}};
  BabySteps steps(mod_up_, components, checked, results, shift);
  for (size_t item = 0; item < first_result.items(); ++item) steps.run(item);
}

void Hoisting::rotate(const std::shared_ptr<Automorphism>& automorphism, const Tensor& x0,
                      const Tensor& x1, const Tensor& switching_key, const Tensor& out) const {
  require(automorphism != nullptr, "expected the key's automorphism, found None");
  const Basis& basis = mod_up_.basis();
  const Rows result[] = {{out[0], basis}, {out[1], basis}}, first(x0, result[0], basis.size());
  const DeferredPolynomial second{Rows(x1, result[0], mod_up_.q_rows())};
  const Key key = mod_up_.key(switching_key, automorphism.get(), result[0]);
  RaisedDigits raised(mod_up_, second);
  for (size_t item = 0; item < result[0].items(); ++item) {
    const auto add_prefetches = [&](const Chunk& chunk, Lookahead& next) {
      const Modulus& q = basis[chunk.row];
      raised.prefetch_unfinished(chunk, next);
      key.add_prefetches(q, chunk, next);
      prefetch_words(q, first(item, chunk.row), chunk, next);
      for (const Rows& to : result)
        prefetch_words(q, to(item, chunk.row), automorphism->destination(chunk), next);
    };
    const auto finish = [&](const Chunk& chunk, ChunkScratch& scratch) {
      const Chunk to = automorphism->destination(chunk);
      void* const sums[] = {result[0](item, to), result[1](item, to)};
      KeyRows rows{};
      rows.addends[0] = first(item, chunk), rows.factor = 1;
      raised.finish(chunk, scratch);
      raised.multiply(key, chunk, rows, Form::kWords, sums, scratch);
    };
    raised.start(item);
    sweep(basis.size(), basis.degree(), basis[0].chunk(), 1, add_prefetches, finish);
  }
}

}  // namespace ringloom
