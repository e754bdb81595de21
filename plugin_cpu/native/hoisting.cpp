#include "hoisting.hpp"

#include <unistd.h>

#include "require.hpp"

namespace ringloom {
namespace {

using std::size_t;

// One step's chunks of all the keys should fit in L2, but short chunks are slow to read. With less
// than 1 MiB of it, as on Zen 3, long chunks that are not fetched ahead are faster.
constexpr size_t kBytesOfKeys = 800 << 10, kLeastChunk = 512;

bool keys_fit_in_cache() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);  // not positive if it is unknown
  return bytes <= 0 || bytes >= 1 << 20;
#else
  return true;
#endif
}

struct Result {
  Rows components[2];
  std::vector<size_t> babies;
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
        raised_(mod_up, switched_) {}

  void run(size_t item) {
    item_ = item;
    size_t size = basis_[0].chunk();
    const bool ahead = keys_fit_in_cache();
    if (!keys_.empty()) {
      raised_.start(item);
      sweep(
          basis_.size(), basis_.degree(), size, 1,
          [&](const Chunk& chunk, Lookahead& next) { raised_.want_unfinished(chunk, next); },
          [&](const Chunk& chunk, Bench& bench) { raised_.finish(chunk, bench); });
      const size_t bytes = 2 * keys_.size() * keys_[0].halves[0].size() * basis_.word_bytes();
      while (ahead && size > kLeastChunk && size * bytes > kBytesOfKeys) size /= 2;
    }
    const std::vector<size_t> order = cycles(size);
    const auto ordered = [&](const Chunk& c) { return Chunk{c.row, order[c.begin / size], size}; };
    sweep(
        basis_.size(), basis_.degree(), size, 2 * keys_.size() + 2,
        [&](const Chunk& chunk, Lookahead& next) {
          if (ahead) want(ordered(chunk), next);
        },
        [&](const Chunk& chunk, Bench& bench) {
          make_babies(ordered(chunk), bench);
          for (const Result& result : results_) weigh(result, ordered(chunk), bench);
        });
  }

 private:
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

  void want(const Chunk& chunk, Lookahead& next) const {
    const Modulus& q = basis_[chunk.row];
    for (const Key& key : keys_) key.want(q, key.automorphism->source(chunk), next);
    for (size_t k = 0; k < keys_.size(); k += std::max<size_t>(keys_.size() - 1, 1)) {
      const Chunk source = keys_[k].automorphism->source(chunk);
      raised_.want_finished(source, next);
      next.add(x(0, source), chunk.size * q.word_bytes());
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
    const size_t itself = 2 * keys_.size();
    KeyRows rows{};
    rows.factor = mod_up_.lift(chunk.row);
    for (size_t k = 0; k < keys_.size(); ++k) {
      const Chunk source = keys_[k].automorphism->source(chunk);
      void* const babies[] = {bench.rows[2 * k], bench.rows[2 * k + 1]};
      rows.addends[0] = x(0, source);
      raised_.multiply(keys_[k], source, rows, Form::kFactor, babies, bench);
    }
    for (int c : {0, 1}) {
      Work* const baby = bench.rows[itself + c];
      if (x(c, chunk)) {
        q.load_factor(x(c, chunk), baby, chunk.size, rows.factor);
      } else {
        std::fill_n(baby, chunk.size, 0);
      }
    }
  }

  void weigh(const Result& result, const Chunk& chunk, Bench& bench) const {
    const Modulus& q = basis_[chunk.row];
    const size_t count = result.babies.size();
    bench.work.clear(), bench.words[0].clear(), bench.constants.resize(count);
    for (size_t t = 0; t < count; ++t) {
      bench.work.push_back(bench.rows[2 * result.babies[t]]);
      bench.words[0].push_back(result.diagonals[t](0, chunk, shift_));
    }
    void* const out[] = {result.components[0](item_, chunk), result.components[1](item_, chunk)};
    const Weighted terms{bench.work.data(),
                         Scratch::stride_for(chunk.size),
                         bench.words[0].data(),
                         count,
                         chunk.size,
                         shift_,
                         bench.constants.data()};
    q(&RowKernels::weigh, terms, out, bench.prefetch);
  }

  const ModUp& mod_up_;
  const Basis& basis_;
  const Rows (&x_)[2];
  const Polynomial switched_;
  const std::vector<Key>& keys_;
  const std::vector<Result>& results_;
  const int shift_;
  Raised raised_;
  size_t item_ = 0;
};

}  // namespace

Hoisting::Hoisting(const Basis& basis, size_t special, const std::vector<size_t>& digits)
    : mod_up_(basis, special, digits, std::vector<std::uint64_t>(basis.size(), 1)) {}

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
