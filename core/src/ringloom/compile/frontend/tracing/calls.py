"""Handles the PyTorch calls that capture must see before torch turns them into ATen operators.

Some calls reach no ATen operator at all, such as a cast that changes nothing, an assignment to
`.data`, or `torch.tensor` of a list. Other calls check their operands' dtypes before they reach
ATen, and might reject the dtype that capture guessed for an input. In the functions below, `func`
is the PyTorch function or method that was called, and `args` and `kwargs` are its arguments.
"""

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

# The casts, which here include `contiguous`. Each returns either the tensor that it is called on or
# a copy, depending on that tensor's dtype or strides.
_CASTS = {
    *(Tensor.to, Tensor.type, Tensor.type_as, Tensor.contiguous),
    *(Tensor.double, Tensor.float, Tensor.half, Tensor.bfloat16),
}
# These build a tensor from data, and would try to read the values of any traced tensor in it.
_CONSTRUCTORS = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}
# These read or replace a tensor's memory without any ATen operator, so they are refused. Each maps
# to the words that name it in the error.
_DIRECT_ACCESS = {
    Tensor.data.__set__: "assigning to .data",  # type: ignore[attr-defined]
    Tensor.apply_: "apply_",
    Tensor.map_: "map_",
    Tensor.map2_: "map2_",
    Tensor.__deepcopy__: "deepcopy",
}
# These take attention masks. A boolean mask selects scores and any other mask is added to them, so
# capture must know which kind it has.
_ATTENTION_CALLS = {
    functional.scaled_dot_product_attention,
    functional.multi_head_attention_forward,
}
# torch requires all operands of these products to have the same dtype.
_PRODUCTS = {
    *(torch.conv1d, torch.conv2d, torch.conv3d, torch.convolution, functional.linear),
    *(torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d, torch.prelu),
    *(torch.matmul, Tensor.matmul, torch.mm, Tensor.mm, torch.einsum, torch.tensordot),
    *(torch.inner, Tensor.inner, torch.linalg.multi_dot, torch.linalg.vecdot),
    *_ATTENTION_CALLS,
}
# These run a recurrent layer or one of its cells. `_call_recurrent` prepares their arguments.
_RECURRENT_CALLS = {
    *(torch.rnn_tanh, torch.rnn_relu, torch.gru, torch.lstm),
    *(torch.rnn_tanh_cell, torch.rnn_relu_cell, torch.gru_cell, torch.lstm_cell),
}
# These make a new tensor without reading their first argument's values. They copy its dtype, and
# the `*_like` functions also copy its shape.
_FACTORIES = {
    *(torch.zeros_like, torch.ones_like, torch.full_like, torch.empty_like),
    *(Tensor.new_zeros, Tensor.new_ones, Tensor.new_full, Tensor.new_empty),
}
# These write to their first argument, as do the methods whose names end in one underscore.
_ASSIGNMENTS = ("__setitem__", "__iand__", "__ior__", "__ixor__", "__ipow__", "__idiv__")


