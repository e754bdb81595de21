#include "conversion.hpp"

#include "pointwise.hpp"
#include "require.hpp"

namespace ringloom {
namespace {

using std::size_t;

// Several items are done at once, so that few rows still keep all threads busy.
constexpr size_t kItemsAtOnce = 8;

std::vector<std::uint64_t> inverses_of(const Basis& divisor, const Basis& kept, bool negated) {
  std::vector<std::uint64_t> inverses;
  for (size_t row = 0; row < kept.size(); ++row) {
    const std::uint64_t inverse = kept[row].invert(divisor.product_modulo(kept[row]));
    inverses.push_back(negated ? kept[row].value() - inverse : inverse);
  }
  return inverses;
}

// Calls load(modulus, item, row, work) on each source row, and then store(modulus, item, row, work)
// with each converted row.
template <class Load, class Store>
void convert_items(const Conversion& conversion, size_t items, Load load, Store store) {
  const size_t rows = conversion.digit_rows(), degree = conversion.from().degree();
  const Scratch digits(rows * std::min(items, kItemsAtOnce), degree);
  for (size_t first = 0; first < items; first += kItemsAtOnce) {
    const size_t count = std::min(kItemsAtOnce, items - first);
    for_each_row(conversion.from(), count, 0, [&](const Modulus& q, size_t i, size_t row, auto&) {
      load(q, first + i, row, digits[i * rows + conversion.place(row)]);
    });
    conversion.digitize(digits[0], count);
    for_each_row(conversion.to(), count, 1, [&](const Modulus& q, size_t i, size_t row, auto& w) {
      conversion.evaluate(digits[i * rows], row, w[0], q.whole());
      store(q, first + i, row, w[0]);
    });
  }
}

}  // namespace

Conversion::Conversion(Basis from, Basis to, std::uint64_t source_scale,
                       const std::vector<std::uint64_t>& factors)
    : from_(std::move(from)), to_(std::move(to)), places_{0} {
  require(from_.same_ring(to_), "a conversion stays within one ring and word size");
  for (size_t row = 0; row < from_.size(); ++row) {
    const Modulus& q = from_[row];
    const std::uint64_t inverse = row ? q.invert(from_.rows({0, row}).product_modulo(q)) : 1;
    digit_factors_.push_back(q.constant(q.multiply(inverse, q.invert(source_scale))));
    digit_weights_.push_back(weights(q, row, q.value() - inverse));
    places_.push_back(places_.back() + (q.value() >> kDoubleBits ? 2 : 1));
  }
  for (size_t row = 0; row < to_.size(); ++row) {
    target_weights_.push_back(weights(to_[row], from_.size(), factors.empty() ? 1 : factors[row]));
  }
}

// `factor` times the weight, modulo q, of each digit of the first `rows` source primes.
std::vector<Work> Conversion::weights(const Modulus& q, size_t rows, std::uint64_t factor) const {
  std::vector<Work> result;
  for (size_t row = 0; row < rows; factor = q.multiply(factor, from_[row++].value())) {
    result.push_back(q.constant(factor));
    if (from_[row].value() >> kDoubleBits) {
      result.push_back(q.constant(q.multiply(factor, 1 << kSplitBits)));
    }
  }
  return result;
}

void Conversion::digitize(Work* digits, size_t count) const {
  const size_t degree = from_.degree(), stride = Scratch::stride_for(degree);
  const size_t size = std::min(degree, kConversionSpan), spans = degree / size;
  parallel_for(count * spans, size * from_.size(), [&](Span tasks) {
    for (size_t task = tasks.begin; task < tasks.end; ++task) {
      Work* rows = digits + task / spans * digit_rows() * stride;
      const Span span{task % spans * size, task % spans * size + size};
      for (size_t row = 0; row < from_.size(); ++row) {
        const Digits earlier{rows, stride, digit_weights_[row].data(), place(row)};
        from_[row](&RowKernels::next_digit, earlier, digit_factors_[row],
                   rows + place(row) * stride, span);
      }
    }
  });
}

void Conversion::evaluate(const Work* digits, size_t target, Work* out, Span span) const {
  const size_t stride = Scratch::stride_for(from_.degree());
  const Digits all{digits, stride, target_weights_[target].data(), digit_rows()};
  to_[target](&RowKernels::evaluate, all, out, span);
}

void Conversion::apply(const Tensor& x, const Tensor& out) const {
  const Rows result(out, to_), xs(x, result, from_.size());
  convert_items(
      *this, result.items(),
      [&](const Modulus& q, size_t item, size_t row, Work* work) {
        q(&RowKernels::load, xs(item, row), work);
      },
      [&](const Modulus& q, size_t item, size_t row, Work* work) {
        q.combine({.plain = work}, result(item, row));
      });
}

Division::Division(const Basis& basis, Span kept)
    : kept_(kept),
      inverses_(inverses_of(basis.without(kept), basis.rows(kept), false)),
      remainder_(basis.without(kept), basis.rows(kept), basis.degree(),
                 inverses_of(basis.without(kept), basis.rows(kept), true)) {}

void Division::apply(const Tensor& x, const Tensor& out) const {
  const Rows result(out, kept()), xs(x, result, kept().size() + dropped().size());
  convert_items(
      remainder_, result.items(),
      [&](const Modulus& q, size_t item, size_t row, Work* work) {
        q.load_inverse(xs(item, row_of_dropped(row)), work);
      },
      [&](const Modulus& q, size_t item, size_t row, Work* work) {
        q(&RowKernels::forward, work);
        const void* words = xs(item, row_of_kept(row));
        q.combine({.plain = work, .words = words, .words_factor = q.constant(inverse(row))},
                  result(item, row));
      });
}

}  // namespace ringloom
