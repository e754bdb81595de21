"""What to write in place of an operator that has no encrypted form."""

from ringloom.errors import CaptureError

_BRANCH = "Compute both sides, and blend them with a steep sigmoid: s * a + (1 - s) * b"
_CLIENT = "Return the values before it, and apply it after decrypting"

_ALTERNATIVES = {
    "max_pool adaptive_max_pool": "Use average pooling",
    "item _local_scalar_dense is_nonzero equal": (
        f"An encrypted value cannot be read, or decide a branch. {_BRANCH}"
    ),
    "where masked_fill": "With a fixed mask of ones and zeros, write m * a + (1 - m) * b",
    "gt ge lt le eq ne sign": f"Encrypted values do not compare. {_BRANCH}",
    "_softmax _log_softmax argmax argmin topk sort log sqrt rsqrt": _CLIENT,
    "max min amax amin maximum minimum abs clamp clamp_min clamp_max hardtanh leaky_relu": (
        "Write it with relu, as in max(a, b) = b + relu(a - b), or apply it after decrypting"
    ),
    "native_dropout empty_like bernoulli": "If this is dropout, call model.eval() first",
    "new_empty": "If this is circular padding, write it with torch.cat and slices",
    "native_layer_norm native_group_norm": "Use batch norm, in eval mode",
    "copy index_put fill scatter": "Build the tensor with torch.cat, not by assigning to it",
}
_DEFAULT = (
    "Write it with sums, products, linear layers and the activations sigmoid, tanh, GELU, SiLU, "
    "ReLU and exp, or apply it outside the encrypted part"
)


def refusal(name: str) -> CaptureError:
    name = name.removesuffix("_")
    family = name.partition("pool")[0] + "pool" if "pool" in name else name
    remedy = next((text for key, text in _ALTERNATIVES.items() if family in key.split()), _DEFAULT)
    shown = "item" if name in ("_local_scalar_dense", "is_nonzero") else name.lstrip("_")
    return CaptureError(f"{shown} has no encrypted form. {remedy}")
