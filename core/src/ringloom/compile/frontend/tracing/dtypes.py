"""The dtypes of traced tensors. Only a public tensor can be boolean or hold integers."""

from typing import Any

import torch

from ringloom.compile.frontend.tracing.decomposition import name_of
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


def _on_meta(x: Any) -> Any:
    return torch.empty(x.shape, dtype=x.dtype, device="meta") if torch.is_tensor(x) else x
