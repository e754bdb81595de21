#include "key_switch.hpp"

#include "require.hpp"

namespace ringloom {
namespace {

using std::size_t;

// Returns the factors by which `ModUp` is to multiply the raised digits: 1 / D on each kept row,
// and 1 on each dropped row. key_switch.hpp defines D, and the kept and the dropped rows.
std::vector<std::uint64_t> factors_of(const Division& division) {
  std::vector<std::uint64_t> factors(division.kept().size() + division.dropped().size(), 1);
  for (size_t i = 0; i < division.kept().size(); ++i) {
    factors[division.row_of_kept(i)] = division.inverse(i);
  }
  return factors;
}

}  // namespace

// The scratch memory of one call, and the five loops that key_switch.hpp lists. It handles one
// batch item at a time, and `RaisedDigits::start` runs loops 1 and 2.
class KeySwitch::Pass {
 public:
  Pass(const KeySwitch& plan, const Source& source, std::vector<Rows> digits)
      : division_(plan.division_),
        mod_up_(plan.mod_up_),
        basis_(mod_up_.basis()),
        source_(source),
        raised_(mod_up_, source[2], std::move(digits)),
        sums_(2 * basis_.size(), basis_.degree()) {
    for (int c : {0, 1}) {
      BaseConversion& conversion =
          conversions_.emplace_back(BaseConversion{&division_.remainder(), {}, {}});
      for (size_t i = 0; i < division_.dropped().size(); ++i) {
        conversion.from.push_back(sum(c, division_.row_of_dropped(i)));
      }
      for (size_t i = 0; i < division_.kept().size(); ++i) {
        conversion.to.push_back(sum(c, division_.row_of_kept(i)));
      }
    }
  }

  void run(size_t item, const std::vector<Target>& targets) {
    raised_.start(item_ = item);
    for (const Target& target : targets) {
      finishes_digits_ = &target == targets.data() && !raised_.stored_digits();
      drop_rows(target.key);
      convert_between_ntts(conversions_);
      keep_rows(target);
    }
  }

 private:
  // Returns the scratch for a row of component c. On a dropped row it holds the key product, and on
  // a kept row the correction. That is -r / D, where r is the remainder of the division by D, so
  // adding it makes the division round to nearest (see division.hpp).
  Columns sum(int c, size_t row) const { return sums_[c * basis_.size() + row]; }

  size_t scratch_rows() const {
    return RaisedDigits::kReservedScratchRows + raised_.stored_digits();
  }

  // Loop 3: computes the key product on the dropped rows, and starts its inverse NTTs.
  void drop_rows(const Key& key) const {
    const auto in_basis = [&](Chunk chunk) {
      return Chunk{division_.row_of_dropped(chunk.row), chunk.begin, chunk.size};
    };
    sweep(
        division_.dropped().size(), basis_.degree(), basis_[0].chunk(), scratch_rows(),
        [&](const Chunk& dropped, Lookahead& next) {
          const Chunk chunk = in_basis(dropped);
          prefetch_product(key, chunk, next);
          prefetch_inverse(basis_[chunk.row], nullptr, sum(0, chunk.row), chunk, next);
          prefetch_values(sum(1, chunk.row), chunk, next);
        },
        [&](const Chunk& dropped, ChunkScratch& scratch) {
          const Chunk chunk = in_basis(dropped);
          Value* const sums[] = {entry(sum(0, chunk.row), chunk.begin),
                                 entry(sum(1, chunk.row), chunk.begin)};
          multiply(key, chunk, {}, Form::kValues, {sums[0], sums[1]}, scratch);
          for (Value* values : sums)
            basis_[chunk.row].inverse_chunk(values, chunk.begin, scratch.prefetch);
        });
  }

  // Loop 5: finishes the correction's forward NTTs, and adds the key product divided by D. If the
  // key has an automorphism, the result is permuted by it while being stored.
  void keep_rows(const Target& target) const {
    const Automorphism* const automorphism = target.key.automorphism;
    const auto in_basis = [&](Chunk chunk) {
      return Chunk{division_.row_of_kept(chunk.row), chunk.begin, chunk.size};
    };
    const auto moved = [&](Chunk chunk) {
      return automorphism ? automorphism->destination(chunk) : chunk;
    };
    sweep(
        division_.kept().size(), basis_.degree(), basis_[0].chunk(), scratch_rows(),
        [&](const Chunk& kept, Lookahead& next) {
          const Chunk chunk = in_basis(kept);
          const Modulus& q = basis_[chunk.row];
          if (!finishes_digits_) prefetch_forward_roots(q, chunk, next);
          prefetch_product(target.key, chunk, next);
          for (int c : {0, 1}) {
            prefetch_next_block(sum(c, chunk.row), chunk, next);
            prefetch_words(q, target.out[c](item_, kept.row), moved(kept), next);
          }
        },
        [&](const Chunk& kept, ChunkScratch& scratch) {
          const Chunk chunk = in_basis(kept);
          const Modulus& q = basis_[chunk.row];
          KeyRows rows{};
          std::array<void*, 2> out;
          for (int c : {0, 1}) {
            Value* const term = entry(sum(c, chunk.row), chunk.begin);
            q.forward_chunk(term, chunk.begin, scratch.prefetch);
            rows.plain[c] = term;
            out[c] = target.out[c](item_, moved(kept));
          }
          multiply(target.key, chunk, rows, Form::kWords, out, scratch);
        });
  }

