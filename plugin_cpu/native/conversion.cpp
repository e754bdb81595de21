#include "conversion.hpp"

#include <numeric>

#include "require.hpp"
#include "sweep.hpp"

namespace ringloom {
namespace {

using std::size_t;

constexpr size_t kSpan = 256;  // positions whose digits stay in L1
// Columns are converted and fetched in runs of these sizes. Shorter ones waste bandwidth.
constexpr size_t kTile = 64, kFetchedColumns = 128;

// The longest run of products that `Digits` allows, given the size of each over 2^51 q.
size_t longest_run(const std::vector<double>& sizes) {
  const auto fits = [&](size_t run) {
    for (size_t i = 0; i < sizes.size(); i += run) {
      const auto end = sizes.begin() + std::min(i + run, sizes.size());
      if (std::accumulate(sizes.begin() + i, end, 0.0) >= 0.99) return false;
    }
    return true;
  };
  size_t run = 12;
  while (!fits(run)) --run;  // a product is at most 1/8, so 7 fit
  return run;
}

Columns part(const Columns& row, size_t first, size_t width) {
  return {row.first + first, row.pitch, width};
}

void want_columns(const Crossing& crossing, size_t first, size_t width, Lookahead& next) {
  for (const auto* rows : {&crossing.from, &crossing.to}) {
    for (const Columns& row : *rows) {
      for (size_t block = 0; row.first && block < kBlocks; ++block) {
        next.add(row.first + block * row.pitch + first, width * sizeof(Work));
      }
    }
  }
}

void cross_columns(const Crossing& crossing, size_t first, size_t width, const Scratch& tile,
                   Prefetch* prefetch) {
  const Conversion& conversion = *crossing.conversion;
  const Span all{0, kBlocks * width};
  const size_t stride = Scratch::stride_for(all.end);
  for (size_t row = 0; row < crossing.from.size(); ++row) {
    conversion.from()[row](&RowKernels::inverse_top, part(crossing.from[row], first, width),
                           Columns{tile[conversion.place(row)], width, width}, prefetch);
  }
  conversion.digitize(tile[0], stride, all, prefetch);
  const Columns sum{tile[conversion.digit_rows()], width, width};
  for (size_t row = 0; row < crossing.to.size(); ++row) {
    if (!crossing.to[row].first) continue;
    conversion.evaluate(tile[0], stride, row, sum.first, all, prefetch);
    conversion.to()[row](&RowKernels::forward_top, sum, part(crossing.to[row], first, width),
                         prefetch);
  }
}

}  // namespace

Conversion::Conversion(Basis from, Basis to, std::uint64_t source_scale,
                       const std::vector<std::uint64_t>& factors, const Primes& divisors)
    : from_(std::move(from)), to_(std::move(to)), places_{0} {
  require(from_.same_ring(to_), "a conversion stays within one ring and word size");
  for (size_t row = 0; row < from_.size(); ++row) {
    const Modulus& q = from_[row];
    const std::uint64_t inverse = row ? q.invert(from_.rows({0, row}).product_modulo(q)) : 1;
    const std::uint64_t scale = q.multiply(source_scale, q.product(divisors));
    digit_factors_.push_back(q.constant(q.multiply(inverse, q.invert(scale))));
    digit_weights_.push_back(weights(q, row, q.value() - inverse));
    places_.push_back(places_.back() + (q.value() >> kDoubleBits ? 2 : 1));
  }
  for (size_t row = 0; row < to_.size(); ++row) {
    target_weights_.push_back(weights(to_[row], from_.size(), factors.empty() ? 1 : factors[row]));
  }
}

Conversion Conversion::to_digits(const Basis& basis) {
  Conversion made(basis, basis, 1);
  for (size_t row = 0; row < basis.size(); ++row) {
    made.target_weights_[row] = made.weights(basis[row], row + 1, 1, row);
  }
  return made;
}

// Weights modulo q for the digits of the first `rows` source primes. Digit `first` has `factor`,
// and earlier ones have none.
Conversion::Weights Conversion::weights(const Modulus& q, size_t rows, std::uint64_t factor,
                                        size_t first) const {
  std::vector<Work> constants(place(first));
  std::vector<double> sizes(place(first));
  const auto add = [&](std::uint64_t weight, double digit) {
    constants.push_back(q.constant(weight));
    sizes.push_back(std::min(weight, q.value() - weight) * digit / (0x1p51 * q.value()));
  };
  for (size_t row = first; row < rows; factor = q.multiply(factor, from_[row++].value())) {
    const bool wide = from_[row].value() >> kDoubleBits;
    add(factor, wide ? 1 << kSplitBits : from_[row].value() / 2);
    if (wide) add(q.multiply(factor, 1 << kSplitBits), 1 << kSplitBits);
  }
  return {constants, longest_run(sizes)};
}

void Conversion::digitize(Work* digits, size_t stride, Span span, Prefetch* prefetch) const {
  for (size_t row = 0; row < from_.size(); ++row) {
    from_[row](&RowKernels::next_digit, digit_weights_[row].on(digits, stride), digit_factors_[row],
               digits + place(row) * stride, span, prefetch);
  }
}

void Conversion::evaluate(const Work* digits, size_t stride, size_t target, Work* out, Span span,
                          Prefetch* prefetch) const {
  to_[target](&RowKernels::evaluate, target_weights_[target].on(digits, stride), out, span,
              prefetch);
}

void Conversion::apply(const Tensor& x, const Tensor& out) const {
  const Rows result(out, to_), xs(x, result, from_.size());
  const size_t size = std::min(from_.degree(), kSpan), spans = from_.degree() / size;
  parallel_for(result.items() * spans, size * (from_.size() + to_.size()), [&](Tasks& tasks) {
    const Scratch tile(digit_rows() + 1, size);
    const size_t stride = Scratch::stride_for(size);
    Work* const sum = tile[digit_rows()];
    Prefetch none;
    for (size_t task; tasks.take(task);) {
      const size_t item = task / spans, begin = task % spans * size;
      for (size_t row = 0; row < from_.size(); ++row) {
        from_[row].load(from_[row].advance(xs(item, row), begin), tile[place(row)], size);
      }
      digitize(tile[0], stride, {0, size}, &none);
      for (size_t row = 0; row < to_.size(); ++row) {
        evaluate(tile[0], stride, row, sum, {0, size}, &none);
        to_[row].combine({.plain = sum}, to_[row].advance(result(item, row), begin), size);
      }
    }
  });
}

void cross(const std::vector<Crossing>& crossings) {
  const size_t block = crossings[0].from[0].width, width = std::min(block, kTile);
  const size_t run = std::min(block, kFetchedColumns), runs = block / run;
  const size_t count = crossings.size() * runs,
               rows = crossings[0].from.size() + crossings[0].to.size();
  size_t digits = 0;
  for (const Crossing& each : crossings) digits = std::max(digits, each.conversion->digit_rows());
  parallel_for(count, kBlocks * run * rows, [&](Tasks& tasks) {
    const Scratch tile(digits + 1, kBlocks * width);
    Lookahead lookahead;
    for (size_t task; tasks.take(task);) {
      Prefetch* prefetch = lookahead.begin_step([&](Lookahead& next) {
        if (block < kLeastFetched || task + 1 == count) return;
        want_columns(crossings[(task + 1) / runs], (task + 1) % runs * run, run, next);
      });
      for (size_t at = 0; at < run; at += width) {
        cross_columns(crossings[task / runs], task % runs * run + at, width, tile, prefetch);
      }
    }
  });
}

}  // namespace ringloom
