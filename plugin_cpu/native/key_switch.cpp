#include "key_switch.hpp"

#include "raising.hpp"
#include "require.hpp"

namespace ringloom {

using std::size_t;

struct KeySwitch::Target {
  std::vector<Rows> out;
  Key key;
};

// Finishes the rows that are divided by, and then each remaining row.
class KeySwitch::Pass : Raising {
 public:
  Pass(const KeySwitch& plan, const Source& source, const std::vector<Target>& targets)
      : Raising(plan, source),
        targets_(targets),
        division_(plan.division_),
        remainders_(2 * targets.size() * division_.remainder().digit_rows(), degree_,
                    Contents::kPublic) {}

  void run(size_t item) {
    item_ = item;
    decompose();
    for_each_group(division_.dropped().size(),
                   [&](Span rows, auto& work) { drop_rows(rows, work); });
    division_.remainder().digitize(remainders_[0], 2 * targets_.size());
    for_each_group(division_.kept().size(), [&](Span rows, auto& work) { keep_rows(rows, work); });
  }

 private:
  Work* remainder(size_t target, int component, size_t place = 0) const {
    return remainders_[(2 * target + component) * division_.remainder().digit_rows() + place];
  }

  // Leaves N times the coefficients of the dividend's dropped rows in `remainders_`.
  void drop_rows(Span group, const Workspace& work) const {
    convert(group, [&](size_t i) { return division_.row_of_dropped(i); }, work);
    for (size_t i = group.begin; i < group.end; ++i) {
      const size_t row = division_.row_of_dropped(i), place = division_.remainder().place(i);
      const Modulus& q = plan_.basis_[row];
      transform(i - group.begin, row, work);
      for (size_t t = 0; t < targets_.size(); ++t) {
        Work* const sums[] = {remainder(t, 0, place), remainder(t, 1, place)};
        multiply_key(targets_[t].key, i - group.begin, row, q.whole(), work, sums);
        for (int c : {0, 1}) {
          if (const void* words = addend(c, row, work)) {
            const Work factor = q.constant(plan_.special_product_[row]);
            q.combine({.plain = sums[c], .words = words, .words_factor = factor}, work.sum(0));
            q(&RowKernels::load, work.sum(0), sums[c]);
          }
          q(&RowKernels::inverse, sums[c]);
        }
      }
    }
  }

  void keep_rows(Span group, const Workspace& work) const {
    convert(group, [&](size_t i) { return division_.row_of_kept(i); }, work);
    for (size_t t = 0; t < targets_.size(); ++t) {
      for (int c : {0, 1}) {
        for_each_span(degree_, [&](Span span) {
          for (size_t i = group.begin; i < group.end; ++i) {
            Work* correction = work.correction(i - group.begin, c);
            division_.remainder().evaluate(remainder(t, c), i, correction, span);
          }
        });
      }
      for (size_t i = group.begin; i < group.end; ++i) {
        if (t == 0) transform(i - group.begin, division_.row_of_kept(i), work);
        finish(targets_[t], i - group.begin, i, work);
      }
    }
  }

  void finish(const Target& target, size_t i, size_t kept_row, const Workspace& work) const {
    const size_t row = division_.row_of_kept(kept_row);
    const Modulus& q = plan_.basis_[row];
    const std::uint64_t inverse = division_.inverse(kept_row);
    Work* const sums[] = {work.sum(0), work.sum(1)};
    multiply_key(target.key, i, row, q.whole(), work, sums);
    for (int c : {0, 1}) {
      q(&RowKernels::forward, work.correction(i, c));
      const Sum quotient{work.correction(i, c),
                         sums[c],
                         q.constant(inverse),
                         addend(c, row, work),
                         q.constant(q.multiply(inverse, plan_.special_product_[row])),
                         target.key.automorphism ? target.key.automorphism->sources() : nullptr};
      q.combine(quotient, target.out[c](item_, kept_row));
    }
  }

