#include "key_switch.hpp"

#include "parallel.hpp"
#include "require.hpp"

namespace ringloom {

using std::size_t;

struct KeySwitch::Target {
  std::vector<Rows> key[2];
  std::vector<Rows> out;
  const Automorphism* automorphism;
};

// The switch of one batch item.
class KeySwitch::Pass {
 public:
  Pass(const KeySwitch& plan, const Source& source, const std::vector<Target>& targets)
      : plan_(plan),
        source_(source),
        targets_(targets),
        division_(plan.division_),
        degree_(plan.basis_.degree()),
        group_(std::clamp<size_t>(kRaisedRows / plan.digits_.size(), 1, 4)),
        digits_(plan.digit_rows_, degree_, Contents::kPublic),
        remainders_(2 * targets.size() * division_.remainder().digit_rows(), degree_,
                    Contents::kPublic) {}

  void run(size_t item) {
    item_ = item;
    decompose();
    for_each_group(division_.dropped().size(), &Pass::drop_rows);
    division_.remainder().digitize(remainders_[0], 2 * targets_.size());
    for_each_group(division_.kept().size(), &Pass::keep_rows);
  }

 private:
  // Rows are converted a few at a time, as reading the digits again for each would cost more than
  // the arithmetic.
  static constexpr size_t kRaisedRows = 12;

  // A thread's rows: two sums and a spare, then for each row of a group its two corrections and its
  // raised digits.
  struct Workspace {
    Scratch rows;
    size_t per_row;
    Work* sum(int component) const { return rows[component]; }
    Work* spare() const { return rows[2]; }
    Work* correction(size_t i, int component) const { return rows[3 + i * per_row + component]; }
    Work* raised(size_t i, size_t digit) const { return rows[5 + i * per_row + digit]; }
  };

  void for_each_group(size_t count, void (Pass::*body)(Span, const Workspace&) const) const {
    const size_t per_row = 2 + plan_.digits_.size();
    parallel_for(count, degree_ * per_row, [&](Span rows) {
      const Workspace work{Scratch(3 + group_ * per_row, degree_, Contents::kPublic), per_row};
      for (size_t first = rows.begin; first < rows.end; first += group_) {
        (this->*body)({first, std::min(first + group_, rows.end)}, work);
      }
    });
  }

  void decompose() const {
    parallel_for(plan_.basis_.size() - plan_.special_, degree_, [&](Span rows) {
      const Scratch spare(1, degree_, Contents::kPublic);
      const Digit* digit = plan_.digits_.data();
      for (size_t i = rows.begin; i < rows.end; ++i) {
        const size_t row = plan_.special_ + i;
        while (row >= digit->rows.end) ++digit;
        const size_t place = digit->first_place + digit->conversion.place(row - digit->rows.begin);
        plan_.basis_[row].load_inverse(source_(2, item_, i, spare[0]), digits_[place]);
      }
    });
    for (const Digit& digit : plan_.digits_) digit.conversion.digitize(digits_[digit.first_place]);
  }

  // Raises every digit to the basis rows `row_of(i)`, leaving the NTTs to `transform`.
  template <class RowOf>
  void convert(Span group, RowOf row_of, const Workspace& work) const {
    for (size_t j = 0; j < plan_.digits_.size(); ++j) {
      const Digit& digit = plan_.digits_[j];
      for_each_span(degree_, [&](Span span) {
        for (size_t i = group.begin; i < group.end; ++i) {
          if (digit.rows.begin <= row_of(i) && row_of(i) < digit.rows.end) continue;
          digit.conversion.evaluate(digits_[digit.first_place], row_of(i),
                                    work.raised(i - group.begin, j), span);
        }
      });
    }
  }

  void transform(size_t i, size_t row, const Workspace& work) const {
    const Modulus& q = plan_.basis_[row];
    for (size_t j = 0; j < plan_.digits_.size(); ++j) {
      if (plan_.digits_[j].rows.begin <= row && row < plan_.digits_[j].rows.end) {
        q(&RowKernels::load, addend(2, row, work), work.raised(i, j));
      } else {
        q(&RowKernels::forward, work.raised(i, j));
      }
    }
  }

