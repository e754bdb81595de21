#include "hoisting.hpp"

#include <unistd.h>

#include "require.hpp"

namespace ringloom {
namespace {

using std::size_t;

// Positions whose baby steps stay in L1 while every sum reads them.
constexpr size_t kTile = 64;
// Rows that are read side by side. With more, those of a large tensor compete for the same sets of
// the cache, and for the hardware prefetcher.
constexpr size_t kStreams = 4;
// Shorter chunks than this are slow to read from memory.
constexpr size_t kLeastChunk = 512;

// One chunk of all the keys is fetched ahead, and so must fit in most of L2.
size_t bytes_of_keys_ahead() {
  constexpr size_t kUsualCache = 1 << 20;
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const long cache = sysconf(_SC_LEVEL2_CACHE_SIZE);  // not positive if it is unknown
  if (cache > 0) return std::min<size_t>(cache, kUsualCache) / 5 * 4;
#endif
  return kUsualCache / 5 * 4;
}

struct Result {
  Rows components[2];
  std::vector<size_t> babies;  // of each term: the index of its key, or their number for x itself
  std::vector<Rows> diagonals;
};

// An automorphism maps each aligned chunk of a row to another, so all the baby steps of a chunk are
// made, weighted and summed while they are in cache.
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
    const std::vector<size_t> order = cycles(size);
    const auto ordered = [&](const Chunk& c) { return Chunk{c.row, order[c.begin / size], size}; };
    sweep(
        basis_.size(), basis_.degree(), size, 2 * keys_.size() + 2,
        [&](const Chunk& chunk, Lookahead& next) { want(ordered(chunk), next); },
        [&](const Chunk& chunk, Bench& bench) {
          make_babies(ordered(chunk), bench);
          weigh(ordered(chunk), bench);
        });
  }

 private:
  size_t chunk_size() const {
    const size_t bytes = 2 * keys_.size() * mod_up_.digits() * basis_.word_bytes();
    size_t size = basis_[0].chunk();
    while (size > kLeastChunk && size * bytes > bytes_of_keys_ahead()) size /= 2;
    return size;
  }

