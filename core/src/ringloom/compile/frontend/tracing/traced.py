"""`Traced`, the tensor subclass that records operators, and the code that handles each operator.

torch passes each ATen operator on a `Traced` to `__torch_dispatch__`. An operator with a rule in
`operators/` emits tensor operations, and any other is decomposed into simpler operators, which
arrive here in turn. In the functions below, `func` is the ATen operator, and `args` and `kwargs`
are its arguments.

A Program's values never change, so an in-place operator computes a new value and makes the tensor
stand for that value. Other tensors that share the same memory must then see the write too.
`aliasing.py` tracks which tensors may share memory, and a `Patchwork` records what was written to
each part of it. An element's place is its offset in that memory, and a `Layout` holds the places of
all of a tensor's elements.

A certain view is one that shares its operand's memory in every ordinary run, as a slice does. Its
root is the tensor that it was made from, by a chain of one or more certain views. A write to a
certain view is passed on to the root's patchwork, from which the root and its other certain views
then read their new values.
"""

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

# The results of these operators share their operand's memory whatever its strides are. `view` is
# not among them, since a `reshape` also arrives as `view`, and a reshape may make a copy.
_CERTAIN_VIEWS = {
    *("alias", "detach", "diagonal", "expand", "permute", "select", "slice", "split"),
    *("split_with_sizes", "squeeze", "t", "transpose", "unbind", "unfold", "unsqueeze"),
}
# These operators only copy elements or set them to zero, so a boolean operand gives a boolean
# result. The result therefore gets the `Traced.contents` of the first traced operand.
_COPIES = ("cat", "clone", "flip", "repeat", "stack", "tril", "triu", "_unsafe_view")
# The NumPy ufuncs behind `+`, `-`, `*`, `/` and `@`, with their equivalents in torch.
_NUMPY_OPERATORS: dict[str, Any] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "divide": torch.div,
    "matmul": torch.matmul,
}


