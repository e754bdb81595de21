"""A tensor that has a place in a Program, and no data."""

from typing import Any

import numpy as np
import torch

from ringloom.compile.frontend.inputs import Contents
from ringloom.compile.frontend.tracing.aliasing import Alias, Layout
from ringloom.compile.frontend.tracing.decomposition import (
    decomposition_of,
    is_composite,
    is_in_place,
    name_of,
    out_of_place,
)
from ringloom.compile.frontend.tracing.dtypes import check_index_dtypes, result_dtype, result_shapes
from ringloom.compile.frontend.tracing.operators import rule_for
from ringloom.compile.frontend.tracing.patchwork import Patchwork
from ringloom.compile.frontend.tracing.refusals import Refusal, refusal
from ringloom.compile.frontend.tracing.registry import Rule
from ringloom.compile.frontend.tracing.trace import Trace, check_size
from ringloom.errors import CaptureError, RingloomError
from ringloom.ir import Ref
from ringloom.ir.structure import leaves, map_leaves

# These share their operand's memory whatever its strides are. `view` may stand for a `reshape`.
_CERTAIN_VIEWS = {
    *("alias", "detach", "diagonal", "expand", "permute", "select", "slice", "split"),
    *("split_with_sizes", "squeeze", "t", "transpose", "unbind", "unfold", "unsqueeze"),
}
_COPIES = ("cat", "clone", "flip", "repeat", "stack", "tril", "triu", "_unsafe_view")
_OPERATORS: dict[str, Any] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "matmul": torch.matmul,
}


