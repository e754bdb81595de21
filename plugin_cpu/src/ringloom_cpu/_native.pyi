# Written by tools/generate.py. Change its source, and not this file.
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

class Automorphism:
    def apply(self, basis: Basis, x: Tensor | NDArray[Any], out: Tensor | NDArray[Any]) -> None: ...

class Basis:
    def add(
        self, x: Tensor | NDArray[Any], y: Tensor | NDArray[Any], out: Tensor | NDArray[Any]
    ) -> None: ...
    def add_scalars(
        self, scalars: Sequence[Sequence[int]], x: Tensor | NDArray[Any], out: Tensor | NDArray[Any]
    ) -> None: ...
    def inverse_ntt(self, x: Tensor | NDArray[Any], out: Tensor | NDArray[Any]) -> None: ...
    def multiply_scalars(
        self, scalars: Sequence[Sequence[int]], x: Tensor | NDArray[Any], out: Tensor | NDArray[Any]
    ) -> None: ...
    def ntt(self, x: Tensor | NDArray[Any], out: Tensor | NDArray[Any]) -> None: ...
    def reduce(self, integers: Tensor | NDArray[Any], out: Tensor | NDArray[Any]) -> None: ...
    def sample(
        self,
        secret: Tensor | NDArray[Any],
        uniform: Tensor | NDArray[Any],
        noise: Tensor | NDArray[Any],
        source: Tensor | NDArray[Any] | None,
        gadget: Sequence[Sequence[int]],
        out: Tensor | NDArray[Any],
    ) -> None: ...
    def subtract(
        self, x: Tensor | NDArray[Any], y: Tensor | NDArray[Any], out: Tensor | NDArray[Any]
    ) -> None: ...
    def sum_products(
        self,
        x: Sequence[Tensor | NDArray[Any]],
        y: Sequence[Tensor | NDArray[Any]],
        out: Tensor | NDArray[Any],
    ) -> None: ...
    def tensor_product(
        self, x: Tensor | NDArray[Any], y: Tensor | NDArray[Any], out: Tensor | NDArray[Any]
    ) -> None: ...

class Conversion:
    def apply(self, x: Tensor | NDArray[Any], out: Tensor | NDArray[Any]) -> None: ...

class Division:
    def apply(self, x: Tensor | NDArray[Any], out: Tensor | NDArray[Any]) -> None: ...
    def encrypt(
        self,
        key: Tensor | NDArray[Any],
        mask: Tensor | NDArray[Any],
        noise: Tensor | NDArray[Any],
        message: Tensor | NDArray[Any],
        out: Tensor | NDArray[Any],
    ) -> None: ...

class Hoisting:
    def rotate(
        self,
        automorphism: Automorphism,
        x0: Tensor | NDArray[Any],
        x1: Tensor | NDArray[Any],
        key: Tensor | NDArray[Any],
        out: Tensor | NDArray[Any],
    ) -> None: ...
    def sums(
        self,
        x: Tensor | NDArray[Any],
        diagonals: Tensor | NDArray[Any],
        keys: Sequence[Tensor | NDArray[Any]],
        automorphisms: Sequence[Automorphism],
        terms: Sequence[tuple[int, int]],
        out: Sequence[Tensor | NDArray[Any]],
    ) -> None: ...

class KeySwitch:
    def multiply(
        self,
        x: Sequence[Tensor | NDArray[Any]],
        y: Sequence[Tensor | NDArray[Any]],
        addend: Tensor | NDArray[Any] | None,
        key: Tensor | NDArray[Any],
        out: Tensor | NDArray[Any],
    ) -> None: ...
    def relinearize(
        self, x: Tensor | NDArray[Any], key: Tensor | NDArray[Any], out: Tensor | NDArray[Any]
    ) -> None: ...
    def rotate(
        self,
        x: Tensor | NDArray[Any],
        keys: Sequence[Tensor | NDArray[Any]],
        automorphisms: Sequence[Automorphism],
        out: Sequence[Tensor | NDArray[Any]],
    ) -> None: ...
    def rotate_with_digits(
        self,
        automorphism: Automorphism,
        x: Tensor | NDArray[Any],
        digits: Tensor | NDArray[Any],
        key: Tensor | NDArray[Any],
        out: Tensor | NDArray[Any],
    ) -> None: ...
    def rotation_digits(self, x: Tensor | NDArray[Any], out: Tensor | NDArray[Any]) -> None: ...

def automorphism(degree: int, element: int) -> Automorphism: ...
def basis(
    primes_and_roots: Sequence[tuple[int, int]], degree: int, word_bytes: int, instruction_set: str
) -> Basis: ...
def build_manifest() -> dict[str, str]: ...
def conversion(source: Basis, target: Basis) -> Conversion: ...
def division(basis: Basis, begin: int, end: int) -> Division: ...
def empty(shape: Sequence[int], word_bytes: int, secret: bool) -> NDArray[Any]: ...
def hoisting(
    basis: Basis, special: int, digits: Sequence[int], skipped: Sequence[int] = []
) -> Hoisting: ...
def idle_pool_bytes() -> int: ...
def instruction_sets() -> list[str]: ...
def key_switch(
    basis: Basis, special: int, digits: Sequence[int], kept: int, skipped: Sequence[int] = []
) -> KeySwitch: ...
def mixed_radix(basis: Basis) -> Conversion: ...
def set_pool_limit(nbytes: int) -> None: ...
def trim_pool() -> None: ...
def use_torch_threads(library: str) -> None: ...
