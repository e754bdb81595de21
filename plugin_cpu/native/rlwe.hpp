// Key generation and encryption, fused so that no secret intermediate becomes a tensor.
// Polynomials are in the NTT domain, and integers are int64 `[*batch, word, N]`.
#pragma once

#include <optional>

#include "division.hpp"

namespace ringloom {

// out = (NTT(noise) - uniform secret + gadget source, uniform), as `[2, *batch, limb, N]`.
// `gadget` has a scalar for each item and row; without a source it is empty.
void sample(const Basis&, const Tensor& secret, const Tensor& uniform, const Tensor& noise,
            const std::optional<Tensor>& source,
            const std::vector<std::vector<std::uint64_t>>& gadget, const Tensor& out);

// out = round((NTT(mask) key + NTT(noise)) / p) + (NTT(message), 0), where the division drops the
// first row. The noise joins the remainder before its NTT, so a row takes three NTTs and not six.
void encrypt(const Division&, const Tensor& key, const Tensor& mask, const Tensor& noise,
             const Tensor& message, const Tensor& out);

}  // namespace ringloom