  // Writes one chunk of the key product + P * the addends to `out`, plus any correction in `rows`.
  // P * an addend is zero on a row of P, so those rows skip the addends. On a kept row, the raised
  // digits and `addend_factor` both include 1 / D, so the first two terms come out divided by D.
  void multiply(const Key& key, const Chunk& chunk, KeyRows rows, Form form,
                std::array<void*, 2> out, ChunkScratch& scratch) const {
    if (finishes_digits_) raised_.finish(chunk, scratch);
    rows.factor = mod_up_.addend_factor(chunk.row);
    for (int c = 0; c < 2 && chunk.row >= mod_up_.special(); ++c) {
      rows.addends[c] =
          source_[c].words(basis_[chunk.row], item_, mod_up_.in_q(chunk), scratch.rows[c], scratch);
    }
    raised_.multiply(key, chunk, rows, form, out.data(), scratch);
  }

  void prefetch_product(const Key& key, const Chunk& chunk, Lookahead& next) const {
    const Modulus& q = basis_[chunk.row];
    finishes_digits_ ? raised_.prefetch_unfinished(chunk, next)
                     : raised_.prefetch_finished(chunk, next);
    key.add_prefetches(q, chunk, next);
    if (chunk.row < mod_up_.special()) return;
    for (int c : {0, 1}) source_[c].add_prefetches(q, item_, mod_up_.in_q(chunk), next);
  }

  const Division& division_;
  const ModUp& mod_up_;
  const Basis& basis_;
  const Source& source_;
  RaisedDigits raised_;
  const BlockedRows sums_;
  std::vector<BaseConversion> conversions_;
  size_t item_ = 0;
  // Whether loops 3 and 5 must finish the digits' NTTs. They do so for the first key, and later
  // keys reuse the result. Digits that come from `rotation_digits` are finished already.
  bool finishes_digits_ = true;
};

KeySwitch::KeySwitch(const Basis& basis, size_t special, const std::vector<size_t>& digits,
                     size_t kept, const Primes& skipped)
    : division_(basis, {special, special + kept}),
      mod_up_(basis, special, digits, skipped, factors_of(division_)) {}

KeySwitch::Target KeySwitch::target(const Tensor& key, const Automorphism* automorphism,
                                    const Tensor& out) const {
  const std::vector rows{Rows(out[0], division_.kept()), Rows(out[1], division_.kept())};
  return {rows, mod_up_.key(key, automorphism, rows[0])};
}

void KeySwitch::run(const Source& source, const std::vector<Target>& targets,
                    std::vector<Rows> digits) const {
  Pass pass(*this, source, std::move(digits));
  for (size_t item = 0; item < targets[0].out[0].items(); ++item) pass.run(item, targets);
}

void KeySwitch::relinearize(const Tensor& x, const Tensor& key, const Tensor& out) const {
  const std::vector targets{target(key, nullptr, out)};
  const auto part = [&](int c) {
    return DeferredPolynomial{Rows(x[c], targets[0].out[0], mod_up_.q_rows())};
  };
  run({part(0), part(1), part(2)}, targets);
}

void KeySwitch::multiply(const std::vector<Tensor>& x, const std::vector<Tensor>& y,
                         const std::optional<Tensor>& addend, const Tensor& key,
                         const Tensor& out) const {
  require(!x.empty() && x.size() == y.size(),
          "a sum of products needs one or more pairs of factors, as two lists of equal length");
  const std::vector targets{target(key, nullptr, out)};
  const auto rows = [&](Tensor t) { return Rows(t, targets[0].out[0], mod_up_.q_rows()); };
  Source product;
  for (size_t t = 0; t < x.size(); ++t) {
    for (int i : {0, 1}) {
      for (int j : {0, 1}) {
        product[i + j].x.push_back(rows(x[t][i]));
        product[i + j].y.push_back(rows(y[t][j]));
      }
    }
  }
  for (DeferredPolynomial& part : product) part.merge_terms();
  for (int c = 0; addend && c < 2; ++c) product[c].addend = rows((*addend)[c]);
  run(product, targets);
}

void KeySwitch::rotate(const Tensor& x, const std::vector<Tensor>& keys,
                       const Automorphisms& automorphisms, const std::vector<Tensor>& out) const {
  require(!keys.empty() && keys.size() == automorphisms.size() && keys.size() == out.size(),
          "expected one or more keys, with as many automorphisms and as many results");
  std::vector<Target> targets;
  for (size_t t = 0; t < keys.size(); ++t) {
    require(out[t].rank == out[0].rank && out[t].shape == out[0].shape,
            "all results must have the same shape");
    targets.push_back(target(keys[t], automorphisms[t].get(), out[t]));
  }
  const auto part = [&](int c) {
    return DeferredPolynomial{Rows(x[c], targets[0].out[0], mod_up_.q_rows())};
  };
  run({part(0), DeferredPolynomial{}, part(1)}, targets);
}

void KeySwitch::rotate_with_digits(const Automorphism& automorphism, const Tensor& x,
                                   const Tensor& digits, const Tensor& key,
                                   const Tensor& out) const {
  const std::vector targets{target(key, &automorphism, out)};
  const Rows& result = targets[0].out[0];
  std::vector<Rows> stored;
  for (size_t j = 0; j < mod_up_.digits(); ++j) {
    stored.emplace_back(digits[j], result, mod_up_.basis().size());
  }
  run({DeferredPolynomial{Rows(x[0], result, mod_up_.q_rows())}, {}, {}}, targets,
      std::move(stored));
}

}  // namespace ringloom
