"""A tensor that has a place in a Program, and no data."""

from typing import Any

import numpy as np
import torch

from ringloom.compile.frontend.tracing.aliasing import Alias, Layout
from ringloom.compile.frontend.tracing.operators import RULES, Rule
from ringloom.compile.frontend.tracing.refusals import public_refusal, refusal
from ringloom.compile.frontend.tracing.trace import Trace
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
    """A tensor of the function that is being captured. Each operator on it appends nodes."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    _trace: Trace
    _ref: Ref
    _alias: Alias

    @staticmethod
    def of(trace: Trace, ref: Ref, dtype: torch.dtype) -> "Traced":
        self = torch.Tensor._make_wrapper_subclass(Traced, ref.type.axes, dtype=dtype)
        self._trace, self._ref, self._alias = trace, ref, Alias(Layout(self.shape))
        return self

    def ref_in(self, trace: Trace) -> Ref:
        if self._trace is not trace or not trace.is_open:
            raise CaptureError("this tensor was kept from another capture, and has no data")
        self._alias.check_current()
        return self._ref

    def twin(self, is_contiguous: bool = False) -> "Traced":
        """Return a tensor that in the clear may be this very object, or may be a copy of it."""
        other = self.view(self.shape)
        assert isinstance(other, Traced)
        other._alias = self._alias.made_contiguous() if is_contiguous else self._alias
        return other

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        in_place = name.endswith("_") and not name.endswith("__")
        rule = RULES.get(name.removesuffix("_") if in_place else name)
        traced = [x for x in leaves([args, kwargs]) if isinstance(x, Traced)]
        if rule is None or func.namespace != "aten":
            raise refusal(name, all(x._is_public() for x in traced))
        if "out" in kwargs:
            raise CaptureError(
                f"{name} cannot be captured with out=. Use the result that it returns"
            )
        first = traced[0]
        result = _apply(rule, first, func, args, kwargs, in_place)
        if in_place and torch.Tag.inplace_view in func.tags:
            return _reshape(args[0], result, _layouts(func, args, kwargs)[0])
        if in_place:
            return _overwrite(args[0], result, traced)
        dtype = kwargs.get("dtype") or first.dtype
        result = map_leaves(
            lambda x: Traced.of(first._trace, x, dtype) if isinstance(x, Ref) else x, result
        )
        if name == "_to_copy":
            result._alias = first._alias
        elif func.is_view:
            for view, layout in zip(leaves(result), _layouts(func, args, kwargs), strict=True):
                if isinstance(view, Traced):
                    view._alias = first._alias.viewed(layout)
        return result

    def _is_public(self) -> bool:
        return not self._ref.type.encrypted

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<{self._ref.type.describe()}, being captured>"

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """Let NumPy's arrays and numbers be the other operand of an operator."""
        if ufunc.__name__ not in _OPERATORS or method != "__call__" or options:
            raise CaptureError(
                f"NumPy's {ufunc.__name__} cannot be captured. Use torch's operators and functions"
            )
        tensors = (x if torch.is_tensor(x) else torch.as_tensor(np.array(x)) for x in operands)
        return _OPERATORS[ufunc.__name__](*tensors)

    def numpy(self, *, force: bool = False) -> Any:
        raise refusal("item", self._is_public())

    def __float__(self) -> float:
        """`torch.Tensor([x])` calls this while operators do not reach `__torch_dispatch__`."""
        raise refusal("item", self._is_public())

    def tolist(self) -> Any:
        raise refusal("item", self._is_public())


def _apply(rule: Rule, first: Traced, func: Any, args: Any, kwargs: Any, in_place: bool) -> Any:
    if in_place and not isinstance(args[0], Traced):
        raise CaptureError(
            "a tensor in the clear cannot take an input's value in place. Use `x = x + y` in "
            "place of `x += y`"
        )
    trace = first._trace
    trace.builder.source = trace.sources.current()
    args, kwargs = map_leaves(
        lambda x: x.ref_in(trace) if isinstance(x, Traced) else x, [args, kwargs]
    )
    if (dtype := kwargs.get("dtype")) and not dtype.is_floating_point:
        if first._is_public():
            raise public_refusal(f"a conversion to {dtype}, or a lookup by it,")
        raise CaptureError(
            f"an encrypted value cannot become {dtype}. Keep it in floating point, and convert it "
            "after decrypting. To look up by it, encrypt its one-hot form and use one_hot @ table"
        )
    return rule(trace, func, *args, **kwargs)


def _layouts(func: Any, args: Any, kwargs: Any) -> list[Layout]:
    """Run a view operator on the places of the elements, to learn what each result shows."""
    viewed, *others = args
    layout: Layout = viewed._alias.layout
    shown = func(layout.places.detach(), *others, **kwargs)
    return [layout.viewed(places, func is torch.ops.aten.view.default) for places in leaves(shown)]


def _reshape(target: Traced, result: Ref, layout: Layout) -> Traced:
    with torch._C._DisableTorchDispatch():
        target.as_strided_(result.type.axes, torch.empty(result.type.axes, device="meta").stride())
    target._ref, target._alias = result, target._alias.reshaped(layout)
    return target


def _overwrite(target: Traced, result: Ref, operands: list[Traced]) -> Traced:
    if result.type.axes != tuple(target.shape):
        raise CaptureError(
            f"{result.type.describe()} does not fit in place of {list(target.shape)}"
        )
    target._alias.layout.check_writable([x._alias.layout for x in operands])
    target._ref, target._alias = result, target._alias.written()
    return target
