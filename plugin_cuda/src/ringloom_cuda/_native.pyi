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
    x: Tensor,
    out: Tensor,
) -> None: ...
def device_problem(device: int) -> str: ...
def has_fast_doubles(device: int) -> bool: ...
def hoisted_sums(
    context: tuple[int, int, int],
    rows: Tensor,
    raised: Tensor | None,
    x0: Tensor,
    x1: Tensor,
    keys: Sequence[Tensor],
    elements: Sequence[int],
    diagonals: Tensor | None,
    choices: Sequence[Sequence[int]],
    out: Sequence[Tensor],
) -> None: ...
def inverse_ntt(
    context: tuple[int, int, int], rows: Tensor, roots: Tensor, x: Tensor, out: Tensor
) -> None: ...
def key_product(
    context: tuple[int, int, int],
    rows: Tensor,
    raised: Tensor,
    x: Tensor,
    key: Tensor,
    addends: Sequence[Tensor],
    special: int,
    out: Tensor,
) -> None: ...
def ntt(
    context: tuple[int, int, int],
    rows: Tensor,
    roots: Tensor,
    x: Tensor,
    middle: Tensor,
    addend: Tensor | None,
    undo: int,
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
    out: Tensor,
) -> None: ...
def tensor_product(
    context: tuple[int, int, int], rows: Tensor, x: Tensor, y: Tensor, out: Tensor
) -> None: ...
