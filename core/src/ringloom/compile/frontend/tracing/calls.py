"""The PyTorch calls that capture must see before torch turns them into ATen operators."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ringloom.compile.frontend.tracing.clear_tensors import ClearTensors
from ringloom.compile.frontend.tracing.dtypes import as_attention_mask
from ringloom.compile.frontend.tracing.registry import CALL_FORMULAS
from ringloom.compile.frontend.tracing.trace import Trace, check_size
from ringloom.compile.frontend.tracing.traced import Traced
from ringloom.errors import CaptureError
from ringloom.ir.structure import leaves, map_leaves

Tensor = torch.Tensor

# Each of these returns its argument or a copy, depending on that argument's dtype or strides.
_CASTS = {
    *(Tensor.to, Tensor.type, Tensor.type_as, Tensor.contiguous),
    *(Tensor.double, Tensor.float, Tensor.half, Tensor.bfloat16),
}
_CONSTRUCTORS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}
# These read or replace a tensor's memory without any ATen operator.
_DIRECT_ACCESS = {
    Tensor.data.__set__: "assigning to .data",  # type: ignore[attr-defined]
    Tensor.apply_: "apply_",
    Tensor.map_: "map_",
    Tensor.map2_: "map2_",
    Tensor.__deepcopy__: "deepcopy",
}
_ATTENTION = {functional.scaled_dot_product_attention, functional.multi_head_attention_forward}
# These want one dtype for all their operands.
_PRODUCTS = {
    *(torch.conv1d, torch.conv2d, torch.conv3d, torch.convolution, functional.linear),
    *(torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d, torch.prelu),
    *(torch.matmul, Tensor.matmul, torch.mm, Tensor.mm, torch.einsum, torch.tensordot),
    *(torch.inner, Tensor.inner, torch.linalg.multi_dot, torch.linalg.vecdot),
    *_ATTENTION,
}
_RECURRENT = {
    *(torch.rnn_tanh, torch.rnn_relu, torch.gru, torch.lstm),
    *(torch.rnn_tanh_cell, torch.rnn_relu_cell, torch.gru_cell, torch.lstm_cell),
}
# These take only the shape and the dtype of their first argument.
_FACTORIES = {
    *(torch.zeros_like, torch.ones_like, torch.full_like, torch.empty_like),
    *(Tensor.new_zeros, Tensor.new_ones, Tensor.new_full, Tensor.new_empty),
}
_ASSIGNMENTS = ("__setitem__", "__iand__", "__ior__", "__ixor__", "__ipow__", "__idiv__")


class TracedCalls(TorchFunctionMode):
    """Sees each PyTorch call of the function that is being captured."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace, self._has_gpu = trace, torch.cuda.is_available()
        self.clear_tensors = ClearTensors(trace)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if self._has_gpu:
            args, kwargs = map_leaves(self._trace.on_host, [args, kwargs or {}])
        args, kwargs = self.clear_tensors.replaced([args, kwargs or {}])
        if args and _writes(func) and _holds_traced([args[1:], kwargs]):
            self.clear_tensors.take_over(args[0])
            args, kwargs = self.clear_tensors.replaced([args, kwargs])
        result = self._result(func, args, kwargs)
        if getattr(func, "__name__", "") != "__get__":  # An attribute such as `grad` is not new.
            self.clear_tensors.note_call([args, kwargs], result)
        if func in _CASTS and args and not kwargs.get("copy"):
            self.clear_tensors.note_cast(args[0], result)
        return result

    def _result(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        if not _holds_traced([args, kwargs]):
            return _with_one_dtype(func, args, kwargs)
        if torch.is_inference_mode_enabled():
            # In that mode torch leaves `linear` and its like whole, and tracks no views.
            with torch.inference_mode(False), torch.no_grad():
                return _call(self._trace, func, args, kwargs)
        return _call(self._trace, func, args, kwargs)


def _writes(func: Callable[..., Any]) -> bool:
    name = getattr(func, "__name__", "")
    return name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))


