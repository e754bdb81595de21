"""The errors for operators that cannot be captured, each with advice on what to write instead."""

from ringloom.errors import CaptureError

# These pieces of advice are used in the tables and errors below.
_BLEND_BRANCHES = "Compute both sides, and blend them with a steep sigmoid: s * a + (1 - s) * b"
_AFTER_DECRYPTING = (
    "Return its operand, and apply the operator after decrypting. If the operand is an input, "
    "apply the operator before encrypting"
)
_NO_RANDOM = (
    "A Program draws no random numbers. If this is dropout, call model.eval() first, or pass it "
    "training=False. Give any other noise as an fc.message input"
)
_ASSIGN = "Compute a new tensor, or assign to the elements as in `x[:] = y`"
_BEFORE_THE_RUN = (
    "Compute it before the run, and give the result as an fc.message input. If the input never "
    "changes, describe it with fc.static"
)

# In these two tables, a key lists ATen operators, separated by spaces, and its value is the advice
# for them. This first table is for structural failures: those of operators that cannot be captured
# whether their operands are encrypted or public.
_STRUCTURAL_ADVICE = {
    "native_dropout bernoulli rrelu_with_noise rand_like randn_like normal uniform": _NO_RANDOM,
    "set resize": _ASSIGN,
    "as_strided": "An input's strides are unknown. Use slices, unfold or expand",
}
# This advice is for operators that have an encrypted operand.
_ENCRYPTED_ADVICE = {
    "item _local_scalar_dense is_nonzero equal allclose": (
        "An encrypted value cannot be read, or decide a branch. Keep it as a tensor, and join "
        f"tensors with torch.stack. For a branch: {_BLEND_BRANCHES}"
    ),
    "gt ge lt le eq ne where masked_fill": f"Encrypted values do not compare. {_BLEND_BRANCHES}",
    "argmax argmin topk sort kthvalue median": (
        f"{_AFTER_DECRYPTING}. For the largest value alone, use amax"
    ),
    "floor ceil trunc round floor_divide remainder fmod": _AFTER_DECRYPTING,
}
# This is the advice for any other operator that has an encrypted operand.
_DEFAULT_ADVICE = (
    "Write it with sums, products, smooth functions and ReLUs, or apply it before encrypting or "
    "after decrypting"
)
# The operators that turn a tensor into a Python number or bool. Errors call them all `item`.
_VALUE_READS = ("item", "_local_scalar_dense", "is_nonzero")


class Refusal(CaptureError):
    """The error for an operator that cannot be captured.

    If the operator was a step in the decomposition of an outer operator, the user sees an error for
    the outer one instead. `remedy` is the advice that this outer error can repeat. `is_structural`
    is true if the failure has nothing to do with encryption or with the operands' values, as with
    dropout.
    """

    remedy: str | None = None
    is_structural = False


def refusal(name: str, is_public: bool = False, cause: Refusal | None = None) -> Refusal:
    """Return the error for the ATen operator `name`.

    `is_public` says that no operand is encrypted. If the operator failed because a step of its
    decomposition did, `cause` is that step's error.
    """
    shown = "item" if name in _VALUE_READS else name.lstrip("_")
    structural = _advice(_STRUCTURAL_ADVICE, name)
    if structural is None and cause and cause.is_structural:
        structural = cause.remedy
    if structural:
        error = Refusal(f"{shown} cannot be captured. {structural}")
        error.remedy, error.is_structural = structural, True
        return error
    if is_public:
        return _public_refusal(shown)
    remedy = _advice(_ENCRYPTED_ADVICE, name) or (cause and cause.remedy) or _DEFAULT_ADVICE
    error = Refusal(f"{shown} has no encrypted form. {remedy}")
    error.remedy = remedy
    return error


def index_refusal(is_public: bool) -> CaptureError:
    """Return the error for indices that depend on an input, where that cannot be captured.

    `is_public` says that the indices are public. Such indices work only in a lookup along one axis,
    and encrypted ones never work.
    """
    if is_public:
        return CaptureError(
            "indices that arrive at run time can only look up along one axis, as in "
            "table[ids.long()]. Multiply by a mask or a one-hot form instead, or describe the "
            "indices with fc.static"
        )
    return CaptureError(
        "indices cannot be encrypted. To look up by an input, give that input in one-hot form and "
        "use one_hot @ table"
    )


def indices_refusal(name: str) -> Refusal:
    """Return the error for using the indices that an operator such as `max` also returns."""
    error = Refusal(
        f"the indices of {name} cannot be captured. Use only its values, or return its operand "
        "and find the indices after decrypting"
    )
    error.remedy = _AFTER_DECRYPTING
    return error


def _public_refusal(name: str) -> Refusal:
    """Return the error for an operator that cannot be captured even on a public input."""
    error = Refusal(
        f"{name} cannot be captured for a public input, whose values arrive only at run time. "
        f"{_BEFORE_THE_RUN}"
    )
    error.remedy = _BEFORE_THE_RUN
    return error


def _advice(table: dict[str, str], name: str) -> str | None:
    """Return the table's advice for the operator `name`, or None if it has none."""
    return next((text for names, text in table.items() if name in names.split()), None)
