"""A tensor that has a place in a Program, and no data."""

from typing import Any

import numpy as np
import torch

from ringloom.compile.recording import user_line
from ringloom.compile.tracing.operators import RULES, Rule
from ringloom.compile.tracing.refusals import refusal
from ringloom.compile.tracing.trace import Trace
from ringloom.errors import CaptureError
from ringloom.ir import Ref
from ringloom.ir.structure import leaves, map_leaves

_OPERATORS: dict[str, Any] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "matmul": torch.matmul,
}


class Traced(torch.Tensor):
    """Views share a count of writes, so that one is not read after another has been changed."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    _trace: Trace
    _ref: Ref
    _writes: list[int]
    _seen: int

    @staticmethod
    def of(trace: Trace, ref: Ref, dtype: torch.dtype, viewed: "Traced | None" = None) -> "Traced":
        self = torch.Tensor._make_wrapper_subclass(Traced, ref.type.axes, dtype=dtype)
        self._trace, self._ref = trace, ref
        self._writes = [0] if viewed is None else viewed._writes
        self._seen = self._writes[0]
        return self

    def ref_in(self, trace: Trace) -> Ref:
        if self._trace is not trace or not trace.is_open:
            raise CaptureError("this tensor was kept from another capture, and has no data")
        if self._seen != self._writes[0]:
            raise CaptureError(
                "this tensor shares its memory with one that was changed in place. Use "
                "`x = x + y` in place of `x += y`, and inplace=False"
            )
        return self._ref

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        in_place = name.endswith("_") and not name.endswith("__")
        rule = RULES.get(name.removesuffix("_") if in_place else name)
        if rule is None or func.namespace != "aten" or "out" in kwargs:
            raise refusal(name)
        traced = next(x for x in leaves([args, kwargs]) if isinstance(x, Traced))
        trace = traced._trace
        result = _apply(rule, trace, func, args, kwargs, in_place)
        if in_place:
            return (_reshape if torch.Tag.inplace_view in func.tags else _overwrite)(
                args[0], result
            )
        dtype, viewed = kwargs.get("dtype") or traced.dtype, traced if func.is_view else None
        return map_leaves(
            lambda x: Traced.of(trace, x, dtype, viewed) if isinstance(x, Ref) else x, result
        )

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<{self._ref.type.describe()}, being captured>"

    def contiguous(self, *args: Any, **kwargs: Any) -> Any:
        """Whether torch would copy depends on strides, so the two are treated as views."""
        return self.view(self.shape)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """Let NumPy's arrays and numbers be the other operand of an operator."""
        if ufunc.__name__ not in _OPERATORS or method != "__call__" or options:
            raise CaptureError(f"NumPy's {ufunc.__name__} cannot be captured. Use torch's")
        tensors = (x if torch.is_tensor(x) else torch.as_tensor(np.array(x)) for x in operands)
        return _OPERATORS[ufunc.__name__](*tensors)

    def numpy(self, *, force: bool = False) -> Any:
        raise refusal("item")

    def tolist(self) -> Any:
        raise refusal("item")


def _apply(rule: Rule, trace: Trace, func: Any, args: Any, kwargs: Any, in_place: bool) -> Any:
    if in_place and not isinstance(args[0], Traced):
        raise CaptureError(
            "a tensor in the clear cannot take an encrypted value in place. Use `x = x + y` in "
            "place of `x += y`"
        )
    trace.builder.source = user_line()
    args, kwargs = map_leaves(
        lambda x: x.ref_in(trace) if isinstance(x, Traced) else x, [args, kwargs]
    )
    if (dtype := kwargs.get("dtype")) and not dtype.is_floating_point:
        raise CaptureError(f"an encrypted value cannot become {dtype}. Keep it in floating point")
    return rule(trace, func, *args, **kwargs)


def _reshape(target: Traced, result: Ref) -> Traced:
    with torch._C._DisableTorchDispatch():
        target.as_strided_(result.type.axes, torch.empty(result.type.axes, device="meta").stride())
    target._ref = result
    return target


def _overwrite(target: Traced, result: Ref) -> Traced:
    if result.type.axes != tuple(target.shape):
        raise CaptureError(
            f"{result.type.describe()} does not fit in place of {list(target.shape)}"
        )
    target._writes[0] += 1
    target._ref, target._seen = result, target._writes[0]
    return target