  const std::vector<Target>& targets_;
  const Division& division_;
  const Scratch remainders_;
};

KeySwitch::KeySwitch(Basis basis, size_t special, const std::vector<size_t>& digits, size_t kept)
    : basis_(std::move(basis)), special_(special), division_(basis_, {special, special + kept}) {
  size_t row = special;
  for (size_t size : digits) {
    const Span rows{row, row + size};
    digits_.push_back({rows, digit_rows_, Conversion(basis_.rows(rows), basis_, basis_.degree())});
    digit_rows_ += digits_.back().conversion.digit_rows();
    row += size;
  }
  require(row == basis_.size(), "the digits must cover the primes of Q");
  const Basis special_primes = basis_.rows({0, special});
  for (size_t i = 0; i < basis_.size(); ++i) {
    special_product_.push_back(special_primes.product_modulo(basis_[i]));
  }
}

KeySwitch::Key KeySwitch::key(const Tensor& tensor, const Automorphism* automorphism,
                              const Rows& result) const {
  require(tensor.rank == 4, "a key has the axes component, digit, limb and coefficient");
  require(!automorphism || automorphism->degree() == basis_.degree(),
          "an automorphism must have its operand's degree");
  Key made{{}, automorphism};
  for (int c : {0, 1}) {
    for (size_t j = 0; j < digits_.size(); ++j) {
      made.halves[c].emplace_back(tensor[c][j], result, basis_.size());
    }
  }
  return made;
}

KeySwitch::Target KeySwitch::target(const Tensor& tensor, const Automorphism* automorphism,
                                    const Tensor& out) const {
  const std::vector rows{Rows(out[0], division_.kept()), Rows(out[1], division_.kept())};
  return {rows, key(tensor, automorphism, rows[0])};
}

void KeySwitch::run(const Source& source, const std::vector<Target>& targets) const {
  Pass pass(*this, source, targets);
  for (size_t item = 0; item < targets[0].out[0].items(); ++item) pass.run(item);
}

void KeySwitch::relinearize(const Tensor& x, const Tensor& key, const Tensor& out) const {
  const std::vector targets{target(key, nullptr, out)};
  const auto rows = [&](int c) { return Rows(x[c], targets[0].out[0], basis_.size() - special_); };
  const Rows xs[] = {rows(0), rows(1), rows(2)};
  run([&](int c, size_t item, size_t row, void*) { return xs[c](item, row); }, targets);
}

void KeySwitch::multiply(const std::vector<Tensor>& x, const std::vector<Tensor>& y,
                         const std::optional<Tensor>& addend, const Tensor& key,
                         const Tensor& out) const {
  require(!x.empty() && x.size() == y.size(), "a sum of products needs pairs of factors");
  const std::vector targets{target(key, nullptr, out)};
  const auto rows = [&](Tensor t) { return Rows(t, targets[0].out[0], basis_.size() - special_); };
  std::vector<std::pair<Rows, Rows>> factors[3];  // of each component of the product
  for (size_t t = 0; t < x.size(); ++t) {
    for (int i : {0, 1}) {
      for (int j : {0, 1}) factors[i + j].emplace_back(rows(x[t][i]), rows(y[t][j]));
    }
  }
  std::vector<Rows> addends;
  if (addend) addends = {rows((*addend)[0]), rows((*addend)[1])};
  const auto product = [&](int c, size_t item, size_t row, void* spare) {
    const Modulus& q = basis_[special_ + row];
    std::vector<const void*> left, right;
    for (const auto& [xs, ys] : factors[c])
      left.push_back(xs(item, row)), right.push_back(ys(item, row));
    q(&RowKernels::sum_products, Products{left.data(), right.data(), left.size(), q.degree()},
      spare);
    if (addend && c < 2) q(&RowKernels::add, spare, addends[c](item, row), spare);
    return spare;
  };
  run(product, targets);
}

void KeySwitch::rotate(const Tensor& x, const std::vector<Tensor>& keys,
                       const Automorphisms& automorphisms, const std::vector<Tensor>& out) const {
  require(!keys.empty() && keys.size() == automorphisms.size() && keys.size() == out.size(),
          "each key needs an automorphism and a result");
  std::vector<Target> targets;
  for (size_t t = 0; t < keys.size(); ++t) {
    require(out[t].rank == out[0].rank && out[t].shape == out[0].shape, "results need one shape");
    targets.push_back(target(keys[t], automorphisms[t].get(), out[t]));
  }
  const auto rows = [&](int c) { return Rows(x[c], targets[0].out[0], basis_.size() - special_); };
  const Rows xs[] = {rows(0), rows(1)};
  run([&](int c, size_t i, size_t row, void*) { return c == 1 ? nullptr : xs[c / 2](i, row); },
      targets);
}

}  // namespace ringloom
