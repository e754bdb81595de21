// The first half of a key switch, for one batch item: the digits of the switched component, raised
// to a few rows at a time. Each kind of pass then does its own work on those rows.
#pragma once

#include <algorithm>

#include "key_switch.hpp"
#include "parallel.hpp"

namespace ringloom {

class KeySwitch::Raising {
 public:
  // A thread's rows: two sums and a spare, then for each row of a group its two corrections and its
  // raised digits.
  struct Workspace {
    Scratch rows;
    std::size_t per_row;
    Work* sum(int component) const { return rows[component]; }
    Work* spare() const { return rows[2]; }
    Work* correction(std::size_t i, int c) const { return rows[3 + i * per_row + c]; }
    Work* raised(std::size_t i, std::size_t digit) const { return rows[5 + i * per_row + digit]; }
  };

 protected:
  Raising(const KeySwitch& plan, const Source& source)
      : plan_(plan),
        source_(source),
        degree_(plan.basis_.degree()),
        group_(std::clamp<std::size_t>(kRaisedRows / plan.digits_.size(), 1, 4)),
        digits_(plan.digit_rows_, degree_, Contents::kPublic) {}

  // Calls body(group, workspace) on groups of the `count` rows.
  template <class Body>
  void for_each_group(std::size_t count, Body body) const {
    const std::size_t per_row = 2 + plan_.digits_.size();
    parallel_for(count, degree_ * per_row, [&](Span rows) {
      const Workspace work{Scratch(3 + group_ * per_row, degree_, Contents::kPublic), per_row};
      for (std::size_t first = rows.begin; first < rows.end; first += group_) {
        body(Span{first, std::min(first + group_, rows.end)}, work);
      }
    });
  }

  void decompose() const {
    parallel_for(plan_.basis_.size() - plan_.special_, degree_, [&](Span rows) {
      const Scratch spare(1, degree_, Contents::kPublic);
      const Digit* digit = plan_.digits_.data();
      for (std::size_t i = rows.begin; i < rows.end; ++i) {
        const std::size_t row = plan_.special_ + i;
        while (row >= digit->rows.end) ++digit;
        const std::size_t place = digit->conversion.place(row - digit->rows.begin);
        plan_.basis_[row].load_inverse(source_(2, item_, i, spare[0]),
                                       digits_[digit->first_place + place]);
      }
    });
    for (const Digit& digit : plan_.digits_) digit.conversion.digitize(digits_[digit.first_place]);
  }

  // Raises every digit to the basis rows `row_of(i)`, leaving the NTTs to `transform`.
  template <class RowOf>
  void convert(Span group, RowOf row_of, const Workspace& work) const {
    for (std::size_t j = 0; j < plan_.digits_.size(); ++j) {
      const Digit& digit = plan_.digits_[j];
      for_each_span(degree_, [&](Span span) {
        for (std::size_t i = group.begin; i < group.end; ++i) {
          if (digit.rows.begin <= row_of(i) && row_of(i) < digit.rows.end) continue;
          digit.conversion.evaluate(digits_[digit.first_place], row_of(i),
                                    work.raised(i - group.begin, j), span);
        }
      });
    }
  }

  void transform(std::size_t i, std::size_t row, const Workspace& work) const {
    const Modulus& q = plan_.basis_[row];
    for (std::size_t j = 0; j < plan_.digits_.size(); ++j) {
      if (plan_.digits_[j].rows.begin <= row && row < plan_.digits_[j].rows.end) {
        q(&RowKernels::load, addend(2, row, work), work.raised(i, j));
      } else {
        q(&RowKernels::forward, work.raised(i, j));
      }
    }
  }

  // Puts the key product of `span` at the start of `sums`.
  void multiply_key(const Key& key, std::size_t i, std::size_t row, Span span,
                    const Workspace& work, Work* const* sums) const {
    const Modulus& q = plan_.basis_[row];
    const std::size_t count = plan_.digits_.size();
    const Work* raised[kMostPrimes];
    const void* halves[2][kMostPrimes];
    for (std::size_t j = 0; j < count; ++j) {
      raised[j] = work.raised(i, j) + span.begin;
      for (int c : {0, 1}) halves[c][j] = q.advance(key.halves[c][j](0, row), span.begin);
    }
    const KeyRows rows{raised, {halves[0], halves[1]}, count};
    q(&RowKernels::key_product, rows, span.end - span.begin, sums);
  }

  const void* addend(int component, std::size_t row, const Workspace& work) const {
    if (row < plan_.special_) return nullptr;
    return source_(component, item_, row - plan_.special_, work.spare());
  }

  const KeySwitch& plan_;
  const Source& source_;
  const std::size_t degree_;
  std::size_t item_ = 0;

 private:
  // Rows are converted a few at a time, as reading the digits again for each would cost more than
  // the arithmetic.
  static constexpr std::size_t kRaisedRows = 12;

  const std::size_t group_;
  const Scratch digits_;
};

}  // namespace ringloom
