// conversion.hpp defines the terms: mixed-radix digits, weights, blocks, columns and an NTT's top.
#include "conversion.hpp"

#include <numeric>

#include "require.hpp"
#include "sweep.hpp"

namespace ringloom {
namespace {

using std::size_t;

// `apply` converts this many coefficients at a time, so that their digits stay in L1.
constexpr size_t kSpan = 256;
// A task of `convert_between_ntts` takes kFetchedColumns adjacent columns, which are prefetched
// together, and converts them kTile at a time. Fetching fewer would waste memory bandwidth.
constexpr size_t kTile = 64, kFetchedColumns = 128;

// Returns how many terms a sum of digits modulo q may add from one reduction to the next.
// `sizes[i]` bounds the magnitude of term i, a digit times its weight, in units of 2^51 * q.
//
// The kernels take at most 12 terms between reductions, and these must add up to less than 0.99
// units (see `Digits` in row_kernels.hpp). A stored digit is at most 2^49 and a weight at most
// q / 2, so a term is at most 1/8 of a unit, and the result is at least 7.
size_t longest_run(const std::vector<double>& sizes) {
  const auto fits = [&](size_t run) {
    for (size_t i = 0; i < sizes.size(); i += run) {
      const auto end = sizes.begin() + std::min(i + run, sizes.size());
      if (std::accumulate(sizes.begin() + i, end, 0.0) >= 0.99) return false;
    }
    return true;
  };
  size_t run = 12;
  while (!fits(run)) --run;
  return run;
}

Columns column_range(const Columns& row, size_t first, size_t width) {
  return {row.first + first, row.pitch, width};
}

void prefetch_columns(const BaseConversion& conversion, size_t first, size_t width,
                      Lookahead& next) {
  for (const auto* rows : {&conversion.from, &conversion.to}) {
    for (const Columns& row : *rows) {
      for (size_t block = 0; row.first && block < kBlocks; ++block) {
        next.add(row.first + block * row.pitch + first, width * sizeof(Value));
      }
    }
  }
}

// Converts the columns [first, first + width). `tile` is scratch with `digit_rows()` rows for the
// digits, and one more in which each target row is summed.
void convert_columns(const BaseConversion& conversion, size_t first, size_t width,
                     const Scratch& tile, Prefetch* prefetch) {
  const ConversionPlan& plan = *conversion.plan;
  const Span all{0, kBlocks * width};
  const size_t stride = Scratch::stride_for(all.end);
  for (size_t row = 0; row < conversion.from.size(); ++row) {
    plan.from()[row](&RowKernels::inverse_top, column_range(conversion.from[row], first, width),
                     Columns{tile[plan.digit_row(row)], width, width}, prefetch);
  }
  plan.digitize(tile[0], stride, all, prefetch);
  const Columns sum{tile[plan.digit_rows()], width, width};
  for (size_t row = 0; row < conversion.to.size(); ++row) {
    if (!conversion.to[row].first) continue;
    plan.evaluate(tile[0], stride, row, sum.first, all, prefetch);
    plan.to()[row](&RowKernels::forward_top, sum, column_range(conversion.to[row], first, width),
                   prefetch);
  }
}

}  // namespace

ConversionPlan::ConversionPlan(Basis from, Basis to, std::uint64_t source_scale,
                               const std::vector<std::uint64_t>& factors, const Primes& divisors)
    : from_(std::move(from)), to_(std::move(to)), first_digit_rows_{0} {
  require(from_.same_ring(to_),
          "the two bases of a conversion must have the same degree and word size");
  for (size_t row = 0; row < from_.size(); ++row) {
    const Modulus& q = from_[row];
    const std::uint64_t inverse = row ? q.invert(from_.rows({0, row}).product_modulo(q)) : 1;
    const std::uint64_t scale = q.multiply(source_scale, q.product(divisors));
    digit_factors_.push_back(q.constant(q.multiply(inverse, q.invert(scale))));
    digit_weights_.push_back(weights(q, row, q.value() - inverse));
    first_digit_rows_.push_back(first_digit_rows_.back() + (q.value() >> kDoubleBits ? 2 : 1));
  }
  for (size_t row = 0; row < to_.size(); ++row) {
    target_weights_.push_back(weights(to_[row], from_.size(), factors.empty() ? 1 : factors[row]));
  }
}

ConversionPlan ConversionPlan::to_digits(const Basis& basis) {
  ConversionPlan made(basis, basis, 1);
  for (size_t row = 0; row < basis.size(); ++row) {
    made.target_weights_[row] = made.weights(basis[row], row + 1, 1, row);
  }
  return made;
}

ConversionPlan::Weights ConversionPlan::weights(const Modulus& q, size_t rows, std::uint64_t factor,
                                                size_t first) const {
  std::vector<Value> constants(digit_row(first));
  std::vector<double> sizes(digit_row(first));
  const auto add = [&](std::uint64_t weight, double digit) {
    constants.push_back(q.constant(weight));
    sizes.push_back(std::min(weight, q.value() - weight) * digit / (0x1p51 * q.value()));
  };
  for (size_t row = first; row < rows; factor = q.multiply(factor, from_[row++].value())) {
    const bool wide = from_[row].value() >> kDoubleBits;
    // A prime above 2^50 has its digit in two rows, as low + 2^kSplitBits * high.
    add(factor, wide ? 1 << kSplitBits : from_[row].value() / 2);
    if (wide) add(q.multiply(factor, 1 << kSplitBits), 1 << kSplitBits);
  }
  return {constants, longest_run(sizes)};
}

void ConversionPlan::digitize(Value* digits, size_t stride, Span span, Prefetch* prefetch) const {
  for (size_t row = 0; row < from_.size(); ++row) {
    from_[row](&RowKernels::next_digit, digit_weights_[row].on(digits, stride), digit_factors_[row],
               digits + digit_row(row) * stride, span, prefetch);
  }
}

void ConversionPlan::evaluate(const Value* digits, size_t stride, size_t target, Value* out,
                              Span span, Prefetch* prefetch) const {
  to_[target](&RowKernels::evaluate, target_weights_[target].on(digits, stride), out, span,
              prefetch);
}

void ConversionPlan::apply(const Tensor& x, const Tensor& out) const {
  const Rows result(out, to_), xs(x, result, from_.size());
  const size_t size = std::min(from_.degree(), kSpan), spans = from_.degree() / size;
  parallel_for(result.items() * spans, size * (from_.size() + to_.size()), [&](Tasks& tasks) {
    const Scratch tile(digit_rows() + 1, size);
    const size_t stride = Scratch::stride_for(size);
    Value* const sum = tile[digit_rows()];
    Prefetch none;
    for (size_t task; tasks.take(task);) {
      const size_t item = task / spans, begin = task % spans * size;
      for (size_t row = 0; row < from_.size(); ++row) {
        from_[row].load(from_[row].advance(xs(item, row), begin), tile[digit_row(row)], size);
      }
      digitize(tile[0], stride, {0, size}, &none);
      for (size_t row = 0; row < to_.size(); ++row) {
        evaluate(tile[0], stride, row, sum, {0, size}, &none);
        to_[row].combine({.plain = sum}, to_[row].advance(result(item, row), begin), size);
      }
    }
  });
}

void convert_between_ntts(const std::vector<BaseConversion>& conversions) {
  const size_t block = conversions[0].from[0].width, width = std::min(block, kTile);
  const size_t run = std::min(block, kFetchedColumns), runs = block / run;
  const size_t count = conversions.size() * runs,
               rows = conversions[0].from.size() + conversions[0].to.size();
  size_t digits = 0;
  for (const BaseConversion& each : conversions) digits = std::max(digits, each.plan->digit_rows());
  parallel_for(count, kBlocks * run * rows, [&](Tasks& tasks) {
    const Scratch tile(digits + 1, kBlocks * width);
    Lookahead lookahead;
    for (size_t task; tasks.take(task);) {
      Prefetch* prefetch = lookahead.begin_step([&](Lookahead& next) {
        if (block < kMinPrefetchedChunk || task + 1 == count) return;
        prefetch_columns(conversions[(task + 1) / runs], (task + 1) % runs * run, run, next);
      });
      for (size_t at = 0; at < run; at += width) {
        convert_columns(conversions[task / runs], task % runs * run + at, width, tile, prefetch);
      }
    }
  });
}

}  // namespace ringloom
