// Key product, automorphism and weighted sums of all baby steps in one kernel. A thread owns one
// entry of the results, and gathers each baby step's entry where its automorphism has it.
//
// Bounds in doubles: a sum is reduced before every eighth term, and each term is at most 3q/4.
#include "grid.cuh"
#include "launches.hpp"

namespace ringloom {
namespace {

constexpr int kBabies = 16, kSums = 4;

struct Baby {
  const void* key;  // null for P x itself
  std::int64_t half_stride, digit_stride, row_stride;
  std::uint32_t element;
  int diagonals[kSums];  // this step's diagonal in each sum, or -1
};

struct Hoisted {
  Extent extent;
  View raised, x[2], out[kSums][2];
  const void* diagonals;  // null for weights of 1
  std::int64_t raised_stride, diagonal_stride, diagonal_row_stride;
  Baby babies[kBabies];
  int baby_count, sum_count, digits, special, shift, log_tile;
  bool first_is_raised, continues;
};

template <class A>
__global__ void __launch_bounds__(kMostThreads) hoisted_kernel(const __grid_constant__ Hoisted p) {
  using Word = typename A::Word;
  using Value = typename A::Value;
  const Place place(p.extent, p.log_tile);
  const Row& row = place.prime();
  const A f(row);
  const std::uint32_t index = place.tile * blockDim.x + threadIdx.x;
  const int q_row = static_cast<int>(place.row) - p.special;
  const bool has_first = p.first_is_raised || q_row >= 0;
  const Word* x0 = place.at<Word>(p.x[0], p.first_is_raised ? place.row : has_first ? q_row : 0);
  const Word *x1 = place.at<Word>(p.x[1], q_row >= 0 ? q_row : 0),
             *raised = place.at<Word>(p.raised);
  const Value factor = A::raw(static_cast<Word>(row.factor));

  Value sums[kSums][2] = {};
  for (int b = 0; b < p.baby_count; ++b) {
    const Baby& baby = p.babies[b];
    const std::uint32_t from = permuted(index, baby.element, p.extent.log_n);
    Value pair[2] = {};
    if (baby.key) {
      const Word* key = static_cast<const Word*>(baby.key) + place.row * baby.row_stride + from;
      for (int j = 0; j < p.digits; ++j, key += baby.digit_stride) {
        const Value digit =
            A::from_word(j == row.digit ? x1[from] : raised[j * p.raised_stride + from]);
        accumulate(f, j, pair[0], digit, __ldcs(key));
        accumulate(f, j, pair[1], digit, __ldcs(key + baby.half_stride));
      }
      for (Value& x : pair) x = f.finish_products(x);
    } else if (q_row >= 0) {
      pair[1] = f.scale(A::from_word(x1[from]), factor);
    }
    if (has_first) pair[0] = f.add(pair[0], f.scale(A::from_word(x0[from]), factor));
    for (Value& x : pair) x = f.reduce(x);
#pragma unroll
    for (int s = 0; s < kSums; ++s) {
      if (b % 8 == 7) sums[s][0] = f.reduce(sums[s][0]), sums[s][1] = f.reduce(sums[s][1]);
      if (baby.diagonals[s] < 0) continue;
      const std::int64_t at =
          baby.diagonals[s] * p.diagonal_stride + place.row * p.diagonal_row_stride;
      const Word weight =
          p.diagonals ? static_cast<const Word*>(p.diagonals)[at + (index >> p.shift)] : 1;
#pragma unroll
      for (int c = 0; c < 2; ++c) accumulate(f, 0, sums[s][c], pair[c], weight);
    }
  }
#pragma unroll
  for (int s = 0; s < kSums; ++s) {
    if (s >= p.sum_count) break;
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      Word* out = place.at<Word>(p.out[s][c]) + index;
      const Value sum = f.finish_products(sums[s][c]);
      *out = f.to_word(p.continues ? f.add(sum, A::from_word(*out)) : sum);
    }
  }
}

Baby baby_of(const Layout& layout, const Tensor& key, std::uint32_t element, int digits) {
  require(key.shape.size() == 4 && key.shape[0] == 2 && key.shape[1] >= digits,
          "a key needs two halves of enough digits");
  const View rows = layout.operand(key[0][0]);
  return {rows.data, key.strides[0], key.strides[1], rows.row_stride, element};
}

}  // namespace

void hoisted_sums(const Context& context, const Tensor& rows, const Optional& raised,
                  const Tensor& x0, const Tensor& x1, const std::vector<Tensor>& keys,
                  const std::vector<std::uint32_t>& elements, const Optional& diagonals,
                  const std::vector<std::vector<int>>& choices, const std::vector<Tensor>& out) {
  require(!out.empty() && keys.size() == elements.size() && (raised || keys.empty()) &&
              choices.size() >= keys.size() && choices.size() <= keys.size() + 1 &&
              !choices.empty(),
          "expected results, and an automorphism, digits and diagonals for each key");
  const Layout layout(context, rows, out[0][0]);
  Hoisted p{layout.extent()};
  p.special = static_cast<int>(out[0].from_end(2) - x1.from_end(2));
  require(p.special > 0 && x1.from_end(2) > 0, "Q follows the special primes");
  p.first_is_raised = x0.from_end(2) == out[0].from_end(2);
  p.x[0] = layout.operand(x0, p.first_is_raised ? -1 : x1.from_end(2));
  p.x[1] = layout.operand(x1, x1.from_end(2));
  p.raised = raised ? layout.operand((*raised)[0]) : View{x1.data};
  p.raised_stride = raised ? raised->strides[0] : 0;
  p.digits = raised ? static_cast<int>(raised->shape[0]) : 0;
  p.log_tile = std::min(8, p.extent.log_n);
  if (diagonals) {
    require(diagonals->shape.size() == 3, "diagonals have three axes");
    p.shift = layout.repeat_bits(*diagonals);
    const View view =
        layout.view((*diagonals)[0], p.extent.rows, diagonals->from_end(1), context.word_bytes());
    p.diagonals = view.data, p.diagonal_row_stride = view.row_stride;
    p.diagonal_stride = diagonals->strides[0];
  }
  for (const auto& choice : choices) {
    require(choice.size() == out.size() && *std::max_element(choice.begin(), choice.end()) <
                                               (diagonals ? diagonals->shape[0] : 1),
            "each baby step names its diagonal in each sum");
  }

  for (std::size_t sum = 0; sum < out.size(); sum += kSums) {
    p.sum_count = static_cast<int>(std::min<std::size_t>(kSums, out.size() - sum));
    for (int s = 0; s < p.sum_count; ++s) {
      for (int c : {0, 1}) p.out[s][c] = layout.result(out[sum + s][c]);
    }
    for (std::size_t first = 0; first < choices.size(); first += kBabies) {
      p.baby_count = static_cast<int>(std::min<std::size_t>(kBabies, choices.size() - first));
      p.continues = first > 0;
      for (std::size_t b = first; b < first + p.baby_count; ++b) {
        Baby& baby = p.babies[b - first];
        baby =
            b < keys.size() ? baby_of(layout, keys[b], elements[b], p.digits) : Baby{.element = 1};
        for (int s = 0; s < kSums; ++s)
          baby.diagonals[s] = s < p.sum_count ? choices[b][sum + s] : -1;
      }
      const Shape shape{tiles(p.extent, p.log_tile), 1 << p.log_tile};
      with_arithmetic(context, [&](auto a) {
        launch(context, "hoisted sums", hoisted_kernel<decltype(a)>, shape, p);
      });
    }
  }
}

}  // namespace ringloom
