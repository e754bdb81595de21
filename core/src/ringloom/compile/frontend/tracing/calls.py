"""The PyTorch calls that capture must see before torch turns them into ATen operators."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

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
# These want one dtype for all their operands.
_PRODUCTS = {
    *(torch.conv1d, torch.conv2d, torch.conv3d, torch.convolution, torch.nn.functional.linear),
    *(torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d, torch.prelu),
    *(torch.matmul, Tensor.matmul, torch.mm, Tensor.mm, torch.einsum, torch.tensordot),
    *(torch.inner, Tensor.inner, torch.linalg.multi_dot, torch.linalg.vecdot),
    *(torch.rnn_tanh_cell, torch.rnn_relu_cell),
}


class TracedCalls(TorchFunctionMode):
    """Sees each PyTorch call of the function that is being captured."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not _holds_traced([args, kwargs]):
            return _with_one_dtype(func, args, kwargs)
        if torch.is_inference_mode_enabled():
            # In that mode torch leaves `linear` and its like whole, and they have no rules.
            with torch.inference_mode(False), torch.no_grad():
                return _call(func, args, kwargs)
        return _call(func, args, kwargs)


def _call(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    if func in _DIRECT_ACCESS:
        raise CaptureError(
            f"{_DIRECT_ACCESS[func]} cannot be captured, as it needs the tensor's memory. Compute "
            "a new tensor with torch's operators, as in `x = x * 2` or `x = x.clone()`"
        )
    if func in _CONSTRUCTORS:
        return _construct(func, args, kwargs)
    result = _with_one_dtype(func, args, kwargs)
    if func in _CASTS and isinstance(args[0], Traced) and isinstance(result, Traced):
        return _after_cast(func, result, args, kwargs)
    return result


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
