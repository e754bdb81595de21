"""What to write in place of an operator that has no encrypted form."""

from ringloom.errors import CaptureError

_BRANCH = "Compute both sides, and blend them with a steep sigmoid: s * a + (1 - s) * b"
_OUTSIDE = (
    "Return the values before it, and apply it after decrypting. If it applies to an input, apply "
    "it before encrypting"
)
_DROPOUT = "If this is dropout, call model.eval() first, or pass it training=False"
_RETRAIN = "and train the model again"

_ALTERNATIVES = {
    "max_pool adaptive_max_pool fractional_max_pool": f"Use average pooling, {_RETRAIN}",
    "_adaptive_avg_pool": "Use AvgPool3d, or mean over the axes",
    "item _local_scalar_dense is_nonzero equal allclose": (
        "An encrypted value cannot be read, or decide a branch. Keep it as a tensor, and join "
        f"tensors with torch.stack. For a branch: {_BRANCH}"
    ),
    "embedding": "Give the input in one-hot form, and use one_hot @ table",
    "where masked_fill": "With a fixed mask of ones and zeros, write m * a + (1 - m) * b",
    "gt ge lt le eq ne sign": f"Encrypted values do not compare. {_BRANCH}",
    "_softmax _log_softmax argmax argmin topk sort log sqrt rsqrt": _OUTSIDE,
    "max min amax amin maximum minimum abs clamp clamp_min clamp_max hardtanh leaky_relu": (
        "Write it with relu, as in max(a, b) = b + relu(a - b), or apply it after decrypting"
    ),
    "native_dropout bernoulli": _DROPOUT,
    "empty_like": f"Use zeros_like, or relu in place of RReLU. {_DROPOUT}",
    "new_empty": f"If this is circular padding, write it with torch.cat and slices. {_DROPOUT}",
    "native_layer_norm native_group_norm": (
        f"Use batch norm, {_RETRAIN}. Then capture it in eval mode"
    ),
    "upsample_linear1d upsample_bilinear2d upsample_bicubic2d": f'Use mode="nearest", {_RETRAIN}',
    "copy index_put fill zero scatter set resize": (
        "Build the tensor with torch.cat, not by assigning to it"
    ),
}
_DEFAULT = (
    "Write it with sums, products, linear layers and the activations sigmoid, tanh, GELU, SiLU, "
    "ReLU and exp, or apply it before encrypting or after decrypting"
)
_READS = ("item", "_local_scalar_dense", "is_nonzero")
# These fail for a reason that is the same whether their operand is encrypted or public.
_STRUCTURAL = ("native_dropout", "bernoulli", "empty_like", "new_empty")


def refusal(name: str, is_public: bool = False) -> CaptureError:
    """Return the error for an ATen operator. `is_public` says that no operand is encrypted."""
    name = name.removesuffix("_")
    shown = "item" if name in _READS else name.lstrip("_")
    if is_public and name not in _STRUCTURAL:
        return public_refusal(shown)
    family = name.partition("pool")[0] + "pool" if "pool" in name else name
    remedy = next((text for key, text in _ALTERNATIVES.items() if family in key.split()), _DEFAULT)
    return CaptureError(f"{shown} has no encrypted form. {remedy}")


def public_refusal(action: str) -> CaptureError:
    """Return the error for something that a Program cannot do to a public input."""
    return CaptureError(
        f"{action} cannot be captured for a public input, whose values arrive only at run time. "
        "Compute it before the run, and give the result as an fc.message input. If the input "
        "never changes, describe it with fc.static"
    )


def fractional_power_refusal(exponent: float, is_public: bool) -> CaptureError:
    if is_public:
        return public_refusal(f"the power {exponent:g}")
    return CaptureError(
        f"the power {exponent:g} has no encrypted form, as an exponent must be one fixed integer. "
        f"{_OUTSIDE}"
    )
