# Written by tools/generate.py. Change its source, and not this file.
from collections.abc import Sequence

from torch import Tensor

def add(
    context: tuple[int, int, int], rows: Tensor, x: Tensor, y: Tensor, subtract: bool, out: Tensor
) -> None: ...
def apply_scalars(
    context: tuple[int, int, int],
    rows: Tensor,
    x: Tensor,
    scalars: Tensor,
    multiply: bool,
    out: Tensor,
) -> None: ...
def automorphism(
    context: tuple[int, int, int], rows: Tensor, x: Tensor, element: int, out: Tensor
) -> None: ...
def build_manifest() -> dict[str, str]: ...
def convert(
    context: tuple[int, int, int],
    rows: Tensor,
    sources: Tensor,
    runs: Tensor,
    weights: Tensor,
    roots: Tensor,
    x: Tensor,
    from_ntt: bool,
    to_ntt: bool,
    out: Tensor,
) -> None: ...
def device_problem(device: int) -> str: ...
def has_fast_doubles(device: int) -> bool: ...
def hoisted_sums(
    context: tuple[int, int, int],
    rows: Tensor,
    raised: Tensor | None,
    x: Tensor | None,
    keys: Sequence[Tensor],
    elements: Sequence[int],
    diagonals: Tensor,
    choices: Sequence[Sequence[int]],
    out: Sequence[Tensor],
) -> None: ...
def inverse_ntt_runs(
    context: tuple[int, int, int], rows: Tensor, roots: Tensor, x: Tensor, out: Tensor
) -> None: ...
def key_product(
    context: tuple[int, int, int],
    rows: Tensor,
    roots: Tensor,
    raised: Tensor,
    is_finished: bool,
    x: Tensor | None,
    key: Tensor,
    addends: Sequence[Tensor],
    remainder: Tensor | None,
    to_coefficients: bool,
    inverse_element: int,
    out: Tensor,
) -> None: ...
def longest_run(log_n: int, word_bytes: int) -> int: ...
def ntt_columns(
    context: tuple[int, int, int],
    rows: Tensor,
    roots: Tensor,
    x: Tensor,
    inverse: bool,
    out: Tensor,
) -> None: ...
def ntt_runs(
    context: tuple[int, int, int],
    rows: Tensor,
    roots: Tensor,
    x: Tensor,
    addend: Tensor | None,
    inverse_element: int,
    digits: bool,
    out: Tensor,
) -> None: ...
def reduce(
    context: tuple[int, int, int], rows: Tensor, integers: Tensor, weights: Tensor, out: Tensor
) -> None: ...
def root_powers(prime: int, root: int, first: int, log_n: int) -> bytearray: ...
def sum_products(
    context: tuple[int, int, int],
    rows: Tensor,
    x: Sequence[Tensor],
    y: Sequence[Tensor],
    constant: Tensor | None,
    out: Tensor,
) -> None: ...
def tensor_product(
    context: tuple[int, int, int],
    rows: Tensor,
    x: Sequence[Tensor],
    y: Sequence[Tensor],
    addend: Tensor | None,
    out: Tensor,
) -> None: ...