class Traced(torch.Tensor):
    """A tensor with no data, which stands for a value of the Program that is being captured.

    - `owning_trace` is the Trace that it belongs to.
    - `cached_ref` is the tensor's value in the Program, or None while that value has yet to be read
      from a patchwork. It can be out of date after an in-place write, so use `ref_in` instead.
    - `alias` tracks the memory that the tensor may share with other tensors.
    - `view_root` is the root of a certain view, and None for any other tensor.
    - `patchwork` holds what was written to each part of the tensor's memory. It is made only
      when needed. A write to a view goes into the patchwork of the view's root.
    - `deferred_error` is the error to raise if this tensor is used. It is None except for a result
      that cannot be captured, such as the indices of a maximum.
    - `contents` says whether the tensor may be boolean in an ordinary run, whatever its dtype is
      here. It is `NUMBERS`, which means no, unless the tensor is a public input whose description
      allows booleans, or is a view or a copy of such an input.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    contents = Contents.NUMBERS
    owning_trace: Trace
    cached_ref: Ref | None
    alias: Alias
    view_root: "Traced | None" = None
    patchwork: Patchwork | None = None
    deferred_error: CaptureError | None = None

    @staticmethod
    def of(trace: Trace, ref: Ref, dtype: torch.dtype) -> "Traced":
        """Return a new traced tensor that stands for `ref`."""
        self = Traced.without_value(trace, ref.type.axes, dtype)
        self.cached_ref = ref
        return self

    @staticmethod
    def of_constant(trace: Trace, values: torch.Tensor) -> "Traced":
        """Return a traced tensor that starts with these values, and can be written in place."""
        self = Traced.without_value(trace, values.shape, values.dtype)
        self.patchwork = Patchwork(self.alias.layout.places, values)
        return self

    @staticmethod
    def without_value(trace: Trace, shape: Any, dtype: torch.dtype) -> "Traced":
        """Return a traced tensor that stands for nothing yet.

        The caller must set its `cached_ref`, `patchwork`, `view_root` or `deferred_error`.
        """
        self = torch.Tensor._make_wrapper_subclass(Traced, shape, dtype=dtype)
        self.owning_trace = trace
        self.cached_ref = None
        self.alias = Alias(Layout(self.shape))
        return self

    def ref_in(self, trace: Trace) -> Ref:
        """Return the Program's value for this tensor, including all in-place writes so far."""
        self.refresh(trace)
        if self.cached_ref is None:
            self.cached_ref = self.memory_owner.ensure_patchwork().read(
                trace, self.alias.layout.places
            )
        return self.cached_ref

    def possible_alias(self, is_contiguous: bool = False) -> "Traced":
        """Return a new traced tensor with this one's value, marked as possibly sharing its memory.

        It serves as the result of a cast, which in an ordinary run may return either its operand or
        a copy. `is_contiguous` says that the call was `contiguous()`, and not a cast to a dtype.
        """
        other = self.view(self.shape)
        assert isinstance(other, Traced)
        other.contents = self.contents if is_contiguous else Contents.NUMBERS
        other.alias = self.alias.made_contiguous() if is_contiguous else self.alias
        return other

    def strided_like(self, x: torch.Tensor) -> "Traced":
        """Return a view of this vector with the shape, strides and storage offset of `x`.

        This vector must stand for the whole storage of the ordinary tensor `x`.
        """
        layout = self.alias.layout
        places = layout.places.as_strided(x.shape, x.stride(), x.storage_offset())
        return self.lazy_view(layout.viewed(places, False))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Capture one ATen operator that has a traced operand."""
        kwargs = kwargs or {}
        if any(argument.is_out for argument in func._schema.arguments):
            raise CaptureError(
                f"{name_of(func)} cannot be captured with out=. Use the result that it returns"
            )
        trace = _traced_in([args, kwargs])[0].owning_trace
        trace.builder.source = trace.sources.current()
        if is_in_place(func) and func.namespace == "aten" and not is_composite(func):
            return _capture_in_place(trace, func, args, kwargs)
        return _capture_pure(trace, func, args, kwargs)

    @property
    def memory_owner(self) -> "Traced":
        """The tensor whose patchwork records this one's memory: its view root, or else itself."""
        return self if self.view_root is None else self.view_root

    def ensure_patchwork(self) -> Patchwork:
        """Return this tensor's patchwork. If it has none, start one from its current value."""
        if self.patchwork is None:
            assert self.cached_ref is not None
            self.patchwork = Patchwork(self.alias.layout.places, self.cached_ref)
        return self.patchwork

    def lazy_view(self, layout: Layout) -> "Traced":
        """Return a certain view with this layout, without emitting any operation.

        The view's value is read from its root's patchwork when it is first used.
        """
        view = Traced.without_value(self.owning_trace, layout.shape, self.dtype)
        view.alias = self.alias.viewed(layout)
        view.view_root = self.memory_owner
        return view

    def refresh(self, trace: Trace) -> None:
        """Bring this tensor up to date with in-place writes, or raise an error if it is unusable.

        A certain view takes its new value from its root, provided that the root has all the writes.
        In any other case, a tensor that has missed a write or an in-place change of shape has an
        unknown value, and is refused. So is a tensor from another capture, or one with a
        `deferred_error`.
        """
        if self.owning_trace is not trace or not trace.is_open:
            raise CaptureError("this tensor was kept from another capture, and has no data")
        if self.deferred_error is not None:
            raise self.deferred_error
        root = self.view_root
        if root is not None and self.alias.has_missed_a_write and root.has_all_writes():
            self.cached_ref = None  # The next read takes the new value from the root's patchwork.
            self.alias = self.alias.caught_up()
        self.alias.check_current()

    def has_all_writes(self) -> bool:
        """Tell whether every write to this tensor's memory has been applied to this tensor.

        This is asked of a root. The answer is always no if several of the root's elements share a
        place, because `assign` passes no writes on to such a root.
        """
        return not self.alias.has_missed_a_write and not self.alias.layout.has_repeats

    def assign(self, value: Ref) -> None:
        """Record an in-place write of `value` to this tensor, and pass it on to its view root.

        A root whose elements share places does not get the write, and can no longer be read.
        """
        self.cached_ref = value
        self.alias = self.alias.written()
        self.patchwork = None
        root = self.view_root
        if root is not None and not root.alias.layout.has_repeats:
            root.ensure_patchwork().write(self.alias.layout.places, value)
            root.cached_ref = None
            root.alias = root.alias.caught_up()

    def is_public(self) -> bool:
        """Tell whether this tensor depends on no encrypted input."""
        return not (self.cached_ref or self.ref_in(self.owning_trace)).type.encrypted

    def __repr__(self) -> str:  # type: ignore[override]
        described = (
            self.cached_ref.type.describe() if self.cached_ref else f"a tensor {list(self.shape)}"
        )
        return f"<{described}, being captured>"

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """Let a NumPy array or number be the other operand of `+`, `-`, `*`, `/` or `@`."""
        if ufunc.__name__ not in _NUMPY_OPERATORS or method != "__call__" or options:
            raise CaptureError(
                f"this call of NumPy's {ufunc.__name__} cannot be captured. Use torch's operators "
                "and functions"
            )
        tensors = (x if torch.is_tensor(x) else torch.as_tensor(np.array(x)) for x in operands)
        return _NUMPY_OPERATORS[ufunc.__name__](*tensors)

    def numpy(self, *, force: bool = False) -> Any:
        raise refusal("item", self.is_public())

    def __float__(self) -> float:
        """Refuse to turn the tensor into a Python number, since it has no data.

        `__torch_dispatch__` refuses most such reads. But `torch.Tensor([x])` calls this method at a
        time when operators do not reach `__torch_dispatch__`, so the error must be raised here.
        """
        raise refusal("item", self.is_public())

    def tolist(self) -> Any:
        raise refusal("item", self.is_public())


