#include "mod_up.hpp"

#include "require.hpp"

namespace ringloom {

using std::size_t;

void Polynomial::merge_terms() {
  for (size_t half = x.size() / 2; half && x.size() == 2 * half; half /= 2, ++doublings) {
    for (size_t t = 0, u = half; t < half; ++t, ++u) {
      if (!(x[t] == x[u] && y[t] == y[u]) && !(x[t] == y[u] && y[t] == x[u])) return;
    }
    x.erase(x.begin() + half, x.end()), y.erase(y.begin() + half, y.end());
  }
}

const void* Polynomial::words(const Modulus& q, size_t item, const Chunk& chunk, void* spare,
                              Bench& bench) const {
  const auto at = [&](const Rows& rows) { return rows(item, chunk); };
  if (x.empty()) return addend ? at(*addend) : nullptr;
  auto& [left, right] = bench.words;
  left.clear(), right.clear();
  for (size_t t = 0; t < x.size(); ++t) left.push_back(at(x[t])), right.push_back(at(y[t]));
  q(&RowKernels::sum_products, Products{left.data(), right.data(), x.size(), chunk.size}, spare,
    bench.prefetch);
  for (int i = 0; i < doublings; ++i) q(&RowKernels::add, spare, spare, spare, chunk.size);
  if (addend) q(&RowKernels::add, spare, at(*addend), spare, chunk.size);
  return spare;
}

void Polynomial::want(const Modulus& q, size_t item, const Chunk& chunk, Lookahead& next) const {
  const auto add = [&](const Rows& rows) {
    next.add_once(rows(item, chunk), chunk.size * q.word_bytes());
  };
  std::ranges::for_each(x, add), std::ranges::for_each(y, add);
  if (addend) add(*addend);
}

void Key::want(const Modulus& q, const Chunk& chunk, Lookahead& next) const {
  for (const auto& half : halves) {
    for (const Rows& digit : half) want_words(q, digit(0, chunk.row), chunk, next);
  }
}

ModUp::ModUp(Basis basis, size_t special, const std::vector<size_t>& digits, const Primes& skipped,
             const std::vector<std::uint64_t>& factors)
    : basis_(std::move(basis)), special_(special), skipped_rows_(skipped.size()) {
  const Basis special_primes = basis_.rows({0, special});
  owners_.assign(special, digits.size());
  for (size_t size : digits) {
    const Basis rows = basis_.rows({owners_.size(), owners_.size() + size});
    owners_.insert(owners_.end(), size, digits_.size());
    digits_.emplace_back(rows, basis_, basis_.degree(), factors, skipped);
  }
  require(!digits.empty() && owners_.size() == basis_.size(),
          "the digits must cover the primes of Q");
  for (size_t row = 0; row < basis_.size(); ++row) {
    const Modulus& q = basis_[row];
    lifts_.push_back(q.multiply(special_primes.product_modulo(q), factors[row]));
    own_factors_.push_back(q.multiply(q.invert(q.product(skipped)), factors[row]));
  }
}

Key ModUp::key(const Tensor& tensor, const Automorphism* automorphism, const Rows& result) const {
  require(tensor.rank == 4, "a key has the axes component, digit, limb and coefficient");
  require(!automorphism || automorphism->degree() == basis_.degree(),
          "an automorphism must have its operand's degree");
  Key made{{}, automorphism};
  for (int c : {0, 1}) {
    for (size_t j = 0; j < digits_.size(); ++j) {
      made.halves[c].emplace_back(tensor[c][j].from_limb(skipped_rows_), result, basis_.size());
    }
  }
  return made;
}

void ModUp::apply(const Tensor& x, const Tensor& out) const {
  require(out.rank >= 3 && out.shape[0] == std::ssize(digits_), "each digit needs a result");
  std::vector<Rows> results;
  for (size_t j = 0; j < digits(); ++j) results.emplace_back(out[j], basis_);
  const Polynomial source{Rows(x, results[0], q_rows())};
  Raised raised(*this, source);
  for (size_t item = 0; item < results[0].items(); ++item) {
    raised.start(item);
    sweep(
        basis_.size(), basis_.degree(), basis_[0].chunk(), 1,
        [&](const Chunk& chunk, Lookahead& next) {
          raised.want_unfinished(chunk, next);
          for (const Rows& result : results) {
            want_words(basis_[chunk.row], result(item, chunk.row), chunk, next);
          }
        },
        [&](const Chunk& chunk, Bench& bench) {
          raised.finish(chunk, bench);
          for (size_t j = 0; j < digits(); ++j) {
            const Sum digit{.plain = entry(raised.row(j, chunk.row), chunk.begin)};
            basis_[chunk.row].combine(digit, results[j](item, chunk), chunk.size);
          }
        });
  }
}

// A digit needs no conversion to its own rows, so those hold its coefficients meanwhile.
Raised::Raised(const ModUp& plan, const Polynomial& x, std::vector<Rows> stored)
    : plan_(plan),
      x_(x),
      stored_(std::move(stored)),
      blocks_(plan.digits_.size() * plan.basis_.size(), plan.basis_.degree()) {
  for (size_t j = 0; j < plan.digits_.size(); ++j) {
    Crossing& crossing = crossings_.emplace_back(Crossing{&plan.digits_[j], {}, {}});
    for (size_t i = 0; i < plan.basis_.size(); ++i) {
      if (plan.owners_[i] == j) crossing.from.push_back(row(j, i));
      crossing.to.push_back(plan.owners_[i] == j ? Columns{} : row(j, i));
    }
  }
}

void Raised::start(size_t item) {
  item_ = item;
  if (!stored_.empty()) return;
  const Basis& basis = plan_.basis_;
  const auto own = [&](size_t i) { return row(plan_.owners_[i], i); };
  sweep(
      plan_.q_rows(), basis.degree(), basis[0].chunk(), 1,
      [&](const Chunk& chunk, Lookahead& next) {
        const size_t i = plan_.special_ + chunk.row;
        x_.want(basis[i], item, chunk, next);
        want_inverse(basis[i], nullptr, own(i), chunk, next);
      },
      [&](const Chunk& chunk, Bench& bench) {
        const size_t i = plan_.special_ + chunk.row;
        Work* const work = entry(own(i), chunk.begin);
        basis[i].load(x_.words(basis[i], item, chunk, bench.rows[0], bench), work, chunk.size);
        basis[i].inverse_chunk(work, chunk.begin, bench.prefetch);
      });
  cross(crossings_);
}

void Raised::finish(const Chunk& chunk, Bench& bench) const {
  const Modulus& q = plan_.basis_[chunk.row];
  for (size_t j = 0; j < plan_.digits_.size(); ++j) {
    Work* const work = entry(row(j, chunk.row), chunk.begin);
    if (j != plan_.owners_[chunk.row]) {
      q.forward_chunk(work, chunk.begin, bench.prefetch);
      continue;
    }
    const void* const words = x_.words(q, item_, plan_.in_q(chunk), bench.rows[0], bench);
    const std::uint64_t factor = plan_.own_factors_[chunk.row];
    factor == 1 ? q.load(words, work, chunk.size) : q.load_factor(words, work, chunk.size, factor);
  }
}

void Raised::want_unfinished(const Chunk& chunk, Lookahead& next) const {
  const Modulus& q = plan_.basis_[chunk.row];
  want_forward_roots(q, chunk, next);
  if (chunk.row >= plan_.special_) x_.want(q, item_, plan_.in_q(chunk), next);
  for (size_t j = 0; j < plan_.digits_.size(); ++j) want_next_block(row(j, chunk.row), chunk, next);
}

void Raised::want_finished(const Chunk& chunk, Lookahead& next) const {
  const Modulus& q = plan_.basis_[chunk.row];
  for (size_t j = 0; j < plan_.digits_.size(); ++j) {
    stored_.empty() ? want_work(row(j, chunk.row), chunk, next)
                    : want_words(q, stored_[j](item_, chunk.row), chunk, next);
  }
}

const Work* Raised::load_stored(size_t digit, const Chunk& chunk, Bench& bench) const {
  Work* const work = bench.rows[kOtherBenchRows + digit];
  plan_.basis_[chunk.row].load(stored_[digit](item_, chunk), work, chunk.size);
  return work;
}

KeyRows Raised::operands(const Key& key, const Chunk& chunk, Bench& bench, KeyRows rows) const {
  rows.count = plan_.digits_.size();
  bench.work.resize(rows.count);
  for (size_t j = 0; j < rows.count; ++j) {
    bench.work[j] =
        stored_.empty() ? entry(row(j, chunk.row), chunk.begin) : load_stored(j, chunk, bench);
  }
  rows.raised = bench.work.data();
  for (int c : {0, 1}) {
    bench.words[c].clear();
    for (const Rows& digit : key.halves[c]) {
      bench.words[c].push_back(digit(0, chunk));
    }
    rows.key[c] = bench.words[c].data();
  }
  return rows;
}

void Raised::multiply(const Key& key, const Chunk& chunk, KeyRows rows, Form form, void* const* out,
                      Bench& bench) const {
  if (key.automorphism && form != Form::kWork) rows.turn = key.automorphism->turn(chunk);
  plan_.basis_[chunk.row](&RowKernels::key_product, operands(key, chunk, bench, rows), chunk.size,
                          form, out, bench.prefetch);
}

}  // namespace ringloom
