// Lets pybind11 pass a torch tensor (through DLPack) or a NumPy array as a `Tensor`, with no copy.
// It must be on the CPU, hold aligned signed integers, and have at most `Tensor::kMaxAxes` axes.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "tensor.hpp"

namespace ringloom {

// `torch.Tensor` and `torch.utils.dlpack.to_dlpack`. module.cpp sets them on import.
inline pybind11::handle torch_tensor, to_dlpack;

// The leading fields of the struct that a DLPack capsule points to. Its strides count elements.
struct DlTensor {
  char* data;
  std::int32_t device_type, device, rank;
  std::uint8_t kind, bits;
  std::uint16_t lanes;
  const std::int64_t *shape, *strides;
  std::uint64_t byte_offset;
};

}  // namespace ringloom

template <>
struct pybind11::detail::type_caster<ringloom::Tensor> {
  PYBIND11_TYPE_CASTER(ringloom::Tensor, const_name("torch.Tensor | numpy.ndarray"));

  bool load(handle source, bool) {
    const auto* tensor = reinterpret_cast<PyTypeObject*>(ringloom::torch_tensor.ptr());
    if (PyObject_TypeCheck(source.ptr(), const_cast<PyTypeObject*>(tensor)))
      return from_torch(source);
    return isinstance<array>(source) && from_numpy(reinterpret_borrow<array>(source));
  }

 private:
  bool from_torch(handle source) {
    const auto exported =
        reinterpret_steal<object>(PyObject_CallOneArg(ringloom::to_dlpack.ptr(), source.ptr()));
    if (!exported) throw error_already_set();
    const auto* view =
        static_cast<ringloom::DlTensor*>(PyCapsule_GetPointer(exported.ptr(), "dltensor"));
    if (!view) throw error_already_set();
    // In DLPack, device type 1 is the CPU, kind 0 is a signed integer, and one lane is a scalar.
    const bool integers_on_the_cpu = view->device_type == 1 && view->kind == 0 && view->lanes == 1;
    if (!integers_on_the_cpu || view->rank > ringloom::Tensor::kMaxAxes || !view->strides)
      return false;
    loader_life_support::add_patient(exported);
    value.data = view->data + view->byte_offset;
    value.rank = view->rank;
    value.word_bytes = view->bits / 8;
    value.writable = true;
    std::int64_t dense = 1;
    for (int axis = view->rank; axis--; dense *= view->shape[axis]) {
      value.shape[axis] = view->shape[axis];
      value.strides[axis] = view->strides[axis] * (view->bits / 8);
      value.writable &= view->shape[axis] == 1 || view->strides[axis] == dense;
    }
    return reinterpret_cast<std::uintptr_t>(value.data) % value.word_bytes == 0;
  }

  bool from_numpy(const array& view) {
    const dtype type = view.dtype();
    if (type.kind() != 'i' || type.byteorder() != '=' ||
        !(view.flags() & npy_api::NPY_ARRAY_ALIGNED_) || view.ndim() > ringloom::Tensor::kMaxAxes) {
      return false;
    }
    // Keep the array alive until the call returns. If the array came in a list, another thread
    // could empty that list while the call runs without the GIL.
    loader_life_support::add_patient(view);
    value.data = static_cast<char*>(const_cast<void*>(view.data()));
    value.rank = static_cast<int>(view.ndim());
    value.word_bytes = static_cast<std::size_t>(view.itemsize());
    value.writable = view.writeable() && (view.flags() & array::c_style);
    std::copy_n(view.shape(), view.ndim(), value.shape.begin());
    std::copy_n(view.strides(), view.ndim(), value.strides.begin());
    return true;
  }
};