def _traced_in(tree: Any) -> list[Traced]:
    return [x for x in leaves(tree) if isinstance(x, Traced)]


def _capture_pure(trace: Trace, func: Any, args: Any, kwargs: Any) -> Any:
    """Capture an operator that changes no operand, and record what memory its results may share."""
    first = _traced_in([args, kwargs])[0]
    rule = rule_for(func)
    if rule is None:
        return _capture_by_decomposition(trace, func, args, kwargs)
    if first.deferred_error and name_of(func) == "squeeze":
        # Max pooling also returns the indices of its maxima, which cannot be captured. torch's 1D
        # pooling squeezes them even if the caller never uses them, so the error stays deferred.
        shape = func(torch.empty(first.shape, device="meta"), *args[1:]).shape
        return _unusable_indices(trace, shape, first.deferred_error)
    is_certain_view = name_of(func) in _CERTAIN_VIEWS
    if is_certain_view and first.memory_owner.patchwork is not None:
        return _lazy_views(trace, func, args, kwargs)
    result = _capture_by_rule(rule, trace, func, args, kwargs)
    if func.is_view or name_of(func) in _COPIES:
        for part in _traced_in(result):
            part.contents = first.contents
    if name_of(func) == "_to_copy":
        # This is a cast. In an ordinary run the operand may already have the requested dtype, and
        # then the result is the operand itself.
        result.alias = first.alias
    elif func.is_view:
        for view, layout in zip(leaves(result), _view_layouts(func, args, kwargs), strict=True):
            if isinstance(view, Traced):
                view.alias = first.alias.viewed(layout)
                view.view_root = first.memory_owner if is_certain_view else None
    return result


def _capture_by_rule(rule: Rule, trace: Trace, func: Any, args: Any, kwargs: Any) -> Any:
    """Call an operator's rule with Refs for the traced operands, and return traced results."""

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


def _capture_by_decomposition(trace: Trace, func: Any, args: Any, kwargs: Any) -> Any:
    """Capture an operator that has no rule, by running the simpler operators that it consists of.

    If one of those is refused, the error names `func`, so that the user sees the operator that they
    called.
    """

    def refused(cause: Refusal | None = None) -> Refusal:
        is_public = all(x.is_public() for x in _traced_in([args, kwargs]))
        return refusal(name_of(func), is_public, cause)

    def unshared(result: Any) -> Any:
        """Return a result with memory of its own, even if the decomposition returned a view.

        A `Refusal` in place of a result stands for indices that cannot be captured. It becomes a
        tensor that raises that error if it is used.
        """
        if isinstance(result, Refusal):
            return _unusable_indices(trace, results[0].shape, result)
        if isinstance(result, Traced):
            return Traced.of(trace, result.ref_in(trace), result.dtype)
        return result

    decompose = decomposition_of(func)
    # A primitive operator of torch (`prims`) is computed by its ATen equivalent, which torch may
    # decompose into the same primitive again. Refuse that, as it would never end.
    if decompose is None or (func.namespace == "prims" and func in trace.decomposing):
        raise refused()
    if not trace.decomposing:
        # This is the outermost decomposition. Check that its results are not too large before it
        # runs, since it may allocate constants as large as a result.
        is_encrypted = any(
            x.cached_ref and x.cached_ref.type.encrypted for x in _traced_in([args, kwargs])
        )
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
    return results if may_share_memory else map_leaves(unshared, results)


