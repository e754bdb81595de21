// Rotations that stay over QP. An automorphism maps each aligned span of a row to another, so all
// baby steps of a span are made, weighted and summed while they are in cache.
#include <cstring>

#include "raising.hpp"
#include "require.hpp"

namespace ringloom {

using std::size_t;

class KeySwitch::Hoisting : Raising {
 public:
  // `first` is component 0: over QP as it stands, or else over Q, to be multiplied by P.
  Hoisting(const KeySwitch& plan, const Source& source, const std::vector<Key>& keys,
           const Rows& first, bool first_is_raised)
      : Raising(plan, source),
        keys_(keys),
        first_(first),
        first_is_raised_(first_is_raised),
        size_(std::min<size_t>(degree_, 2048)) {}

  // Calls use(item, row, span, babies), where babies[2 k + c] is that span of component c under
  // key k, as words. Those of P x come after the last key's.
  template <class Use>
  void run(size_t items, Use use) {
    for (item_ = 0; item_ < items; ++item_) {
      if (!keys_.empty()) decompose();
      for_each_group(plan_.basis_.size(), [&](Span group, const Workspace& work) {
        const Scratch babies(2 * keys_.size() + 2, size_, Contents::kPublic);
        if (!keys_.empty()) convert(group, [](size_t row) { return row; }, work);
        for (size_t row = group.begin; row < group.end; ++row) {
          if (!keys_.empty()) transform(row - group.begin, row, work);
          for (size_t begin = 0; begin < degree_; begin += size_) {
            make_babies(row - group.begin, row, begin, work, babies);
            use(item_, row, Span{begin, begin + size_}, babies);
          }
        }
      });
    }
  }

 private:
  void make_babies(size_t i, size_t row, size_t begin, const Workspace& work,
                   const Scratch& babies) const {
    const Modulus& q = plan_.basis_[row];
    const Work factor = q.constant(first_is_raised_ ? 1 : plan_.special_product_[row]);
    const void* x[] = {nullptr, first_is_raised_ ? nullptr : addend(2, row, work)};
    if (first_is_raised_ || row >= plan_.special_) {
      x[0] = first_(item_, first_is_raised_ ? row : row - plan_.special_);
    }
    Work* const sums[] = {work.sum(0), work.sum(1)};
    for (size_t k = 0; k < keys_.size(); ++k) {
      const std::uint32_t* sources = keys_[k].automorphism->sources() + begin;
      const size_t from = sources[0] & ~(size_ - 1);
      multiply_key(keys_[k], i, row, {from, from + size_}, work, sums);
      for (int c : {0, 1}) {
        const Sum baby{sums[c], nullptr, 0, c ? nullptr : q.advance(x[0], from), factor, sources};
        q(&RowKernels::combine, baby, babies[2 * k + c], Span{0, size_});
      }
    }
    if (first_is_raised_) return;
    for (int c : {0, 1}) {
      const Sum itself{.words = q.advance(x[c], begin), .words_factor = factor};
      q(&RowKernels::combine, itself, babies[2 * keys_.size() + c], Span{0, size_});
    }
  }

  const std::vector<Key>& keys_;
  const Rows& first_;
  const bool first_is_raised_;
  const size_t size_;
};

void KeySwitch::hoisted_sums(const Tensor& x, const Tensor& diagonals,
                             const std::vector<Tensor>& keys, const Automorphisms& automorphisms,
                             const std::vector<std::pair<size_t, int>>& terms,
                             const std::vector<Tensor>& out) const {
  require(!out.empty() && keys.size() == automorphisms.size(), "each key needs its automorphism");
  struct Result {
    Rows components[2];
    std::vector<size_t> babies;
    std::vector<Rows> diagonals;
  };
  std::vector<Result> results;
  for (const Tensor& sum : out) {
    require(sum.rank == out[0].rank && sum.shape == out[0].shape, "results need one shape");
    results.push_back({{{sum[0], basis_}, {sum[1], basis_}}, {}, {}});
  }
  const Rows& like = results[0].components[0];
  const int shift = repeat_bits(diagonals, basis_);
  for (size_t d = 0; d < terms.size(); ++d) {
    const auto [sum, key] = terms[d];
    require(sum < out.size() && key < static_cast<int>(keys.size()), "a term is out of range");
    results[sum].babies.push_back(key < 0 ? keys.size() : key);
    results[sum].diagonals.emplace_back(diagonals[d], like, basis_.size(), basis_.word_bytes(),
                                        shift);
  }
  std::vector<Key> checked;
  for (size_t k = 0; k < keys.size(); ++k) {
    require(automorphisms[k] != nullptr, "each key needs its automorphism");
    checked.push_back(key(keys[k], automorphisms[k].get(), like));
  }
  for (const Result& result : results) require(!result.babies.empty(), "each sum needs a term");

  const size_t q_rows = basis_.size() - special_;
  const Rows x0(x[0], like, q_rows), x1(x[1], like, q_rows);
  const Source source = [&](int, size_t item, size_t row, void*) { return x1(item, row); };
  const auto weigh = [&](size_t item, size_t row, Span span, const Scratch& babies) {
    const Modulus& q = basis_[row];
    std::vector<const void*> xs, ys;
    for (const Result& result : results) {
      ys.clear();
      for (const Rows& d : result.diagonals)
        ys.push_back(q.advance(d(0, row), span.begin >> shift));
      for (int c : {0, 1}) {
        xs.clear();
        for (size_t baby : result.babies) xs.push_back(babies[2 * baby + c]);
        const Products products{xs.data(), ys.data(), xs.size(), span.end - span.begin, shift};
        q(&RowKernels::sum_products, products,
          q.advance(result.components[c](item, row), span.begin));
      }
    }
  };
  Hoisting(*this, source, checked, x0, false).run(like.items(), weigh);
}

void KeySwitch::raised_rotate(const std::shared_ptr<Automorphism>& automorphism, const Tensor& x0,
                              const Tensor& x1, const Tensor& switching_key,
                              const Tensor& out) const {
  require(automorphism != nullptr, "the key needs its automorphism");
  const Rows result[] = {{out[0], basis_}, {out[1], basis_}};
  const Rows first(x0, result[0], basis_.size()), second(x1, result[0], basis_.size() - special_);
  const std::vector keys{key(switching_key, automorphism.get(), result[0])};
  const Source source = [&](int, size_t item, size_t row, void*) { return second(item, row); };
  const auto store = [&](size_t item, size_t row, Span span, const Scratch& babies) {
    for (int c : {0, 1}) {
      std::memcpy(basis_[row].advance(result[c](item, row), span.begin), babies[c],
                  (span.end - span.begin) * basis_.word_bytes());
    }
  };
  Hoisting(*this, source, keys, first, true).run(result[0].items(), store);
}

}  // namespace ringloom
