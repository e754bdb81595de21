// The Python bindings of the CPU engine, `ringloom_cpu._native`.
//
// A plan is an object that holds the tables of an operation, such as a `Basis` or a `KeySwitch`.
// When a Program is linked, ringloom_cpu/kernels.py builds each plan with a function such as
// `key_switch`. A plan's methods run whole operations, and are what the linker calls kernels. They
// fill their `out` argument, and run without the GIL.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <map>
#include <tuple>

#include "caster.hpp"
#include "hoisting.hpp"
#include "key_switch.hpp"
#include "pointwise.hpp"
#include "require.hpp"
#include "rlwe.hpp"
#include "rounding.hpp"

namespace py = pybind11;

namespace ringloom {
namespace {

// Returns the `T` that an earlier call made from equal arguments, if it still exists, or else a new
// one. The caller must hold the GIL, which guards the cache.
template <class T, class... Arguments>
std::shared_ptr<T> cached(Arguments... arguments) {
  static std::map<std::tuple<Arguments...>, std::weak_ptr<T>> made;
  if (const auto found = made.find({arguments...}); found != made.end()) {
    if (auto object = found->second.lock()) return object;
  }
  std::erase_if(made, [](const auto& entry) { return entry.second.expired(); });
  auto object = std::make_shared<T>(arguments...);
  made[{arguments...}] = object;
  return object;
}

Basis make_basis(const std::vector<std::pair<std::uint64_t, std::uint64_t>>& primes_and_roots,
                 std::size_t degree, std::size_t word_bytes, const std::string& instruction_set) {
  std::vector<std::shared_ptr<Modulus>> moduli;
  for (const auto& [prime, root] : primes_and_roots) {
    moduli.push_back(cached<Modulus>(prime, root, degree, word_bytes, instruction_set));
  }
  return Basis(std::move(moduli));
}

// Returns an uninitialised integer array whose memory is a `Buffer`. If the array is to hold a
// `secret`, its memory never passes through the pool.
py::array empty(const std::vector<std::size_t>& shape, std::size_t word_bytes, bool secret) {
  require(word_bytes == 4 || word_bytes == 8, "a word must have 4 or 8 bytes");
  std::size_t bytes = word_bytes;
  for (std::size_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) throw std::bad_alloc();
  }
  auto buffer = std::make_unique<Buffer>(bytes, secret ? Contents::kSecret : Contents::kPublic);
  const py::capsule owner(buffer.get(), [](void* held) { delete static_cast<Buffer*>(held); });
  const auto type = word_bytes == 8 ? py::dtype::of<std::int64_t>() : py::dtype::of<std::int32_t>();
  return py::array(type, shape, buffer.release()->data(), owner);
}

// Plans are held in shared pointers, and have no Python constructor. `__new__` can still make an
// uninitialised plan, so every binding takes its plans as shared pointers. pybind11 refuses to pass
// an uninitialised plan as a shared pointer, but would pass its raw memory to a C++ reference.
template <class T>
using Plan = py::class_<T, std::shared_ptr<T>>;

template <class T>
const T& dereference(const std::shared_ptr<T>& plan) {
  require(plan != nullptr, "expected a plan, found None");
  return *plan;
}

// These two make a binding from a function whose first argument is a plan, or from a plan's method.
// The binding runs without the GIL, and with the floating-point rounding mode set to nearest.
template <class T, class... Arguments>
auto kernel(void (*function)(const T&, Arguments...)) {
  return [function](const std::shared_ptr<T>& plan, Arguments... arguments) {
    const py::gil_scoped_release release;
    const DefaultRounding rounding;
    function(dereference(plan), arguments...);
  };
}

template <class T, class... Arguments>
auto kernel(void (T::*method)(Arguments...) const) {
  return [method](const std::shared_ptr<T>& plan, Arguments... arguments) {
    const py::gil_scoped_release release;
    const DefaultRounding rounding;
    (dereference(plan).*method)(arguments...);
  };
}

// Returns the facts about this build that `ringloom backends` prints.
std::map<std::string, std::string> build_manifest() {
#if defined(__clang__)
  const std::string compiler = "Clang " __clang_version__;
#else
  const std::string compiler = "GCC " __VERSION__;
#endif
  std::string sets;
  for (const std::string& name : built_instruction_sets())
    sets += (sets.empty() ? "" : ", ") + name;
  return {{"contract version", "1"}, {"compiler", compiler}, {"built for", sets}};
}

void define(py::module_& m) {
  using namespace py::literals;
  using std::size_t;
  using BasisPlan = const std::shared_ptr<Basis>&;
  // A binding with this guard rounds to nearest, as it must to compute a plan's tables correctly.
  const py::call_guard<DefaultRounding> builds_tables;

  torch_tensor = py::object(py::module_::import("torch").attr("Tensor")).release();
  to_dlpack = py::object(py::module_::import("torch.utils.dlpack").attr("to_dlpack")).release();
  m.def("build_manifest", build_manifest);
  m.def("instruction_sets", instruction_sets);
  m.def("use_torch_threads", use_torch_threads, "library"_a);
  m.def("empty", empty, "shape"_a, "word_bytes"_a, "secret"_a);
  m.def("idle_pool_bytes", idle_pool_bytes);
  m.def("trim_pool", trim_pool);
  m.def("set_pool_limit", set_pool_limit, "nbytes"_a);

  Plan<Basis>(m, "Basis")
      .def("add", kernel(add), "x"_a, "y"_a, "out"_a)
      .def("subtract", kernel(subtract), "x"_a, "y"_a, "out"_a)
      .def("add_scalars", kernel(add_scalars), "scalars"_a, "x"_a, "out"_a)
      .def("multiply_scalars", kernel(multiply_scalars), "scalars"_a, "x"_a, "out"_a)
      .def("sum_products", kernel(sum_products), "x"_a, "y"_a, "out"_a)
      .def("tensor_product", kernel(tensor_product), "x"_a, "y"_a, "out"_a)
      .def("ntt", kernel(ntt), "x"_a, "out"_a)
      .def("inverse_ntt", kernel(inverse_ntt), "x"_a, "out"_a)
      .def("reduce", kernel(reduce), "integers"_a, "out"_a)
      .def("sample", kernel(sample), "secret"_a, "uniform"_a, "noise"_a, "source"_a, "gadget"_a,
           "out"_a);
  m.def("basis", make_basis, "primes_and_roots"_a, "degree"_a, "word_bytes"_a, "instruction_set"_a,
        builds_tables);

  const auto permute = [](const std::shared_ptr<Automorphism>& plan, BasisPlan basis,
                          const Tensor& x, const Tensor& out) {
    const py::gil_scoped_release release;
    const DefaultRounding rounding;
    dereference(plan).apply(dereference(basis), x, out);
  };
  Plan<Automorphism>(m, "Automorphism").def("apply", permute, "basis"_a, "x"_a, "out"_a);
  m.def("automorphism", cached<Automorphism, size_t, std::uint64_t>, "degree"_a, "element"_a);

  Plan<ConversionPlan>(m, "Conversion")
      .def("apply", kernel(&ConversionPlan::apply), "x"_a, "out"_a);
  m.def(
      "conversion",
      [](BasisPlan from, BasisPlan to) {
        return ConversionPlan(dereference(from), dereference(to), 1);
      },
      "source"_a, "target"_a, builds_tables);
  m.def(
      "mixed_radix", [](BasisPlan basis) { return ConversionPlan::to_digits(dereference(basis)); },
      "basis"_a, builds_tables);

  Plan<Division>(m, "Division")
      .def("apply", kernel(&Division::apply), "x"_a, "out"_a)
      .def("encrypt", kernel(encrypt), "key"_a, "mask"_a, "noise"_a, "message"_a, "out"_a);
  m.def(
      "division",
      [](BasisPlan basis, size_t begin, size_t end) {
        return Division(dereference(basis), {begin, end});
      },
      "basis"_a, "begin"_a, "end"_a, builds_tables);

  Plan<KeySwitch>(m, "KeySwitch")
      .def("relinearize", kernel(&KeySwitch::relinearize), "x"_a, "key"_a, "out"_a)
      .def("multiply", kernel(&KeySwitch::multiply), "x"_a, "y"_a, "addend"_a, "key"_a, "out"_a)
      .def("rotate", kernel(&KeySwitch::rotate), "x"_a, "keys"_a, "automorphisms"_a, "out"_a)
      .def("rotation_digits", kernel(&KeySwitch::rotation_digits), "x"_a, "out"_a)
      .def("rotate_with_digits", kernel(&KeySwitch::rotate_with_digits), "automorphism"_a, "x"_a,
           "digits"_a, "key"_a, "out"_a);
  m.def(
      "key_switch",
      [](BasisPlan basis, size_t special, const std::vector<size_t>& digits, size_t kept,
         const Primes& skipped) {
        return KeySwitch(dereference(basis), special, digits, kept, skipped);
      },
      "basis"_a, "special"_a, "digits"_a, "kept"_a, "skipped"_a = Primes{}, builds_tables);

  Plan<Hoisting>(m, "Hoisting")
      .def("sums", kernel(&Hoisting::sums), "x"_a, "diagonals"_a, "keys"_a, "automorphisms"_a,
           "terms"_a, "out"_a)
      .def("rotate", kernel(&Hoisting::rotate), "automorphism"_a, "x0"_a, "x1"_a, "key"_a, "out"_a);
  m.def(
      "hoisting",
      [](BasisPlan basis, size_t special, const std::vector<size_t>& digits,
         const Primes& skipped) { return Hoisting(dereference(basis), special, digits, skipped); },
      "basis"_a, "special"_a, "digits"_a, "skipped"_a = Primes{}, builds_tables);
}

}  // namespace
}  // namespace ringloom

PYBIND11_MODULE(_native, m) { ringloom::define(m); }
