#include "mod_up.hpp"

#include "require.hpp"

namespace ringloom {

using std::size_t;

void DeferredPolynomial::merge_terms() {
  for (size_t half = x.size() / 2; half && x.size() == 2 * half; half /= 2, ++doublings) {
    for (size_t t = 0, u = half; t < half; ++t, ++u) {
      if (!(x[t] == x[u] && y[t] == y[u]) && !(x[t] == y[u] && y[t] == x[u])) return;
    }
    x.erase(x.begin() + half, x.end()), y.erase(y.begin() + half, y.end());
  }
}

const void* DeferredPolynomial::words(const Modulus& q, size_t item, const Chunk& chunk,
                                      void* spare, ChunkScratch& scratch) const {
  const auto at = [&](const Rows& rows) { return rows(item, chunk); };
  if (x.empty()) return addend ? at(*addend) : nullptr;
  auto& [left, right] = scratch.word_rows;
  left.clear(), right.clear();
  for (size_t t = 0; t < x.size(); ++t) left.push_back(at(x[t])), right.push_back(at(y[t]));
  q(&RowKernels::sum_products, Products{left.data(), right.data(), x.size(), chunk.size}, spare,
    scratch.prefetch);
  for (int i = 0; i < doublings; ++i) q(&RowKernels::add, spare, spare, spare, chunk.size);
  if (addend) q(&RowKernels::add, spare, at(*addend), spare, chunk.size);
  return spare;
}

void DeferredPolynomial::add_prefetches(const Modulus& q, size_t item, const Chunk& chunk,
                                        Lookahead& next) const {
  const auto add = [&](const Rows& rows) {
    next.add_once(rows(item, chunk), chunk.size * q.word_bytes());
  };
  std::ranges::for_each(x, add), std::ranges::for_each(y, add);
  if (addend) add(*addend);
}

void Key::add_prefetches(const Modulus& q, const Chunk& chunk, Lookahead& next) const {
  for (const auto& half : halves) {
    for (const Rows& digit : half) prefetch_words(q, digit(0, chunk.row), chunk, next);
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
          "expected one or more digits, whose sizes add up to the number of primes of Q");
  for (size_t row = 0; row < basis_.size(); ++row) {
    const Modulus& q = basis_[row];
    addend_factors_.push_back(q.multiply(special_primes.product_modulo(q), factors[row]));
    own_factors_.push_back(q.multiply(q.invert(q.product(skipped)), factors[row]));
  }
}

Key ModUp::key(const Tensor& tensor, const Automorphism* automorphism, const Rows& result) const {
  require(tensor.rank == 4, "a key must have the 4 axes [component, digit, limb, N]");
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
  require(out.rank >= 3 && out.shape[0] == std::ssize(digits_),
          "the result must be [digit, *batch, limb, N], with as many digits as the plan");
  std::vector<Rows> results;
  for (size_t j = 0; j < digits(); ++j) results.emplace_back(out[j], basis_);
  const DeferredPolynomial source{Rows(x, results[0], q_rows())};
  RaisedDigits raised(*this, source);
  for (size_t item = 0; item < results[0].items(); ++item) {
    raised.start(item);
    sweep(
        basis_.size(), basis_.degree(), basis_[0].chunk(), 1,
        [&](const Chunk& chunk, Lookahead& next) {
          raised.prefetch_unfinished(chunk, next);
          for (const Rows& result : results) {
            prefetch_words(basis_[chunk.row], result(item, chunk.row), chunk, next);
          }
        },
        [&](const Chunk& chunk, ChunkScratch& scratch) {
          raised.finish(chunk, scratch);
          for (size_t j = 0; j < digits(); ++j) {
            const Sum digit{.plain = entry(raised.row(j, chunk.row), chunk.begin)};
            basis_[chunk.row].combine(digit, results[j](item, chunk), chunk.size);
          }
        });
  }
}

// `blocks_` has a row for each digit and each prime of the basis. A digit needs no conversion to
// its own primes, which leaves those rows free. So `start` puts the conversion's input in them, and
// `finish` later overwrites them with the rows of `x`, times the plan's `own_factors_`.
RaisedDigits::RaisedDigits(const ModUp& plan, const DeferredPolynomial& x, std::vector<Rows> stored)
    : plan_(plan),
      x_(x),
      stored_(std::move(stored)),
      blocks_(plan.digits_.size() * plan.basis_.size(), plan.basis_.degree()) {
  for (size_t j = 0; j < plan.digits_.size(); ++j) {
    BaseConversion& conversion =
        conversions_.emplace_back(BaseConversion{&plan.digits_[j], {}, {}});
    for (size_t i = 0; i < plan.basis_.size(); ++i) {
      if (plan.owners_[i] == j) conversion.from.push_back(row(j, i));
      conversion.to.push_back(plan.owners_[i] == j ? Columns{} : row(j, i));
    }
  }
}

void RaisedDigits::start(size_t item) {
  item_ = item;
  if (!stored_.empty()) return;
  const Basis& basis = plan_.basis_;
  const auto own = [&](size_t i) { return row(plan_.owners_[i], i); };
  sweep(
      plan_.q_rows(), basis.degree(), basis[0].chunk(), 1,
      [&](const Chunk& chunk, Lookahead& next) {
        const size_t i = plan_.special_ + chunk.row;
        x_.add_prefetches(basis[i], item, chunk, next);
        prefetch_inverse(basis[i], nullptr, own(i), chunk, next);
      },
      [&](const Chunk& chunk, ChunkScratch& scratch) {
        const size_t i = plan_.special_ + chunk.row;
        Value* const values = entry(own(i), chunk.begin);
        basis[i].load(x_.words(basis[i], item, chunk, scratch.rows[0], scratch), values,
                      chunk.size);
        basis[i].inverse_chunk(values, chunk.begin, scratch.prefetch);
      });
  convert_between_ntts(conversions_);
}

void RaisedDigits::finish(const Chunk& chunk, ChunkScratch& scratch) const {
  const Modulus& q = plan_.basis_[chunk.row];
  for (size_t j = 0; j < plan_.digits_.size(); ++j) {
    Value* const values = entry(row(j, chunk.row), chunk.begin);
    if (j != plan_.owners_[chunk.row]) {
      q.forward_chunk(values, chunk.begin, scratch.prefetch);
      continue;
    }
    const void* const words = x_.words(q, item_, plan_.in_q(chunk), scratch.rows[0], scratch);
    const std::uint64_t factor = plan_.own_factors_[chunk.row];
    factor == 1 ? q.load(words, values, chunk.size)
                : q.load_factor(words, values, chunk.size, factor);
  }
}

void RaisedDigits::prefetch_unfinished(const Chunk& chunk, Lookahead& next) const {
  const Modulus& q = plan_.basis_[chunk.row];
  prefetch_forward_roots(q, chunk, next);
  if (chunk.row >= plan_.special_) x_.add_prefetches(q, item_, plan_.in_q(chunk), next);
  for (size_t j = 0; j < plan_.digits_.size(); ++j)
    prefetch_next_block(row(j, chunk.row), chunk, next);
}

void RaisedDigits::prefetch_finished(const Chunk& chunk, Lookahead& next) const {
  const Modulus& q = plan_.basis_[chunk.row];
  for (size_t j = 0; j < plan_.digits_.size(); ++j) {
    stored_.empty() ? prefetch_values(row(j, chunk.row), chunk, next)
                    : prefetch_words(q, stored_[j](item_, chunk.row), chunk, next);
  }
}

const Value* RaisedDigits::load_stored(size_t digit, const Chunk& chunk,
                                       ChunkScratch& scratch) const {
  Value* const values = scratch.rows[kReservedScratchRows + digit];
  plan_.basis_[chunk.row].load(stored_[digit](item_, chunk), values, chunk.size);
  return values;
}

KeyRows RaisedDigits::operands(const Key& key, const Chunk& chunk, ChunkScratch& scratch,
                               KeyRows rows) const {
  rows.count = plan_.digits_.size();
  scratch.value_rows.resize(rows.count);
  for (size_t j = 0; j < rows.count; ++j) {
    scratch.value_rows[j] =
        stored_.empty() ? entry(row(j, chunk.row), chunk.begin) : load_stored(j, chunk, scratch);
  }
  rows.raised = scratch.value_rows.data();
  for (int c : {0, 1}) {
    scratch.word_rows[c].clear();
    for (const Rows& digit : key.halves[c]) {
      scratch.word_rows[c].push_back(digit(0, chunk));
    }
    rows.key[c] = scratch.word_rows[c].data();
  }
  return rows;
}

void RaisedDigits::multiply(const Key& key, const Chunk& chunk, KeyRows rows, Form form,
                            void* const* out, ChunkScratch& scratch) const {
  if (key.automorphism && form != Form::kValues)
    rows.permutation = key.automorphism->permutation(chunk);
  plan_.basis_[chunk.row](&RowKernels::key_product, operands(key, chunk, scratch, rows), chunk.size,
                          form, out, scratch.prefetch);
}

}  // namespace ringloom