  // The chunks of a row along the cycles of the first key. If the steps are evenly spaced, each
  // chunk then needs the digits that the one before it did, but for those of the first or last key.
  std::vector<size_t> cycles(size_t size) const {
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

  // Component c of x on a row of the basis, or null where P x is zero.
  const void* x(int c, const Chunk& chunk) const {
    return chunk.row < mod_up_.special() ? nullptr : x_[c](item_, mod_up_.in_q(chunk));
  }

  // A chunk of P times component 0 of x, which each baby step adds, or null where that is zero.
  Work* addend(const Chunk& chunk) const {
    if (chunk.row < mod_up_.special()) return nullptr;
    return entry(addends_[chunk.row - mod_up_.special()], chunk.begin);
  }

  // Makes the raised digits and the addends, centred, so that no baby step has to reduce them.
  void prepare_operands() {
    raised_.start(item_);
    sweep(
        basis_.size(), basis_.degree(), basis_[0].chunk(), 1,
        [&](const Chunk& chunk, Lookahead& next) {
          raised_.want_unfinished(chunk, next);
          next.add(x(0, chunk), chunk.size * basis_.word_bytes());
          next.add(addend(chunk), chunk.size * sizeof(Work));
        },
        [&](const Chunk& chunk, Bench& bench) {
          const Modulus& q = basis_[chunk.row];
          raised_.finish(chunk, bench);
          for (size_t j = 0; j < mod_up_.digits(); ++j) {
            q(&RowKernels::centre, entry(raised_.row(j, chunk.row), chunk.begin), chunk.size);
          }
          if (Work* const to = addend(chunk)) {
            q.load_factor(x(0, chunk), to, chunk.size, mod_up_.lift(chunk.row));
          }
        });
  }

  void want(const Chunk& chunk, Lookahead& next) const {
    const Modulus& q = basis_[chunk.row];
    for (const Key& key : keys_) key.want(q, key.automorphism->source(chunk), next);
    for (size_t k = 0; k < keys_.size(); k += std::max<size_t>(keys_.size() - 1, 1)) {
      const Chunk source = keys_[k].automorphism->source(chunk);
      raised_.want_finished(source, next);
      next.add(addend(source), chunk.size * sizeof(Work));
    }
    for (int c : {0, 1}) next.add(x(c, chunk), chunk.size * q.word_bytes());
    for (const Result& result : results_) {
      for (const Rows& diagonal : result.diagonals) {
        next.add(diagonal(0, chunk, shift_), (chunk.size >> shift_) * q.word_bytes());
      }
      for (const Rows& out : result.components) want_words(q, out(item_, chunk.row), chunk, next);
    }
  }

  // Row 2 k + c of the bench is component c under key k. Those of P x follow.
  void make_babies(const Chunk& chunk, Bench& bench) const {
    const Modulus& q = basis_[chunk.row];
    const size_t itself = 2 * keys_.size(), gap = Scratch::stride_for(chunk.size);
    for (size_t k = 0; k < keys_.size(); ++k) {
      const Chunk source = keys_[k].automorphism->source(chunk);
      KeyRows rows = raised_.operands(keys_[k], source, bench);
      rows.plain[0] = addend(source);
      rows.turn = keys_[k].automorphism->turn(source);
      q(&RowKernels::baby_step, rows, chunk.size, bench.rows[2 * k], gap, bench.prefetch);
    }
    for (int c : {0, 1}) {
      Work* const baby = bench.rows[itself + c];
      if (x(c, chunk)) {
        q.load_factor(x(c, chunk), baby, chunk.size, mod_up_.lift(chunk.row));
      } else {
        std::fill_n(baby, chunk.size, 0);
      }
    }
  }

  // With compact diagonals the baby steps are most of what is read, so all results take their turn
  // on one tile of them. Full-length diagonals come from memory, so a few are read right through.
  void weigh(const Chunk& chunk, Bench& bench) const {
    std::vector<const void*>& diagonals = bench.words[0];
    bench.work.clear(), diagonals.clear(), bench.outputs.clear();
    for (const Result& result : results_) {
      for (size_t baby : result.babies) bench.work.push_back(bench.rows[2 * baby]);
      for (const Rows& diagonal : result.diagonals) diagonals.push_back(diagonal(0, chunk, shift_));
      for (const Rows& out : result.components) bench.outputs.push_back(out(item_, chunk));
    }
    bench.constants.resize(diagonals.size());
    const size_t tile = shift_ ? std::min(chunk.size, kTile) : chunk.size;
    const size_t at_once = shift_ ? diagonals.size() : kStreams;
    for (size_t at = 0; at < chunk.size; at += tile) {
      for (size_t r = 0, first = 0; r < results_.size(); ++r) {
        const size_t end = first + results_[r].babies.size();
        for (size_t t = first; t < end; t += at_once) {
          const Weighted terms{.x = &bench.work[t],
                               .gap = Scratch::stride_for(chunk.size),
                               .y = &diagonals[t],
                               .count = std::min(at_once, end - t),
                               .shift = shift_,
                               .spare = bench.constants.data(),
                               .adds = t > first};
          basis_[chunk.row](&RowKernels::weigh, terms, Span{at, at + tile}, &bench.outputs[2 * r],
                            bench.prefetch);
        }
        first = end;
      }
    }
  }

  const ModUp& mod_up_;
  const Basis& basis_;
  const Rows (&x_)[2];
  const Polynomial switched_;
  const std::vector<Key>& keys_;
  const std::vector<Result>& results_;
  const int shift_;
  Raised raised_;
  const Blocks addends_;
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
  require(!out.empty() && keys.size() == automorphisms.size(), "each key needs its automorphism");
  const Basis& basis = mod_up_.basis();
  std::vector<Result> results;
  for (const Tensor& sum : out) {
    require(sum.rank == out[0].rank && sum.shape == out[0].shape, "results need one shape");
    results.push_back({{{sum[0], basis}, {sum[1], basis}}, {}, {}});
  }
  const Rows& like = results[0].components[0];
  const int shift = repeat_bits(diagonals, basis);
  for (size_t d = 0; d < terms.size(); ++d) {
    const auto [sum, key] = terms[d];
    require(sum < out.size() && key < static_cast<int>(keys.size()), "a term is out of range");
    results[sum].babies.push_back(key < 0 ? keys.size() : key);
    results[sum].diagonals.emplace_back(diagonals[d], like, basis.size(), basis.word_bytes(),
                                        shift);
  }
  std::vector<Key> checked;
  for (size_t k = 0; k < keys.size(); ++k) {
    require(automorphisms[k] != nullptr, "each key needs its automorphism");
    checked.push_back(mod_up_.key(keys[k], automorphisms[k].get(), like));
  }
  for (const Result& result : results) require(!result.babies.empty(), "each sum needs a term");

  const Rows components[] = {{x[0], like, mod_up_.q_rows()}, {x[1], like, mod_up_.q_rows()}};
  BabySteps steps(mod_up_, components, checked, results, shift);
  for (size_t item = 0; item < like.items(); ++item) steps.run(item);
}

void Hoisting::rotate(const std::shared_ptr<Automorphism>& turn, const Tensor& x0, const Tensor& x1,
                      const Tensor& switching_key, const Tensor& out) const {
  require(turn != nullptr, "the key needs its automorphism");
  const Basis& basis = mod_up_.basis();
  const Rows result[] = {{out[0], basis}, {out[1], basis}}, first(x0, result[0], basis.size());
  const Polynomial second{Rows(x1, result[0], mod_up_.q_rows())};
  const Key key = mod_up_.key(switching_key, turn.get(), result[0]);
  Raised raised(mod_up_, second);
  for (size_t item = 0; item < result[0].items(); ++item) {
    const auto want = [&](const Chunk& chunk, Lookahead& next) {
      const Modulus& q = basis[chunk.row];
      raised.want_unfinished(chunk, next);
      key.want(q, chunk, next);
      want_words(q, first(item, chunk.row), chunk, next);
      for (const Rows& to : result)
        want_words(q, to(item, chunk.row), turn->destination(chunk), next);
    };
    const auto finish = [&](const Chunk& chunk, Bench& bench) {
      const Chunk to = turn->destination(chunk);
      void* const sums[] = {result[0](item, to), result[1](item, to)};
      KeyRows rows{};
      rows.addends[0] = first(item, chunk), rows.factor = 1;
      raised.finish(chunk, bench);
      raised.multiply(key, chunk, rows, Form::kWords, sums, bench);
    };
    raised.start(item);
    sweep(basis.size(), basis.degree(), basis[0].chunk(), 1, want, finish);
  }
}

}  // namespace ringloom
