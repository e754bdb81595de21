// Key generation and encryption, fused so that no secret intermediate becomes a tensor. Polynomials
// are in the NTT domain. `noise`, `mask` and `message` are multi-word integer coefficients, as
// int64 `[*batch, word, N]`.
#pragma once

#include <optional>

#include "division.hpp"

namespace ringloom {

// Makes RLWE samples: out = (NTT(noise) - uniform * secret + gadget * source, uniform), as
// `[2, *batch, limb, N]`. For an evaluation key, `source` is the secret that the key hides, and
// `gadget[item][row]` is the factor of `source` in one digit (a batch item) and row. Without a
// `source`, `gadget` must be empty.
void sample(const Basis&, const Tensor& secret, const Tensor& uniform, const Tensor& noise,
            const std::optional<Tensor>& source,
            const std::vector<std::vector<std::uint64_t>>& gadget, const Tensor& out);

// Encrypts with a public key: out = round((NTT(mask) * key + NTT(noise)) / p) + (NTT(message), 0).
// `mask` is the encryption's small random polynomial. The division must drop only the first row,
// whose prime is p. The noise and the message are added to the division's correction (see
// division.hpp) before the correction's NTT, so a row takes three NTTs instead of six.
void encrypt(const Division&, const Tensor& key, const Tensor& mask, const Tensor& noise,
             const Tensor& message, const Tensor& out);

}  // namespace ringloom