def _unusable_indices(trace: Trace, shape: torch.Size, reason: CaptureError) -> Traced:
    """Return a tensor of indices that raises `reason` if it is ever used."""
    indices = Traced.without_value(trace, shape, torch.long)
    indices.deferred_error = reason
    return indices


def _lazy_views(trace: Trace, func: Any, args: Any, kwargs: Any) -> Any:
    """Apply an operator in `_CERTAIN_VIEWS` to a tensor whose memory has a patchwork.

    No operation is emitted until a view is read. A view such as `out[i]` is often made only to be
    written to, and then its old value is never needed.
    """

    def view(places: torch.Tensor) -> torch.Tensor:
        check_size(False, places.shape)
        if not places.numel():
            return torch.empty(places.shape, dtype=viewed.dtype)
        return viewed.lazy_view(layout.viewed(places, False))

    viewed: Traced = args[0]
    viewed.refresh(trace)
    layout = viewed.alias.layout
    return map_leaves(view, func(layout.places.detach(), *args[1:], **kwargs))


def _view_layouts(func: Any, args: Any, kwargs: Any) -> list[Layout]:
    """Return the memory layout of each result of a view operator.

    They are found by running the operator on the tensor of its operand's places.
    """
    viewed, *others = args
    layout: Layout = viewed.alias.layout
    shown = func(layout.places.detach(), *others, **kwargs)
    return [layout.viewed(places, func is torch.ops.aten.view.default) for places in leaves(shown)]


def _capture_in_place(trace: Trace, func: Any, args: Any, kwargs: Any) -> Traced:
    """Capture an in-place operator: compute its out-of-place form, and assign that to `args[0]`."""
    target = args[0]
    if not isinstance(target, Traced):
        raise CaptureError(
            "a value that depends on an input cannot be written in place into a tensor that is "
            "from outside the function, or that NumPy shares. clone() it first, or use "
            "`x = x + y` instead of `x += y`"
        )
    target.refresh(trace)
    pure = out_of_place(func)
    changes_shape = torch.Tag.inplace_view in func.tags
    if pure is None or (changes_shape and rule_for(pure) is None):
        raise refusal(name_of(func), target.is_public())
    result = _capture_pure(trace, pure, args, kwargs)
    value = result.ref_in(trace) if isinstance(result, Traced) else trace.operand(result)
    if changes_shape:
        return _reshape_in_place(target, value, _view_layouts(func, args, kwargs)[0])
    if result.shape != target.shape:
        raise CaptureError(
            f"{value.type.describe()} cannot be written in place into a tensor of shape "
            f"{list(target.shape)}. Use `x = x + y` instead of `x += y`"
        )
    if not torch.can_cast(result.dtype, target.dtype):
        raise CaptureError(
            f"a result of {result.dtype} cannot be written in place into a tensor of "
            f"{target.dtype}. Use `x = x + y` instead of `x += y`, or make the tensor with the "
            "result's dtype"
        )
    target.alias.layout.check_writable([x.alias.layout for x in _traced_in([args, kwargs])])
    target.assign(value)
    return target


def _reshape_in_place(target: Traced, result: Ref, layout: Layout) -> Traced:
    """Give `target` a new value of another shape, for an operator such as `t_` or `squeeze_`."""
    with torch._C._DisableTorchDispatch():
        target.as_strided_(result.type.axes, torch.empty(result.type.axes, device="meta").stride())
    target.cached_ref = result
    target.alias = target.alias.reshaped(layout)
    return target
