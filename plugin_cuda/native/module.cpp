// The Python bindings of the CUDA engine, `ringloom_cuda._native`. Tensors arrive through DLPack,
// so that the module does not link against libtorch.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "launches.hpp"

namespace py = pybind11;

namespace {

// The leading fields of the struct that a DLPack capsule points to.
struct DlTensor {
  char* data;
  std::int32_t device_type, device, rank;
  std::uint8_t kind, bits;
  std::uint16_t lanes;
  const std::int64_t *shape, *strides;
  std::uint64_t byte_offset;
};

// DLPack's `device_type` for a CUDA device.
constexpr int kDlCuda = 2;

// The function `torch.utils.dlpack.to_dlpack`, which `define` looks up.
py::handle to_dlpack;

}  // namespace

template <>
struct py::detail::type_caster<ringloom::Tensor> {
  PYBIND11_TYPE_CASTER(ringloom::Tensor, const_name("torch.Tensor"));

  bool load(handle source, bool) {
    const object exported = to_dlpack(source);
    loader_life_support::add_patient(exported);
    const auto* view = static_cast<DlTensor*>(PyCapsule_GetPointer(exported.ptr(), "dltensor"));
    if (!view) throw error_already_set();
    ringloom::require(view->device_type == kDlCuda, "expected a CUDA tensor");
    ringloom::require(view->kind == 0 && view->lanes == 1 && view->strides,
                      "expected a strided tensor of signed integers");
    value = {view->data + view->byte_offset,
             view->device,
             view->bits / 8,
             {view->shape, view->shape + view->rank},
             {view->strides, view->strides + view->rank}};
    return true;
  }
};

namespace ringloom {
namespace {

// Returns first * root^bitreverse(k) modulo `prime` for each k below 2^log_n, as the bytes of
// int64s. `bitreverse` reverses log_n bits. tables.py builds the table of NTT roots from this.
py::bytearray root_powers(std::uint64_t prime, std::uint64_t root, std::uint64_t first, int log_n) {
  require(prime > 0 && log_n >= 4 && log_n <= 17,
          "the prime must be positive, and log_n must be from 4 to 17");
  const auto multiply = [prime](std::uint64_t x, std::uint64_t y) {
    return static_cast<std::uint64_t>(static_cast<unsigned __int128>(x) * y % prime);
  };
  std::vector<std::uint64_t> squares{root}, powers{first};
  while (static_cast<int>(squares.size()) < log_n) {
    squares.push_back(multiply(squares.back(), squares.back()));
  }
  for (auto factor = squares.rbegin(); factor != squares.rend(); ++factor) {
    for (std::size_t i = 0, n = powers.size(); i < n; ++i) {
      powers.push_back(multiply(powers[i], *factor));
    }
  }
  return {reinterpret_cast<const char*>(powers.data()), powers.size() * sizeof(powers[0])};
}

// A `Context` as Python passes it: the arithmetic, the device's index and the stream's handle.
using PlainContext = std::tuple<int, int, std::uintptr_t>;

// Wraps a function of launches.hpp so that it takes a PlainContext, and releases the GIL.
template <class... Arguments>
auto launcher(void (*function)(const Context&, Arguments...)) {
  return [function](const PlainContext& context, Arguments... arguments) {
    const auto [arithmetic, device, stream] = context;
    require(arithmetic >= 0 && arithmetic <= 2,
            "the context's arithmetic must be 0 (doubles), 1 (64-bit Montgomery) or 2 (32-bit)");
    const py::gil_scoped_release release;
    function({static_cast<Arithmetic>(arithmetic), device, stream}, arguments...);
  };
}

void define(py::module_& m) {
  to_dlpack = py::object(py::module_::import("torch.utils.dlpack").attr("to_dlpack")).release();
  using namespace py::literals;
  m.def("build_manifest", build_manifest);
  m.def("device_problem", device_problem, "device"_a);
  m.def("has_fast_doubles", has_fast_doubles, "device"_a);
  m.def("longest_run", longest_run, "log_n"_a, "word_bytes"_a);
  m.def("root_powers", root_powers, "prime"_a, "root"_a, "first"_a, "log_n"_a);
  const auto launch = [&m](const char* name, auto function, auto... operands) {
    m.def(name, launcher(function), "context"_a, "rows"_a, operands..., "out"_a);
  };
  launch("add", add, "x"_a, "y"_a, "subtract"_a);
  launch("apply_scalars", apply_scalars, "x"_a, "scalars"_a, "multiply"_a);
  launch("automorphism", automorphism, "x"_a, "element"_a);
  launch("reduce", reduce, "integers"_a, "weights"_a);
  launch("sum_products", sum_products, "x"_a, "y"_a, "constant"_a);
  launch("tensor_product", tensor_product, "x"_a, "y"_a, "addend"_a);
  launch("ntt_columns", ntt_columns, "roots"_a, "x"_a, "inverse"_a);
  launch("ntt_runs", ntt_runs, "roots"_a, "x"_a, "addend"_a, "inverse_element"_a, "digits"_a);
  launch("inverse_ntt_runs", inverse_ntt_runs, "roots"_a, "x"_a);
  launch("convert", convert, "sources"_a, "runs"_a, "weights"_a, "roots"_a, "x"_a, "from_ntt"_a,
         "to_ntt"_a);
  launch("key_product", key_product, "roots"_a, "raised"_a, "is_finished"_a, "x"_a, "key"_a,
         "addends"_a, "remainder"_a, "to_coefficients"_a, "inverse_element"_a);
  launch("hoisted_sums", hoisted_sums, "raised"_a, "x"_a, "keys"_a, "elements"_a, "diagonals"_a,
         "choices"_a);
}

}  // namespace
}  // namespace ringloom

PYBIND11_MODULE(_native, m) { ringloom::define(m); }