def _call(trace: Trace, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    if func in _DIRECT_ACCESS:
        raise CaptureError(
            f"{_DIRECT_ACCESS[func]} cannot be captured, as it needs the tensor's memory. Compute "
            "a new tensor with torch's operators, as in `x = x * 2` or `x = x.clone()`"
        )
    if func in _CONSTRUCTORS:
        return _construct(func, args, kwargs)
    if func in _FACTORIES and args and not _holds_traced([args[1:], kwargs]):
        return _in_the_clear(func, args, kwargs)
    if func in _RECURRENT and args:
        return _recur(trace, func, args, kwargs)
    if func in CALL_FORMULAS and kwargs.get("out") is None:
        return CALL_FORMULAS[func](*args, **kwargs)
    if func in _ATTENTION:
        args = (*args[:3], *map(as_attention_mask, args[3:]))
        kwargs = {key: as_attention_mask(x) if "mask" in key else x for key, x in kwargs.items()}
    result = _with_one_dtype(func, args, kwargs)
    if func in _CASTS and isinstance(args[0], Traced) and isinstance(result, Traced):
        return _after_cast(func, result, args, kwargs)
    return result


def _in_the_clear(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call `zeros_like` or its like. The result has data, so any operator can take it."""
    dtype = torch.float64 if args[0].is_floating_point() else args[0].dtype
    model = torch.empty((), dtype=dtype).expand(args[0].shape)
    check_size(False, func(model, *args[1:], **kwargs | {"device": "meta"}).shape)
    return func(model, *args[1:], **kwargs)


def _recur(trace: Trace, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a recurrent layer or cell, whose first arguments are the input and the state.

    Both must be traced, as torch adds to their products in place. In float64, torch takes the
    steps one by one, where it might hand float32 to a fused kernel.
    """

    def traced(x: Any) -> Any:
        if not _is_float(x):
            return x
        return (
            x.double() if isinstance(x, Traced) else Traced.of_constant(trace, x.double().clone())
        )

    dtype = args[0].dtype
    results = func(*map_leaves(traced, args[:2]), *args[2:], **kwargs)
    return map_leaves(lambda x: x.to(dtype), results)


def _after_cast(func: Callable[..., Any], result: Traced, args: Any, kwargs: dict[str, Any]) -> Any:
    """Give a cast's result the memory that it has in the clear, as far as that is known."""
    options = [*args[1:], *kwargs.values()]
    flags = [x for x in args if isinstance(x, bool)]  # non_blocking, and then copy
    if kwargs.get("copy") or flags[1:] == [True]:
        return result.clone()
    keeps_dtype = all(x is result or isinstance(x, str | torch.device | bool) for x in options)
    if func in (Tensor.to, Tensor.type_as) and keeps_dtype:
        return result
    return result.twin(func is Tensor.contiguous)


def _construct(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Do the work of `torch.tensor` and its like, which would read the traced values."""
    dtype, positional = kwargs.get("dtype"), list(args)
    if func is Tensor.new_tensor:
        model = positional.pop(0)
        dtype = dtype or model.dtype
    data = positional[0] if positional else kwargs.get("data", kwargs.get("obj"))
    if not _holds_traced(data):
        return func(*args, **kwargs)
    if positional[1:]:
        dtype = positional[1]
    result: Any = data if isinstance(data, Traced) else _stacked(data)
    if dtype is not None:
        result = result.to(dtype).twin()
    always_copies = func in (torch.tensor, Tensor.new_tensor) or kwargs.get("copy")
    return result.clone() if always_copies else result


def _stacked(data: Any) -> Any:
    if isinstance(data, list | tuple):
        return torch.stack([_stacked(item) for item in data])
    if not isinstance(data, Traced):
        item = torch.as_tensor(data, dtype=torch.float64)
        return item.reshape(()) if torch.is_tensor(data) and item.numel() == 1 else item
    if data.numel() != 1:
        raise CaptureError("a list of tensors makes a tensor only with torch.stack")
    return data.reshape(())


def _with_one_dtype(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call `func`. A product's dtypes are reconciled first, as capture guesses that of an input.

    A traced tensor has no data, so it takes the dtype of the weights. Tensors in the clear, such
    as `ones_like(x)` and a weight, are widened.
    """
    if func in _PRODUCTS and kwargs.get("out") is None:
        floats = [x for x in leaves([args, kwargs]) if _is_float(x)]
        if len({x.dtype for x in floats}) > 1:
            clear = {x.dtype for x in floats if not isinstance(x, Traced)}
            dtype = clear.pop() if len(clear) == 1 else torch.float64
            args, kwargs = map_leaves(lambda x: x.to(dtype) if _is_float(x) else x, [args, kwargs])
    return func(*args, **kwargs)


def _is_float(item: Any) -> bool:
    return torch.is_tensor(item) and item.is_floating_point()


def _holds_traced(tree: Any) -> bool:
    return any(isinstance(x, Traced) for x in leaves(tree))
