// One call of each function and plan that the Python module exposes, on a basis of five primes. The
// NEON and the portable side run the same compiled call, so they draw operands in one order.
#pragma once

#include "hoisting.hpp"
#include "key_switch.hpp"
#include "pointwise.hpp"
#include "rlwe.hpp"
#include "trial.hpp"

namespace ringloom::calls {

template <auto kernel>
void unary(Trial& t) {
  kernel(t.basis, t.residues(t.basis, {2}), t.result(t.basis, {2}));
}

template <auto kernel>
void binary(Trial& t) {
  kernel(t.basis, t.residues(t.basis, {2}), t.residues(t.basis, {}), t.result(t.basis, {2}));
}

template <auto kernel>
void with_scalars(Trial& t) {
  Scalars scalars;
  for (std::size_t row = 0; row < t.basis.size(); ++row) {
    scalars.push_back({t.residue(t.basis[row]), t.residue(t.basis[row])});
  }
  kernel(t.basis, scalars, t.residues(t.basis, {}), t.result(t.basis, {}));
}

// A long sum reaches the lazy reductions, and a shift makes the second factors compact.
template <std::size_t terms, int shift>
void products(Trial& t) {
  const Tensor xs = t.residues(t.basis, {3}), ys = t.residues(t.basis, {2}, shift);
  std::vector<Tensor> x, y;
  for (std::size_t i = 0; i < terms; ++i) x.push_back(xs[i % 3]), y.push_back(ys[i % 2]);
  sum_products(t.basis, x, y, t.result(t.basis, {}));
}

inline void reduction(Trial& t) { reduce(t.basis, t.integers({}, 2), t.result(t.basis, {})); }

inline void sampling(Trial& t) {
  std::vector<std::uint64_t> gadget;
  for (std::size_t row = 0; row < t.basis.size(); ++row) gadget.push_back(t.residue(t.basis[row]));
  const auto polynomial = [&] { return t.residues(t.basis, {}); };
  sample(t.basis, polynomial(), polynomial(), t.integers({}, 1), polynomial(), {gadget},
         t.result(t.basis, {2}));
}

// Returns the automorphisms of two rotations and of the conjugation.
inline Automorphisms automorphisms(const Trial& t) {
  const std::size_t degree = t.basis.degree();
  const auto automorphism = [&](std::size_t by) {
    return std::make_shared<Automorphism>(degree, by);
  };
  return {automorphism(5), automorphism(degree + 1), automorphism(2 * degree - 1)};
}

inline void permutation(Trial& t) {
  for (const auto& automorphism : automorphisms(t)) {
    automorphism->apply(t.basis, t.residues(t.basis, {}), t.result(t.basis, {}));
  }
}

template <std::size_t sources>
void conversion(Trial& t) {
  const Basis from = t.basis.rows({0, sources}), to = t.basis.without({0, sources});
  ConversionPlan(from, to, 1).apply(t.residues(from, {2}), t.result(to, {2}));
}

inline void division(Trial& t) {
  Division(t.basis, {2, 4}).apply(t.residues(t.basis, {2}), t.result(t.basis.rows({2, 4}), {2}));
}

inline void encryption(Trial& t) {
  encrypt(Division(t.basis, {1, 5}), t.residues(t.basis, {2}), t.integers({}, 1),
          t.integers({2}, 1), t.integers({}, 2), t.result(t.basis.rows({1, 5}), {2}));
}

// The key switches have two special primes, and three primes of Q in two digits.
inline KeySwitch plan(const Trial& t, std::size_t kept = 3) { return {t.basis, 2, {2, 1}, kept}; }
inline Basis q(const Trial& t, std::size_t kept = 3) { return t.basis.rows({2, 2 + kept}); }
inline Tensor key(Trial& t) { return t.residues(t.basis, {2, 2}); }
inline Tensor ciphertext(Trial& t) { return t.residues(q(t), {2}); }

inline void tensor_products(Trial& t) {
  tensor_product(q(t), ciphertext(t), ciphertext(t), t.result(q(t), {3}));
}

inline void relinearization(Trial& t) {
  plan(t).relinearize(t.residues(q(t), {3}), key(t), t.result(q(t), {2}));
}

inline void rescaled_product(Trial& t) {
  const Tensor x = ciphertext(t), y = ciphertext(t);
  plan(t, 2).multiply({x, y}, {y, y}, ciphertext(t), key(t), t.result(q(t, 2), {2}));
}

inline void rotations(Trial& t) {
  const auto out = [&] { return t.result(q(t), {2}); };
  plan(t).rotate(ciphertext(t), std::vector(3, key(t)), automorphisms(t), {out(), out(), out()});
}

template <int shift>
void hoisted_sums(Trial& t) {
  Hoisting(t.basis, 2, {2, 1})
      .sums(ciphertext(t), t.residues(t.basis, {4}, shift), std::vector(3, key(t)),
            automorphisms(t), {{0, -1}, {0, 0}, {0, 1}, {1, 2}},
            {t.result(t.basis, {2}), t.result(t.basis, {2})});
}

inline void raised_rotation(Trial& t) {
  Hoisting(t.basis, 2, {2, 1})
      .rotate(automorphisms(t)[0], t.residues(t.basis, {}), t.residues(q(t), {}), key(t),
              t.result(t.basis, {2}));
}

struct Call {
  const char* name;
  void (*run)(Trial&);
};

inline constexpr Call kTransforms[] = {{"ntt", unary<ntt>}, {"inverse_ntt", unary<inverse_ntt>}};
inline constexpr Call kOthers[] = {
    {"add", binary<add>},
    {"subtract", binary<subtract>},
    {"add_scalars", with_scalars<add_scalars>},
    {"multiply_scalars", with_scalars<multiply_scalars>},
    {"one product", products<1, 0>},
    {"sum_products", products<70, 0>},
    {"compact sum_products", products<7, 3>},
    {"tensor_product", tensor_products},
    {"reduce", reduction},
    {"sample", sampling},
    {"automorphism", permutation},
    {"conversion from one prime", conversion<1>},
    {"conversion from four primes", conversion<4>},
    {"division", division},
    {"encrypt", encryption},
    {"relinearize", relinearization},
    {"multiply", rescaled_product},
    {"rotate", rotations},
    {"hoisted_sums", hoisted_sums<0>},
    {"compact hoisted_sums", hoisted_sums<3>},
    {"raised_rotate", raised_rotation},
};

}  // namespace ringloom::calls
