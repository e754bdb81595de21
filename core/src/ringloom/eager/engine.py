"""The Engine's arithmetic."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from ringloom.config.arguments import as_items
from ringloom.eager.encryption import Encryption
from ringloom.eager.key_generation import KeyGeneration
from ringloom.errors import StateError
from ringloom.ir.operation import Operation
from ringloom.ops import ckks, key_switching
from ringloom.values.keys import ConjugationKey, RelinearizationKey, RotationKey
from ringloom.values.slots import Ciphertext, Plaintext
from ringloom.values.value import check_kind

V = TypeVar("V", Ciphertext, Plaintext)


class Engine(KeyGeneration, Encryption):
    """Explicit CKKS: it holds no key, and never rescales or relinearizes unasked.

    Operands must agree in parameters, secret key, device and depth, and for a sum in scale. Batch
    axes broadcast, and either domain is accepted. A result is in the NTT domain and has memory of
    its own, except that a method whose name ends in `_` overwrites and returns its first operand.

    `insecure_seed` makes every key and encryption predictable. It is for tests only.
    """

    def add(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        return self._apply(ckks.add, x, y)

    def add_(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        return self._overwrite(ckks.add, x, y)

    def subtract(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        return self._apply(ckks.subtract, x, y)

    def subtract_(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        return self._overwrite(ckks.subtract, x, y)

    def add_plaintext(self, x: Ciphertext, y: Plaintext) -> Ciphertext:
        return self._apply(ckks.add_plaintext, x, y)

    def add_plaintext_(self, x: Ciphertext, y: Plaintext) -> Ciphertext:
        return self._overwrite(ckks.add_plaintext, x, y)

    def add_scalar(self, x: Ciphertext, value: complex) -> Ciphertext:
        """Add a real or complex number, encoded at x's exact scale, to every slot."""
        return self._apply(ckks.add_scalar, x, value=value)

    def add_scalar_(self, x: Ciphertext, value: complex) -> Ciphertext:
        return self._overwrite(ckks.add_scalar, x, value=value)

    def negate(self, x: Ciphertext) -> Ciphertext:
        return self._apply(ckks.negate, x)

    def multiply_scalar(
        self, x: Ciphertext, value: complex, *, scale: float | None = None
    ) -> Ciphertext:
        """Multiply by a number encoded at `scale`, as a plaintext would be. The scales multiply.

        For an integer, `scale=1` keeps x's scale, so that no rescale is needed.
        """
        check_kind(self.config, "multiply_scalar", x, Ciphertext)
        scale = self.config.scale_at(x.depth) if scale is None else scale
        return self._apply(ckks.multiply_scalar, x, value=value, scale=scale)

    def multiply_plaintext(self, x: Ciphertext, y: Plaintext) -> Ciphertext:
        """Multiply slot by slot. The scales multiply."""
        return self._apply(ckks.multiply_plaintext, x, y)

    def sum_plaintext_products(
        self, ciphertexts: Iterable[Ciphertext], plaintexts: Iterable[Plaintext]
    ) -> Ciphertext:
        """Return the sum of `multiply_plaintext` over the pairs, in one pass over memory."""
        xs, ys = as_items(ciphertexts, "ciphertexts"), as_items(plaintexts, "plaintexts")
        if not xs or len(xs) != len(ys):
            raise StateError(
                f"sum_plaintext_products: expected one or more pairs, found {len(xs)} ciphertexts "
                f"and {len(ys)} plaintexts"
            )
        return self._apply(ckks.sum_plaintext_products, *xs, *ys)

    def multiply(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        """Multiply slot by slot. The result has three components, and the scales multiply."""
        return self._apply(ckks.multiply, x, y)

    def relinearize(self, x: Ciphertext, key: RelinearizationKey) -> Ciphertext:
        """Turn a product's three components into two."""
        return self._apply(key_switching.relinearize, x, key)

    def rescale_to_next_depth(self, x: Ciphertext) -> Ciphertext:
        """Divide x and its scale by the last group of primes."""
        return self._apply(ckks.rescale, x)

    def multiply_relinearize_rescale(
        self, x: Ciphertext, y: Ciphertext, key: RelinearizationKey
    ) -> Ciphertext:
        """Return the bits of the three calls in turn, in less time."""
        return self._apply(key_switching.multiply_relinearize_rescale, x, y, key)

    def drop_to_depth(self, x: V, depth: int) -> V:
        """Move to a later depth without dividing. The scale stays as it is."""
        result: V = self.dispatcher.apply(ckks.drop, x, depth=depth)
        return result

    def sum_ciphertext_batch(self, x: Ciphertext, *, axis: int = 0) -> Ciphertext:
        """Sum over one batch axis: by default the first, which `stack_batch` adds."""
        return self._apply(ckks.sum_batch, x, axis=axis)

    def rotate_with_key(self, x: Ciphertext, key: RotationKey) -> Ciphertext:
        """Rotate the slots as `torch.roll(slots, key.step)`."""
        return self._apply(key_switching.rotate, x, key)

    def rotate_many_with_keys(self, x: Ciphertext, keys: Iterable[RotationKey]) -> list[Ciphertext]:
        """Return `rotate_with_key` for each key, bit for bit, decomposing x only once."""
        check_kind(self.config, "rotate_many_with_keys", x, Ciphertext)
        items = as_items(keys.values() if isinstance(keys, Mapping) else keys, "keys")
        if not items:
            return []
        return self.dispatcher.apply_many(key_switching.rotate_many, [x, *items], {})

    def conjugate(self, x: Ciphertext, key: ConjugationKey) -> Ciphertext:
        return self._apply(key_switching.conjugate, x, key)

    def coefficient_domain_to_ntt_domain(self, x: V) -> V:
        result: V = self.dispatcher.apply(ckks.to_ntt, x)
        return result

    def ntt_domain_to_coefficient_domain(self, x: V) -> V:
        result: V = self.dispatcher.apply(ckks.to_coefficients, x)
        return result

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.config}>"

    def _apply(self, operation: Operation, *operands: Any, **attributes: Any) -> Ciphertext:
        result: Ciphertext = self.dispatcher.apply_many(operation, operands, attributes)[0]
        return result

    def _overwrite(self, operation: Operation, *operands: Any, **attributes: Any) -> Ciphertext:
        result: Ciphertext = self.dispatcher.apply_in_place(operation, *operands, **attributes)
        return result
