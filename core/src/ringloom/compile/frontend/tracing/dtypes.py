"""Works out the dtypes and shapes of an operator's results, and checks the dtypes of masks.

A Program computes with real numbers only. Traced tensors still carry dtypes, because torch and the
user's code depend on them. Only a public tensor can have a boolean or an integer dtype.

An input is traced with a floating-point dtype even if it is really a boolean mask. So a traced
tensor also has `contents`, which comes from a public input's description. It is `BOOLEANS` if the
samples were boolean, `ZEROS_AND_ONES` if the input may be boolean or not, and otherwise `NUMBERS`.
"""

from typing import Any

import torch

from ringloom.compile.frontend.inputs import Contents
from ringloom.compile.frontend.tracing.decomposition import name_of
from ringloom.errors import CaptureError
from ringloom.ir.structure import leaves, map_leaves

_COMPARISONS = ("eq", "ne", "gt", "ge", "lt", "le")


def result_dtype(func: Any, args: Any, kwargs: Any, traced: list[Any]) -> torch.dtype:
    """Return the dtype for the result of the ATen operator `func`, which has a rule.

    `traced` lists the operator's traced operands. The first of these cases that applies decides:

    - A comparison gives booleans.
    - A `dtype=` argument gives that dtype.
    - An indexing operator keeps the dtype of the tensor that is indexed.
    - If a traced operand is floating-point, the first such operand gives its dtype. torch might
      promote to a wider one, but all floating-point dtypes mean the same in a Program.
    - Otherwise torch finds the dtype, by running the operator on tensors with no data.
    """
    name = name_of(func)
    if name in _COMPARISONS:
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
    """Return the shapes of an operator's results, by running it on tensors with no data.

    The list is empty if that run fails, as it does for invalid arguments, or if the shapes depend
    on the operands' values.
    """
    args, kwargs = map_leaves(_on_meta, [args, kwargs])
    try:
        return [x.shape for x in leaves(func(*args, **kwargs)) if torch.is_tensor(x)]
    except (RuntimeError, TypeError, ValueError, AssertionError):
        return []


def check_index_dtypes(func: Any, args: Any) -> None:
    """Refuse `x[mask]` and `x[mask] = y`, if `mask` is traced and is or may be boolean.

    The rule for indexing would mistake the mask's zeros and ones for the indices 0 and 1.
    """
    if name_of(func) not in ("index", "_unsafe_index", "index_put"):
        return
    for index in args[1]:
        contents = getattr(index, "contents", None)  # Only a traced tensor has `contents`.
        if contents and (index.dtype == torch.bool or contents is not Contents.NUMBERS):
            raise CaptureError(
                "a mask that arrives at run time cannot be an index. Use torch.where or "
                "masked_fill. If the input holds positions, index with ids.long()"
            )


def is_boolean(x: torch.Tensor) -> bool:
    """Tell whether `x` has the boolean dtype, or is an input described by boolean samples."""
    return x.dtype == torch.bool or getattr(x, "contents", None) is Contents.BOOLEANS


def as_attention_mask(mask: Any) -> Any:
    """Return `mask` cast to boolean if its `contents` is `BOOLEANS`, and otherwise as it is.

    `mask` is any argument of an attention call that might be a mask. A boolean mask selects which
    scores to hide, while a mask of numbers is added to the scores. So a `ZEROS_AND_ONES` input,
    which could be either kind, is refused.
    """
    contents = getattr(mask, "contents", Contents.NUMBERS)
    if contents is Contents.ZEROS_AND_ONES:
        raise CaptureError(
            "this attention mask may be boolean, or may be added to the scores. Pass mask.bool() "
            "or mask.float(), or describe it with boolean samples"
        )
    return mask.bool() if contents is Contents.BOOLEANS else mask


def _on_meta(x: Any) -> Any:
    """Return a tensor as a meta tensor, which has no data, and anything else as it is."""
    return torch.empty(x.shape, dtype=x.dtype, device="meta") if torch.is_tensor(x) else x
