// The inner sums of a baby-step giant-step linear transform, in one kernel. A baby step is a
// rotation of the ciphertext x with no mod-down, and an inner sum adds up baby steps times
// plaintext diagonals. launches.hpp gives the equation.
//
// A thread computes the same two adjacent entries of every sum. For each baby step, it does the key
// product only at the two entries that the automorphism moves to its own. So no baby step is ever
// stored in memory. The template parameter A is one of the classes in arithmetic.cuh, where
// `accumulate` explains why the sums stay exact.
#include "grid.cuh"
#include "launches.hpp"
#include "pairs.cuh"

namespace ringloom {
namespace {

// The most baby steps and sums in one launch. Larger transforms take several launches.
constexpr int kBabyStepsInLaunch = 16, kSumsInLaunch = 4;

// One baby step: its key, the key's strides in words, and its Galois element. A key is
// `[2, digit, limb, N]`, and a half is one index of its first axis.
struct BabyStep {
  const void* key;  // Null for the unrotated step, which is Row::factor * x.
  std::int64_t half_stride, digit_stride, row_stride;
  std::uint32_t element;
  int diagonals[kSumsInLaunch];  // For each sum, the index of this step's diagonal, or -1.
};

struct HoistedArguments {
  Extent extent;
  View raised, x[2], diagonals, out[kSumsInLaunch][2];
  std::int64_t raised_stride, diagonal_stride;  // From one digit or diagonal to the next.
  BabyStep baby_steps[kBabyStepsInLaunch];
  // Row 0 of x has the prime of row `first_of_x` of the result. Each word of a diagonal stands for
  // 2^shift consecutive entries that are equal. A thread block handles 2^log_tile entries of a row.
  int baby_count, sum_count, digits, first_of_x, shift, log_tile;
  bool adds_to_out;  // Whether an earlier launch left partial sums in `out`.
};

// A thread's two adjacent entries, as the argument `positions` of the functions in pairs.cuh.
struct OnePair {
  std::uint32_t first;
  __device__ std::uint32_t index(int k) const { return first + k; }
};

template <class A>
__global__ void __launch_bounds__(kMaxThreads, 2)
    hoisted_kernel(const __grid_constant__ HoistedArguments p) {
  using Word = typename A::Word;
  using Value = typename A::Value;
  const BlockPosition block(p.extent, p.log_tile);
  const Row& row = block.table_row();
  const A f(row);
  const OnePair own{2 * (block.tile * blockDim.x + threadIdx.x)};
  const int row_of_x = static_cast<int>(block.row) - p.first_of_x;
  const Word* x0 = row_of_x >= 0 ? block.row_of<Word>(p.x[0], row_of_x) : nullptr;
  const Word* x1 = row_of_x >= 0 ? block.row_of<Word>(p.x[1], row_of_x) : nullptr;
  const Word* raised = p.digits ? block.row_of<Word>(p.raised) : nullptr;
  const Word* diagonals = block.row_of<Word>(p.diagonals);
  const Value factor = constant_at<A>(row.factor);

  // The indices are the sum, the component and the entry of the pair.
  Value sums[kSumsInLaunch][2][2] = {};
  for (int b = 0; b < p.baby_count; ++b) {
    const BabyStep& baby = p.baby_steps[b];
    const std::uint32_t from = automorphism_source(own.first, baby.element, p.extent.log_n);
    Value step[2][2] = {};  // The indices are the component and the entry.
    if (baby.key) {
      const Word* key = static_cast<const Word*>(baby.key) + block.row * baby.row_stride;
      for (int j = 0; j < p.digits; ++j, key += baby.digit_stride) {
        Value digit[2], half[2][2];
        load_pair<A>(j == row.digit ? x1 : raised + j * p.raised_stride, from, digit[0], digit[1]);
#pragma unroll
        for (int c = 0; c < 2; ++c) {
          load_pair<A, Reuse::kNone>(key + c * baby.half_stride, from, half[c][0], half[c][1]);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          accumulate(f, j, step[i / 2][i % 2], digit[i % 2], half[i / 2][i % 2]);
        }
      }
    }
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      Value addend[2] = {};
      if (x0 && (c == 0 || !baby.key)) load_pair<A>(c ? x1 : x0, from, addend[0], addend[1]);
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        step[c][k] = f.reduce(f.add(f.finish_products(step[c][k]), f.scale(addend[k], factor)));
      }
    }
#pragma unroll
    for (int s = 0; s < kSumsInLaunch; ++s) {
      // Reduce each sum at every eighth baby step. `accumulate` cannot do that here, because it is
      // not called for a sum that lacks this step. So it is given term 0, for which it does not
      // reduce.
      if (b % 8 == 7) {
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[s][i / 2][i % 2] = f.reduce(sums[s][i / 2][i % 2]);
      }
      if (baby.diagonals[s] < 0) continue;
      Value weight[2];
      load_compact<A>(diagonals + baby.diagonals[s] * p.diagonal_stride, p.shift, own, weight);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        accumulate(f, 0, sums[s][i / 2][i % 2], step[i / 2][i % 2], weight[i % 2]);
      }
    }
  }
