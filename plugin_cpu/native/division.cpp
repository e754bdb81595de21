// division.hpp defines D, the dropped and the kept rows, and the correction. An item is one
// polynomial of a batch.
#include "division.hpp"

#include "sweep.hpp"

namespace ringloom {
namespace {

using std::size_t;

// `apply` takes a batch in groups of items, so that a group stays in L3. A group's operands have at
// most this many residues in all, unless the group is a single item.
constexpr size_t kResiduesAtOnce = 1 << 19;

// Returns 1 / D modulo each kept prime, or -1 / D if `negated`. `divisor` has the primes of D.
std::vector<std::uint64_t> inverses_of(const Basis& divisor, const Basis& kept, bool negated) {
  std::vector<std::uint64_t> inverses;
  for (size_t row = 0; row < kept.size(); ++row) {
    const std::uint64_t inverse = kept[row].invert(divisor.product_modulo(kept[row]));
    inverses.push_back(negated ? kept[row].value() - inverse : inverse);
  }
  return inverses;
}

}  // namespace

Division::Division(const Basis& basis, Span kept)
    : kept_(kept),
      inverses_(inverses_of(basis.without(kept), basis.rows(kept), false)),
      remainder_(basis.without(kept), basis.rows(kept), basis.degree(),
                 inverses_of(basis.without(kept), basis.rows(kept), true)) {}

void Division::apply(const Tensor& x, const Tensor& out) const {
  const size_t rows = kept().size() + dropped().size();
  const Rows result(out, kept()), xs(x, result, rows);
  const size_t count = std::max<size_t>(kResiduesAtOnce / (rows * kept().degree()), 1);
  for (size_t first = 0; first < result.items(); first += count) {
    divide(xs, result, {first, std::min(first + count, result.items())});
  }
}

void Division::divide(const Rows& x, const Rows& out, Span items) const {
  const size_t count = items.end - items.begin, degree = kept().degree(), size = kept()[0].chunk();
  const size_t drops = dropped().size(), keeps = kept().size(), block = degree / kBlocks;
  // A correction takes 8 bytes for each residue. If the result does too, each correction is
  // computed in its own result row. Otherwise the corrections go in `spare`.
  const bool in_place = kept().word_bytes() == sizeof(Value);
  const BlockedRows remainders(count * drops, degree, Contents::kWiped);
  const BlockedRows spare(in_place ? 0 : count * keeps, degree, Contents::kWiped);
  // In `source`, i numbers the dropped rows of all the items, one item after another. In `words`,
  // `result` and `correction`, it numbers the kept rows in the same way.
  const auto source = [&](size_t i) {
    return x(items.begin + i / drops, row_of_dropped(i % drops));
  };
  const auto words = [&](size_t i) { return x(items.begin + i / keeps, row_of_kept(i % keeps)); };
  const auto result = [&](size_t i) { return out(items.begin + i / keeps, i % keeps); };
  const auto correction = [&](size_t i) {
    return in_place ? Columns{static_cast<Value*>(result(i)), block, block} : spare[i];
  };

  // Do the dropped rows' inverse NTTs, except for the last three stages.
  sweep(
      count * drops, degree, size, 0,
      [&](const Chunk& chunk, Lookahead& next) {
        prefetch_inverse(dropped()[chunk.row % drops], source(chunk.row), remainders[chunk.row],
                         chunk, next);
      },
      [&](const Chunk& chunk, ChunkScratch& scratch) {
        load_inverse(dropped()[chunk.row % drops], source(chunk.row), remainders[chunk.row], chunk,
                     scratch);
      });

  // Finish those NTTs, convert [x]_D to the kept primes, and multiply it by -1 / D. Then do the
  // first three stages of the forward NTTs that turn these rows into the corrections.
  std::vector<BaseConversion> conversions(count, {&remainder_, {}, {}});
  for (size_t i = 0; i < count * drops; ++i) conversions[i / drops].from.push_back(remainders[i]);
  for (size_t i = 0; i < count * keeps; ++i) conversions[i / keeps].to.push_back(correction(i));
  convert_between_ntts(conversions);

  // Finish the corrections' forward NTTs, and add x / D.
  sweep(
      count * keeps, degree, size, 0,
      [&](const Chunk& chunk, Lookahead& next) {
        const Modulus& q = kept()[chunk.row % keeps];
        prefetch_forward_roots(q, chunk, next);
        prefetch_words(q, words(chunk.row), chunk, next);
        prefetch_next_block(correction(chunk.row), chunk, next);
      },
      [&](const Chunk& chunk, ChunkScratch& scratch) {
        const Modulus& q = kept()[chunk.row % keeps];
        Value* const values = entry(correction(chunk.row), chunk.begin);
        q.forward_chunk(values, chunk.begin, scratch.prefetch);
        const Sum quotient{.plain = values,
                           .words = q.advance(words(chunk.row), chunk.begin),
                           .words_factor = q.constant(inverse(chunk.row % keeps))};
        q.combine(quotient, q.advance(result(chunk.row), chunk.begin), size);
      });
}

}  // namespace ringloom