class TracedCalls(TorchFunctionMode):
    """A torch function mode that intercepts each PyTorch call of the captured function.

    It copies GPU tensors to the CPU, and handles the special calls that the tables above list. It
    also makes `out[0] = x[0]` work where `out` is an ordinary tensor and `x` is traced. For that,
    `clear_tensors` replaces `out` by a traced stand-in, in that call and in all later ones.
    """

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace
        self._has_gpu = torch.cuda.is_available()
        self.clear_tensors = ClearTensors(trace)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if self._has_gpu:
            args, kwargs = map_leaves(self._trace.on_host, [args, kwargs or {}])
        args, kwargs = self.clear_tensors.with_stand_ins([args, kwargs or {}])
        if args and _is_in_place(func) and _holds_traced([args[1:], kwargs]):
            self.clear_tensors.take_over(args[0])
            args, kwargs = self.clear_tensors.with_stand_ins([args, kwargs])
        result = self._evaluate(func, args, kwargs)
        # `note_call` records which memory the function allocated, as only that memory may take
        # traced values. Reading an attribute such as `grad` is a call of `__get__`, and is left
        # out: its result looks newly allocated, but may be a tensor from outside the function.
        if getattr(func, "__name__", "") != "__get__":
            self.clear_tensors.note_call([args, kwargs], result)
        if func in _CASTS and args and not kwargs.get("copy"):
            self.clear_tensors.note_cast(args[0], result)
        return result

    def _evaluate(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Make one call, which may or may not have traced operands, and return its result."""
        if not _holds_traced([args, kwargs]):
            return _call_with_one_dtype(func, args, kwargs)
        if torch.is_inference_mode_enabled():
            # Leave inference mode. In that mode torch does not track views, and does not take
            # operators such as `linear` apart into the simpler ones that define them.
            with torch.inference_mode(False), torch.no_grad():
                return _call_with_traced(self._trace, func, args, kwargs)
        return _call_with_traced(self._trace, func, args, kwargs)


def _is_in_place(func: Callable[..., Any]) -> bool:
    """Tell whether a PyTorch function or method writes to its first argument."""
    name = getattr(func, "__name__", "")
    return name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))


def _call_with_traced(
    trace: Trace, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    """Make a call that has a traced operand, with special handling if `func` needs any."""
    if func in _DIRECT_ACCESS:
        raise CaptureError(
            f"{_DIRECT_ACCESS[func]} cannot be captured, as it needs the tensor's memory. Compute "
            "a new tensor with torch's operators, as in `x = x * 2` or `x = x.clone()`"
        )
    if func in _CONSTRUCTORS:
        return _call_constructor(func, args, kwargs)
    if func in _FACTORIES and args and not _holds_traced([args[1:], kwargs]):
        return _call_factory(func, args, kwargs)
    if func in _RECURRENT_CALLS and args:
        return _call_recurrent(trace, func, args, kwargs)
    if func in CALL_FORMULAS and kwargs.get("out") is None:
        return CALL_FORMULAS[func](*args, **kwargs)
    if func in _ATTENTION_CALLS:
        args = (*args[:3], *map(as_attention_mask, args[3:]))
        kwargs = {key: as_attention_mask(x) if "mask" in key else x for key, x in kwargs.items()}
    result = _call_with_one_dtype(func, args, kwargs)
    if func in _CASTS and isinstance(args[0], Traced) and isinstance(result, Traced):
        return _after_cast(func, result, args, kwargs)
    return result


def _call_factory(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call `zeros_like` or a similar factory on a traced tensor, and return an ordinary tensor.

    The result has data, so even operators that cannot be captured can be applied to it. A
    floating-point traced tensor counts as float64 here, whatever its own dtype is.
    """
    dtype = torch.float64 if args[0].is_floating_point() else args[0].dtype
    template = torch.empty((), dtype=dtype).expand(args[0].shape)
    check_size(False, func(template, *args[1:], **kwargs | {"device": "meta"}).shape)
    return func(template, *args[1:], **kwargs)


def _call_recurrent(
    trace: Trace, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    """Call a recurrent layer or cell, whose first two arguments are the input and the state.

    torch multiplies the input and the state by their weights, and then adds one product to the
    other in place. That would fail if it added a traced tensor into an ordinary one, so the input
    and the state are both made traced tensors.

    Both are also cast to float64, for which torch runs the time steps one by one. For float32,
    torch might choose a fused kernel, which could not be traced. The results are cast back to the
    input's dtype.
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
    """Return the `result` of a cast, made to share memory as it would in an ordinary run.

    - With `copy=True`, the cast always copies, so a clone is returned.
    - `to` and `type_as` change nothing if they are given only a device, flags or the tensor itself,
      so `result` is returned as it is.
    - Whether any other cast copies depends on a dtype or on strides that capture does not know. So
      the tensor that is returned is marked as possibly sharing the memory of `result`.
    """
    options = [*args[1:], *kwargs.values()]
    # The positional flags of `to` are `non_blocking` and `copy`, in that order.
    flags = [x for x in args if isinstance(x, bool)]
    if kwargs.get("copy") or flags[1:] == [True]:
        return result.clone()
    keeps_dtype = all(x is result or isinstance(x, str | torch.device | bool) for x in options)
    if func in (Tensor.to, Tensor.type_as) and keeps_dtype:
        return result
    return result.possible_alias(func is Tensor.contiguous)


def _call_constructor(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Do the work of `torch.tensor` or a similar constructor, without reading traced values."""
    dtype, positional = kwargs.get("dtype"), list(args)
    if func is Tensor.new_tensor:
        template = positional.pop(0)
        dtype = dtype or template.dtype
    data = positional[0] if positional else kwargs.get("data", kwargs.get("obj"))
    if not _holds_traced(data):
        return func(*args, **kwargs)
    if positional[1:]:
        dtype = positional[1]
    result: Any = data if isinstance(data, Traced) else _stack_nested(data)
    if dtype is not None:
        result = result.to(dtype).possible_alias()
    always_copies = func in (torch.tensor, Tensor.new_tensor) or kwargs.get("copy")
    return result.clone() if always_copies else result


def _stack_nested(data: Any) -> Any:
    """Stack nested lists of numbers and one-element tensors into one tensor."""
    if isinstance(data, list | tuple):
        return torch.stack([_stack_nested(item) for item in data])
    if not isinstance(data, Traced):
        item = torch.as_tensor(data, dtype=torch.float64)
        return item.reshape(()) if torch.is_tensor(data) and item.numel() == 1 else item
    if data.numel() != 1:
        raise CaptureError(
            "to build a tensor from a list, each tensor in the list must have one element, found "
            f"shape {list(data.shape)}. Use torch.stack"
        )
    return data.reshape(())


def _call_with_one_dtype(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call `func`. If it is in `_PRODUCTS`, first cast its floating-point operands to one dtype.

    Capture only guesses an input's dtype, so a mismatch need not be the user's fault. Nothing is
    cast if those operands already share a dtype, or if the call has `out=`. Otherwise, if the
    ordinary tensors among them share a dtype, the traced ones take it. If there is no ordinary
    tensor, or the ordinary ones have several dtypes, all become float64. For example,
    `ones_like(x)` of a traced `x` is an ordinary float64 tensor, and may meet a float32 weight.
    """
    if func in _PRODUCTS and kwargs.get("out") is None:
        floats = [x for x in leaves([args, kwargs]) if _is_float(x)]
        if len({x.dtype for x in floats}) > 1:
            ordinary_dtypes = {x.dtype for x in floats if not isinstance(x, Traced)}
            dtype = ordinary_dtypes.pop() if len(ordinary_dtypes) == 1 else torch.float64
            args, kwargs = map_leaves(lambda x: x.to(dtype) if _is_float(x) else x, [args, kwargs])
    return func(*args, **kwargs)


def _is_float(item: Any) -> bool:
    return torch.is_tensor(item) and item.is_floating_point()


def _holds_traced(tree: Any) -> bool:
    return any(isinstance(x, Traced) for x in leaves(tree))