#pragma unroll
  for (int s = 0; s < kSumsInLaunch; ++s) {
    if (s >= p.sum_count) break;
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      Word* out = block.row_of<Word>(p.out[s][c]);
      Value earlier[2] = {};
      if (p.adds_to_out) load<A>(out, own, earlier);
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        sums[s][c][k] = f.add(f.finish_products(sums[s][c][k]), earlier[k]);
      }
      store(f, out, own, sums[s][c]);
    }
  }
}

BabyStep baby_step_of(const Layout& layout, const Tensor& key, std::uint32_t element, int digits) {
  require(key.shape.size() == 4 && key.shape[0] == 2 && key.shape[1] >= digits && key.is_aligned(),
          "a key must be [2, digit, limb, N] with at least as many digits as were raised, and "
          "its rows must start at multiples of two words");
  const View rows = layout.operand(key[0][0]);
  return {rows.data, key.strides[0], key.strides[1], rows.row_stride, element};
}

}  // namespace

void hoisted_sums(const Context& context, const Tensor& rows, const Optional& raised,
                  const Optional& x, const std::vector<Tensor>& keys,
                  const std::vector<std::uint32_t>& elements, const Tensor& diagonals,
                  const std::vector<std::vector<int>>& choices, const std::vector<Tensor>& out) {
  require(!out.empty() && keys.size() == elements.size() && (raised || keys.empty()) &&
              choices.size() >= keys.size() && choices.size() <= keys.size() + 1 &&
              !choices.empty(),
          "out and choices must not be empty, elements must be as long as keys, choices must be as "
          "long as keys or one longer, and raised must be given if there are keys");
  const Layout layout(context, rows, out[0][0]);
  HoistedArguments p{layout.extent()};
  p.first_of_x = static_cast<int>(p.extent.rows - (x ? x->from_end(2) : 0));
  require(p.first_of_x >= 0, "x must not have more rows than the result");
  for (int c = 0; x && c < 2; ++c) p.x[c] = layout.operand((*x)[c], x->from_end(2));
  if (raised) {
    require(raised->is_aligned(),
            "the rows of the raised digits must start at multiples of two words");
    p.raised = layout.operand((*raised)[0]);
    p.raised_stride = raised->strides[0];
    p.digits = static_cast<int>(raised->shape[0]);
  }
  p.log_tile = std::min(9, p.extent.log_n);
  p.shift = layout.repeat_bits(diagonals);
  require(diagonals.shape.size() == 3 && (p.shift || diagonals.is_aligned()),
          "the diagonals must have three axes and, unless they are compact, rows that start at "
          "multiples of two words");
  p.diagonals = layout.compact(diagonals[0], p.shift);
  p.diagonal_stride = diagonals.strides[0];
  for (const auto& choice : choices) {
    require(choice.size() == out.size() &&
                *std::max_element(choice.begin(), choice.end()) < diagonals.shape[0],
            "each list in choices must be as long as out, with indices below len(diagonals)");
  }

  for (std::size_t sum = 0; sum < out.size(); sum += kSumsInLaunch) {
    p.sum_count = static_cast<int>(std::min<std::size_t>(kSumsInLaunch, out.size() - sum));
    for (int s = 0; s < p.sum_count; ++s) {
      for (int c : {0, 1}) p.out[s][c] = layout.result(out[sum + s][c]);
    }
    for (std::size_t first = 0; first < choices.size(); first += kBabyStepsInLaunch) {
      p.baby_count =
          static_cast<int>(std::min<std::size_t>(kBabyStepsInLaunch, choices.size() - first));
      p.adds_to_out = first > 0;
      for (std::size_t b = first; b < first + p.baby_count; ++b) {
        BabyStep& baby = p.baby_steps[b - first];
        baby = b < keys.size() ? baby_step_of(layout, keys[b], elements[b], p.digits)
                               : BabyStep{.element = 1};
        for (int s = 0; s < kSumsInLaunch; ++s)
          baby.diagonals[s] = s < p.sum_count ? choices[b][sum + s] : -1;
      }
      const LaunchShape shape{tiles(p.extent, p.log_tile), 1 << (p.log_tile - 1)};
      with_arithmetic(context, [&](auto a) {
        launch(context, "hoisted sums", hoisted_kernel<decltype(a)>, shape, p);
      });
    }
  }
}

}  // namespace ringloom