class Traced(torch.Tensor):
    """A tensor of the function that is being captured. Each operator on it appends nodes.

    A tensor that is certain to be a view has a `_root`, whose `_patchwork` takes the view's writes.
    Either has no `_ref` while its value is yet to be read from that patchwork. A result that has no
    encrypted form, such as the indices of a maximum, has a `_refusal` for whoever uses it.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    contents = Contents.NUMBERS  # Only a public input and its rearrangements have any other.
    _trace: Trace
    _ref: Ref | None
    _alias: Alias
    _root: "Traced | None" = None
    _patchwork: Patchwork | None = None
    _refusal: CaptureError | None = None

    @staticmethod
    def of(trace: Trace, ref: Ref, dtype: torch.dtype) -> "Traced":
        self = Traced._blank(trace, ref.type.axes, dtype)
        self._ref = ref
        return self

    @staticmethod
    def of_constant(trace: Trace, values: torch.Tensor) -> "Traced":
        """Return a tensor that starts with these values, and can take traced ones in place."""
        self = Traced._blank(trace, values.shape, values.dtype)
        self._patchwork = Patchwork(self._alias.layout.places, values)
        return self

    @staticmethod
    def _blank(trace: Trace, shape: Any, dtype: torch.dtype) -> "Traced":
        self = torch.Tensor._make_wrapper_subclass(Traced, shape, dtype=dtype)
        self._trace, self._ref, self._alias = trace, None, Alias(Layout(self.shape))
        return self

    def ref_in(self, trace: Trace) -> Ref:
        self._catch_up(trace)
        if self._ref is None:
            self._ref = self._owner._patches().read(trace, self._alias.layout.places)
        return self._ref

    def twin(self, is_contiguous: bool = False) -> "Traced":
        """Return a tensor that in the clear may be this very object, or may be a copy of it."""
        other = self.view(self.shape)
        assert isinstance(other, Traced)
        other.contents = self.contents if is_contiguous else Contents.NUMBERS
        other._alias = self._alias.made_contiguous() if is_contiguous else self._alias
        return other

    def strided_like(self, x: torch.Tensor) -> "Traced":
        """Return the view that `x` is of its memory, where this vector stands for that memory."""
        layout = self._alias.layout
        places = layout.places.as_strided(x.shape, x.stride(), x.storage_offset())
        return self._unread_view(layout.viewed(places, False))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(argument.is_out for argument in func._schema.arguments):
            raise CaptureError(
                f"{name_of(func)} cannot be captured with out=. Use the result that it returns"
            )
        trace = _traced_in([args, kwargs])[0]._trace
        trace.builder.source = trace.sources.current()
        if is_in_place(func) and func.namespace == "aten" and not is_composite(func):
            return _in_place(trace, func, args, kwargs)
        return _computed(trace, func, args, kwargs)

    @property
    def _owner(self) -> "Traced":
        return self if self._root is None else self._root

    def _patches(self) -> Patchwork:
        if self._patchwork is None:
            assert self._ref is not None
            self._patchwork = Patchwork(self._alias.layout.places, self._ref)
        return self._patchwork

    def _unread_view(self, layout: Layout) -> "Traced":
        view = Traced._blank(self._trace, layout.shape, self.dtype)
        view._alias, view._root = self._alias.viewed(layout), self._owner
        return view

    def _catch_up(self, trace: Trace) -> None:
        """Take in the writes that reached this tensor for certain, and refuse any others."""
        if self._trace is not trace or not trace.is_open:
            raise CaptureError("this tensor was kept from another capture, and has no data")
        if self._refusal is not None:
            raise self._refusal
        root = self._root
        if root is not None and self._alias.has_missed_a_write and root._has_taken_all_writes():
            self._ref, self._alias = None, self._alias.caught_up()
        self._alias.check_current()

    def _has_taken_all_writes(self) -> bool:
        return not self._alias.has_missed_a_write and not self._alias.layout.has_repeats

    def _write(self, value: Ref) -> None:
        self._ref, self._alias, self._patchwork = value, self._alias.written(), None
        root = self._root
        if root is not None and not root._alias.layout.has_repeats:
            root._patches().write(self._alias.layout.places, value)
            root._ref, root._alias = None, root._alias.caught_up()

    def _is_public(self) -> bool:
        return not (self._ref or self.ref_in(self._trace)).type.encrypted

    def __repr__(self) -> str:  # type: ignore[override]
        described = self._ref.type.describe() if self._ref else f"a tensor {list(self.shape)}"
        return f"<{described}, being captured>"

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


def _traced_in(tree: Any) -> list[Traced]:
    return [x for x in leaves(tree) if isinstance(x, Traced)]


def _computed(trace: Trace, func: Any, args: Any, kwargs: Any) -> Any:
    """Capture an operator that changes none of its operands."""
    first = _traced_in([args, kwargs])[0]
    rule = rule_for(func)
    if rule is None:
        return _decomposed(trace, func, args, kwargs)
    if first._refusal and name_of(func) == "squeeze":  # as pooling in one dimension does
        shape = func(torch.empty(first.shape, device="meta"), *args[1:]).shape
        return _unusable(trace, shape, first._refusal)
    is_certain_view = name_of(func) in _CERTAIN_VIEWS
    if is_certain_view and first._owner._patchwork is not None:
        return _unread_views(trace, func, args, kwargs)
    result = _by_rule(rule, trace, func, args, kwargs)
    if func.is_view or name_of(func) in _COPIES:
        for part in _traced_in(result):
            part.contents = first.contents
    if name_of(func) == "_to_copy":
        result._alias = first._alias
    elif func.is_view:
        for view, layout in zip(leaves(result), _layouts(func, args, kwargs), strict=True):
            if isinstance(view, Traced):
                view._alias = first._alias.viewed(layout)
                view._root = first._owner if is_certain_view else None
    return result


def _by_rule(rule: Rule, trace: Trace, func: Any, args: Any, kwargs: Any) -> Any:
    def traced(result: Any) -> Any:
        if isinstance(result, Ref):
            return Traced.of(trace, result, dtype)
        if torch.is_tensor(result) and result.numel():
            return Traced.of_constant(trace, result)
        return result

    check_index_dtypes(func, args)
    operands, options = map_leaves(
        lambda x: x.ref_in(trace) if isinstance(x, Traced) else x, [args, kwargs]
    )
    results = rule(trace, func, *operands, **options)
    dtype = result_dtype(func, args, kwargs, _traced_in([args, kwargs]))
    if dtype == torch.bool and name_of(func) in ("add", "index_put", "scatter_add"):
        results = trace.apply("is_positive", results)  # A sum of booleans is their `or`.
    return map_leaves(traced, results)


def _decomposed(trace: Trace, func: Any, args: Any, kwargs: Any) -> Any:
    def refused(cause: Refusal | None = None) -> Refusal:
        is_public = all(x._is_public() for x in _traced_in([args, kwargs]))
        return refusal(name_of(func), is_public, cause)

    def own(result: Any) -> Any:
        if isinstance(result, Refusal):
            return _unusable(trace, results[0].shape, result)
        if isinstance(result, Traced):
            return Traced.of(trace, result.ref_in(trace), result.dtype)
        return result

    decompose = decomposition_of(func)
    # A prim that leads back to itself is as far as torch can take an operator apart.
    if decompose is None or (func.namespace == "prims" and func in trace.decomposing):
        raise refused()
    if not trace.decomposing:  # A decomposition may allocate constants as large as its result.
        is_encrypted = any(x._ref and x._ref.type.encrypted for x in _traced_in([args, kwargs]))
        for shape in result_shapes(func, args, kwargs):
            check_size(is_encrypted, shape)
    trace.decomposing.append(func)
    try:
        results = decompose(*args, **kwargs)
    except Refusal as cause:
        raise refused(cause) from None
    except (RingloomError, torch.OutOfMemoryError):
        raise
    except (RuntimeError, TypeError, AssertionError) as error:
        raise CaptureError(f"{name_of(func)} cannot be captured like this: {error}") from error
    finally:
        trace.decomposing.pop()
    may_share_memory = func.is_view or func._schema.is_mutable or is_composite(func)
    return results if may_share_memory else map_leaves(own, results)


def _unusable(trace: Trace, shape: torch.Size, reason: CaptureError) -> Traced:
    indices = Traced._blank(trace, shape, torch.long)
    indices._refusal = reason
    return indices


def _unread_views(trace: Trace, func: Any, args: Any, kwargs: Any) -> Any:
    """Make views of a patchwork without reading it, as they may be made only to be written."""

    def view(places: torch.Tensor) -> torch.Tensor:
        check_size(False, places.shape)
        if not places.numel():
            return torch.empty(places.shape, dtype=viewed.dtype)
        return viewed._unread_view(layout.viewed(places, False))

    viewed: Traced = args[0]
    viewed._catch_up(trace)
    layout = viewed._alias.layout
    return map_leaves(view, func(layout.places.detach(), *args[1:], **kwargs))


def _layouts(func: Any, args: Any, kwargs: Any) -> list[Layout]:
    """Run a view operator on the places of the elements, to learn what each result shows."""
    viewed, *others = args
    layout: Layout = viewed._alias.layout
    shown = func(layout.places.detach(), *others, **kwargs)
    return [layout.viewed(places, func is torch.ops.aten.view.default) for places in leaves(shown)]


def _in_place(trace: Trace, func: Any, args: Any, kwargs: Any) -> Traced:
    target = args[0]
    if not isinstance(target, Traced):
        raise CaptureError(
            "a tensor from outside the function, or one that NumPy shares, cannot take an input's "
            "value in place. clone() it first, or use `x = x + y` in place of `x += y`"
        )
    target._catch_up(trace)
    pure = out_of_place(func)
    changes_shape = torch.Tag.inplace_view in func.tags
    if pure is None or (changes_shape and rule_for(pure) is None):
        raise refusal(name_of(func), target._is_public())
    result = _computed(trace, pure, args, kwargs)
    value = result.ref_in(trace) if isinstance(result, Traced) else trace.operand(result)
    if changes_shape:
        return _reshape(target, value, _layouts(func, args, kwargs)[0])
    if result.shape != target.shape or not torch.can_cast(result.dtype, target.dtype):
        raise CaptureError(
            f"{value.type.describe()} does not fit in place of {list(target.shape)} of "
            f"{target.dtype}"
        )
    target._alias.layout.check_writable([x._alias.layout for x in _traced_in([args, kwargs])])
    target._write(value)
    return target


def _reshape(target: Traced, result: Ref, layout: Layout) -> Traced:
    with torch._C._DisableTorchDispatch():
        target.as_strided_(result.type.axes, torch.empty(result.type.axes, device="meta").stride())
    target._ref, target._alias = result, target._alias.reshaped(layout)
    return target