  void multiply_key(const Target& target, size_t i, size_t row, const Workspace& work,
                    Work* const* sums) const {
    std::vector<const Work*> raised;
    std::vector<const void*> key[2];
    for (size_t j = 0; j < plan_.digits_.size(); ++j) {
      raised.push_back(work.raised(i, j));
      for (int c : {0, 1}) key[c].push_back(target.key[c][j](0, row));
    }
    const KeyRows rows{raised.data(), {key[0].data(), key[1].data()}, raised.size()};
    plan_.basis_[row](&RowKernels::key_product, rows, sums);
  }

  const void* addend(int component, size_t row, const Workspace& work) const {
    if (row < plan_.special_) return nullptr;
    return source_(component, item_, row - plan_.special_, work.spare());
  }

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
        multiply_key(targets_[t], i - group.begin, row, work, sums);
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
    multiply_key(target, i, row, work, sums);
    for (int c : {0, 1}) {
      q(&RowKernels::forward, work.correction(i, c));
      const Sum quotient{work.correction(i, c), sums[c], q.constant(inverse), addend(c, row, work),
                         q.constant(q.multiply(inverse, plan_.special_product_[row]))};
      void* out = target.out[c](item_, kept_row);
      q.combine(quotient, target.automorphism ? sums[c] : out);
      if (target.automorphism) target.automorphism->permute_row(sums[c], out, q.word_bytes());
    }
  }

  const KeySwitch& plan_;
  const Source& source_;
  const std::vector<Target>& targets_;
  const Division& division_;
  const size_t degree_, group_;
  const Scratch digits_, remainders_;
  size_t item_ = 0;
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

KeySwitch::Target KeySwitch::target(const Tensor& key, const Automorphism* automorphism,
                                    const Tensor& out) const {
  Target made{{}, {Rows(out[0], division_.kept()), Rows(out[1], division_.kept())}, automorphism};
  require(key.rank == 4, "a key has the axes component, digit, limb and coefficient");
  for (int c : {0, 1}) {
    for (size_t j = 0; j < digits_.size(); ++j) {
      made.key[c].emplace_back(key[c][j], made.out[0], basis_.size());
    }
  }
  return made;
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

void KeySwitch::multiply(const Tensor& x, const Tensor& y, const Tensor& key,
                         const Tensor& out) const {
  const std::vector targets{target(key, nullptr, out)};
  const auto rows = [&](Tensor t) { return Rows(t, targets[0].out[0], basis_.size() - special_); };
  const Rows xs[] = {rows(x[0]), rows(x[1])}, ys[] = {rows(y[0]), rows(y[1])};
  const auto product = [&](int c, size_t item, size_t row, void* spare) {
    const void* left[] = {xs[c / 2](item, row), xs[1](item, row)};
    const void* right[] = {ys[c > 0](item, row), ys[0](item, row)};
    basis_[special_ + row](&RowKernels::sum_products, left, right, size_t{1} + (c == 1), spare);
    return spare;
  };
  run(product, targets);
}

void KeySwitch::rotate(const Tensor& x, const std::vector<Tensor>& keys,
                       const std::vector<std::shared_ptr<Automorphism>>& automorphisms,
                       const std::vector<Tensor>& out) const {
  require(!keys.empty() && keys.size() == automorphisms.size() && keys.size() == out.size(),
          "each key needs an automorphism and a result");
  std::vector<Target> targets;
  for (size_t t = 0; t < keys.size(); ++t) {
    require(automorphisms[t] && automorphisms[t]->degree() == basis_.degree(),
            "an automorphism must have its operand's degree");
    require(out[t].rank == out[0].rank && out[t].shape == out[0].shape, "results need one shape");
    targets.push_back(target(keys[t], automorphisms[t].get(), out[t]));
  }
  const auto rows = [&](int c) { return Rows(x[c], targets[0].out[0], basis_.size() - special_); };
  const Rows xs[] = {rows(0), rows(1)};
  run([&](int c, size_t i, size_t row, void*) { return c == 1 ? nullptr : xs[c / 2](i, row); },
      targets);
}

}  // namespace ringloom
