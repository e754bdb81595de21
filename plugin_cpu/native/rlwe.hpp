// Key generation and encryption, fused so that no secret intermediate becomes a tensor.
//
// `noise`, `mask` and `message` hold polynomials as integer coefficients, in the multi-word layout
// of `reduce` in pointwise.hpp. All other tensors hold residues in the NTT domain.
#pragma once

#include <optional>

#include "division.hpp"

namespace ringloom {

// Makes one RLWE sample for each batch item. `out` is `[2, *batch, limb, N]`, and receives
//
//   (NTT(noise) - uniform * secret + gadget * source, uniform).
//
// For an evaluation key, the batch items are the key's digits, and `source` is the secret that the
// key switches from. `gadget[item][row]` is the factor of `source` in that digit and row. Without a
// `source` that term is left out, and `gadget` must be empty.
void sample(const Basis&, const Tensor& secret, const Tensor& uniform, const Tensor& noise,
            const std::optional<Tensor>& source,
            const std::vector<std::vector<std::uint64_t>>& gadget, const Tensor& out);

// Encrypts with a public key: out = round((NTT(mask) * key + NTT(noise)) / p) + (NTT(message), 0).
// `key`, `noise` and `out` have a first axis of two components, and `mask` is the encryption's
// small random polynomial. p is the prime of the key's first row, and the `Division` must drop only
// that row. `out` has the rows that it keeps.
//
// A `Division` rounds x / p by adding a correction, which it computes as coefficients and then puts
// through an NTT (see division.hpp). noise / p and the message are added to those coefficients. So
// each row of `out` takes three NTTs instead of six: one for the mask and one for each component.
void encrypt(const Division&, const Tensor& key, const Tensor& mask, const Tensor& noise,
             const Tensor& message, const Tensor& out);

}  // namespace ringloom
