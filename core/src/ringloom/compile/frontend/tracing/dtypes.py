"""The dtypes and sizes of results. Only a public tensor can be boolean or hold integers."""

from typing import Any

import torch

from ringloom.compile.frontend.inputs import Contents
from ringloom.compile.frontend.tracing.decomposition import name_of
from ringloom.errors import CaptureError
from ringloom.ir.structure import leaves, map_leaves

_PREDICATES = ("eq", "ne", "gt", "ge", "lt", "le")


def result_dtype(func: Any, args: Any, kwargs: Any, traced: list[Any]) -> torch.dtype:
    """Return the dtype of a rule's result. All floating-point dtypes mean the same in a Program."""
    name = name_of(func)
    if name in _PREDICATES:
        return torch.bool
    dtypes: list[torch.dtype] = [kwargs["dtype"]] if kwargs.get("dtype") else []
    if name in ("index", "_unsafe_index", "index_select", "index_put", "embedding"):
        dtypes.append(args[0].dtype)
    dtypes += [x.dtype for x in traced if x.is_floating_point()]
    if dtypes:
        return dtypes[0]
    args, kwargs = map_leaves(_on_meta, [args, kwargs])
    dtype: torch.dtype = leaves(func(*args, **kwargs))[0].dtype
    return dtype


def result_shapes(func: Any, args: Any, kwargs: Any) -> list[torch.Size]:
    """Return the shapes of an operator's results, if torch can tell them without any data."""
    args, kwargs = map_leaves(_on_meta, [args, kwargs])
    try:
        return [x.shape for x in leaves(func(*args, **kwargs)) if torch.is_tensor(x)]
    except (RuntimeError, TypeError, ValueError, AssertionError):
        return []


def check_index_dtypes(func: Any, args: Any) -> None:
    """Refuse `x[mask]` for a mask that arrives at run time, which a rule would take for ids."""
    if name_of(func) not in ("index", "_unsafe_index", "index_put"):
        return
    for index in args[1]:
        contents = getattr(index, "contents", None)  # which only a traced tensor has
        if contents and (index.dtype == torch.bool or contents is not Contents.NUMBERS):
            raise CaptureError(
                "a mask that arrives at run time cannot be an index. Use torch.where or "
                "masked_fill. If the input holds positions, index with ids.long()"
            )


def is_boolean(x: torch.Tensor) -> bool:
    return x.dtype == torch.bool or getattr(x, "contents", None) is Contents.BOOLEANS


def as_attention_mask(mask: Any) -> Any:
    """Attention adds a mask of numbers to its scores, and hides scores by a boolean one."""
    contents = getattr(mask, "contents", Contents.NUMBERS)
    if contents is Contents.ZEROS_AND_ONES:
        raise CaptureError(
            "this attention mask may be boolean, or may be added to the scores. Pass mask.bool() "
            "or mask.float(), or describe it with boolean samples"
        )
    return mask.bool() if contents is Contents.BOOLEANS else mask


def _on_meta(x: Any) -> Any:
    return torch.empty(x.shape, dtype=x.dtype, device="meta") if torch.is_tensor(x) else x
