"""The Engine class, with its arithmetic on ciphertexts."""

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
    """Explicit CKKS arithmetic, in which the caller passes each key and asks for each rescale.

    An Engine holds no keys, and never rescales or relinearizes unless it is told to. An `Evaluator`
    does both automatically. Threads may share one Engine.

    - `config` is a `CkksConfig`, a `Preset`, or anything else that `CkksConfig.parse` accepts. The
      attribute `config` is the resulting `CkksConfig`.
    - `backend` is the `OperationBackend` that runs the operations. By default it chooses among the
      installed plugins.
    - `insecure_seed` is an integer that makes every key and encryption predictable. It is for tests
      only.

    These rules hold for all the arithmetic methods:

    - The operands must have the same parameters, secret key and device. Ciphertexts and plaintexts
      must also have the same depth and, for a sum, the same scale. Otherwise the call raises a
      `StateError`.
    - The batch axes of the operands broadcast, as in torch.
    - An operand may be in the coefficient domain or the NTT domain. A result is in the NTT domain,
      except that of `ntt_domain_to_coefficient_domain`.
    - A result is a new value that shares no memory with an operand. Only a method whose name ends
      in `_` changes an operand: it overwrites and returns its first one.
    """

    def add(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        """Return a new ciphertext that holds `x + y`, slot by slot.

        The operands must have the same depth and scale, which the result keeps. The result has
        three components if either operand has, and otherwise two.
        """
        return self._apply(ckks.add, x, y)

    def add_(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        """Overwrite `x` with `x + y`, as `add` computes it, and return `x` itself.

        The sum must have the batch shape and the number of components that `x` has.
        """
        return self._apply_in_place(ckks.add, x, y)

    def subtract(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        """Return a new ciphertext that holds `x - y`, slot by slot.

        The operands must have the same depth and scale, which the result keeps. The result has
        three components if either operand has, and otherwise two.
        """
        return self._apply(ckks.subtract, x, y)

    def subtract_(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        """Overwrite `x` with `x - y`, as `subtract` computes it, and return `x` itself.

        The difference must have the batch shape and the number of components that `x` has.
        """
        return self._apply_in_place(ckks.subtract, x, y)

    def add_plaintext(self, x: Ciphertext, y: Plaintext) -> Ciphertext:
        """Return a new ciphertext that holds `x + y`, slot by slot, for a plaintext `y`.

        `y` must have the depth and scale of `x`. The result has the depth, scale and number of
        components of `x`.
        """
        return self._apply(ckks.add_plaintext, x, y)

    def add_plaintext_(self, x: Ciphertext, y: Plaintext) -> Ciphertext:
        """Overwrite `x` with `x + y`, as `add_plaintext` computes it, and return `x` itself.

        The sum must have the batch shape that `x` has.
        """
        return self._apply_in_place(ckks.add_plaintext, x, y)

    def add_scalar(self, x: Ciphertext, value: complex) -> Ciphertext:
        """Return a new ciphertext that holds `x + value` in every slot.

        `value` is a real or complex number, and is encoded at the exact scale of `x`. The result
        has the depth, scale and number of components of `x`.
        """
        return self._apply(ckks.add_scalar, x, value=value)

    def add_scalar_(self, x: Ciphertext, value: complex) -> Ciphertext:
        """Overwrite `x` with `x + value`, as `add_scalar` computes it, and return `x` itself."""
        return self._apply_in_place(ckks.add_scalar, x, value=value)

    def negate(self, x: Ciphertext) -> Ciphertext:
        """Return a new ciphertext that holds `-x`, with the depth, scale and components of `x`."""
        return self._apply(ckks.negate, x)

    def multiply_scalar(
        self, x: Ciphertext, value: complex, *, scale: float | None = None
    ) -> Ciphertext:
        """Return a new ciphertext that holds `value * x` in every slot.

        `value` is a real or complex number. It is encoded at `scale`, which defaults to
        `config.scale_at(x.depth)`. The result has the depth and number of components of `x`, and
        the scale `x.scale * scale`, so it usually needs `rescale_to_next_depth` next.

        For an integer `value`, pass `scale=1`. The result then keeps the scale of `x`, and needs no
        rescale.
        """
        check_kind(self.config, "multiply_scalar", x, Ciphertext)
        scale = self.config.scale_at(x.depth) if scale is None else scale
        return self._apply(ckks.multiply_scalar, x, value=value, scale=scale)

    def multiply_plaintext(self, x: Ciphertext, y: Plaintext) -> Ciphertext:
        """Return a new ciphertext that holds `x * y`, slot by slot, for a plaintext `y`.

        `y` must have the depth of `x`. The result has the depth and number of components of `x`,
        and the scale `x.scale * y.scale`, so it usually needs `rescale_to_next_depth` next.
        """
        return self._apply(ckks.multiply_plaintext, x, y)

    def sum_plaintext_products(
        self, ciphertexts: Iterable[Ciphertext], plaintexts: Iterable[Plaintext]
    ) -> Ciphertext:
        """Return a new ciphertext that holds `x0 * y0 + x1 * y1 + ...`, slot by slot.

        The `x` terms are the `ciphertexts`, and the `y` terms are equally many `plaintexts`. This
        equals the sum of `multiply_plaintext` over the pairs, but takes one pass over memory.

        All operands must have the same depth, all ciphertexts the same number of components, and
        all products the same scale. The result has that depth, number of components and scale.
        """
        xs, ys = as_items(ciphertexts, "ciphertexts"), as_items(plaintexts, "plaintexts")
        if not xs or len(xs) != len(ys):
            raise StateError(
                f"sum_plaintext_products: expected one or more pairs, found {len(xs)} ciphertexts "
                f"and {len(ys)} plaintexts"
            )
        return self._apply(ckks.sum_plaintext_products, *xs, *ys)

    def multiply(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        """Return a new ciphertext that holds `x * y`, slot by slot, and has three components.

        The operands must have the same depth, and two components each. The result is
        `(x0 y0, x0 y1 + x1 y0, x1 y1)`, at that depth and with the scale `x.scale * y.scale`. It
        usually needs `relinearize` and `rescale_to_next_depth` next, and
        `multiply_relinearize_rescale` does all three steps.
        """
        return self._apply(ckks.multiply, x, y)

    def relinearize(self, x: Ciphertext, key: RelinearizationKey) -> Ciphertext:
        """Return a new ciphertext with two components that holds the same slots as `x`.

        `x` must be a product with three components, `(x0, x1, x2)`. The result is `(x0, x1)` plus
        the key switch of `x2`, and keeps the depth and scale of `x`. `key` must have been made for
        the depth of `x` or an earlier one.
        """
        return self._apply(key_switching.relinearize, x, key)

    def rescale_to_next_depth(self, x: Ciphertext) -> Ciphertext:
        """Return a new ciphertext that holds the same slots as `x`, at the next depth.

        This divides the coefficients by `q`, the product of the primes in
        `config.group_at(x.depth)`, rounds them, and removes those primes. The result has the depth
        `x.depth + 1`, the scale `x.scale / q`, and as many components as `x`.

        Call it once after each product. It raises a `StateError` if `x` is at `config.max_depth`,
        or if the new scale would be below 2N.
        """
        return self._apply(ckks.rescale, x)

    def multiply_relinearize_rescale(
        self, x: Ciphertext, y: Ciphertext, key: RelinearizationKey
    ) -> Ciphertext:
        """Return a new ciphertext that holds `x * y`, slot by slot, relinearized and rescaled.

        The result equals `rescale_to_next_depth(relinearize(multiply(x, y), key))` bit for bit, but
        takes less time. It has two components, the depth `x.depth + 1`, and the scale
        `x.scale * y.scale / q`, where `q` is the product of the primes that the rescale removes.
        """
        return self._apply(key_switching.multiply_relinearize_rescale, x, y, key)

    def drop_to_depth(self, x: V, depth: int) -> V:
        """Return a new ciphertext or plaintext that holds the same slots as `x`, at `depth`.

        `depth` is from `x.depth` to `config.max_depth`. This discards limbs without dividing, so it
        adds no noise, and the scale and components stay as they are.

        Use it to match depths before a product. A sum also needs equal scales, so before a sum,
        multiply by 1.0 and rescale instead.
        """
        result: V = self.dispatcher.apply(ckks.drop, x, depth=depth)
        return result

    def sum_ciphertext_batch(self, x: Ciphertext, *, axis: int = 0) -> Ciphertext:
        """Return a new ciphertext that holds the sum of `x` over one batch axis, slot by slot.

        `axis` is a position in `x.batch_shape`, and may be negative. The default is the first axis,
        which is the one that `Ciphertext.stack_batch` adds. The result lacks that axis, and has the
        depth, scale and number of components of `x`.
        """
        return self._apply(ckks.sum_batch, x, axis=axis)

    def rotate_with_key(self, x: Ciphertext, key: RotationKey) -> Ciphertext:
        """Return a new ciphertext that holds the slots of `x` rotated by `key.step`.

        Slot `i` moves to slot `i + key.step`, cyclically, as in `torch.roll`. `x` must have two
        components, and `key` must have been made for the depth of `x` or an earlier one. The result
        has two components, and the depth and scale of `x`.
        """
        return self._apply(key_switching.rotate, x, key)

    def rotate_many_with_keys(self, x: Ciphertext, keys: Iterable[RotationKey]) -> list[Ciphertext]:
        """Return a list with a new rotation of `x` for each of `keys`, in their order.

        Each equals `rotate_with_key(x, key)` bit for bit. The rotations are hoisted: `x` is
        decomposed into digits only once, so this is faster than separate calls. If `keys` is a
        mapping, its values are used.
        """
        check_kind(self.config, "rotate_many_with_keys", x, Ciphertext)
        items = as_items(keys.values() if isinstance(keys, Mapping) else keys, "keys")
        if not items:
            return []
        return self.dispatcher.apply_many(key_switching.rotate_many, [x, *items], {})

    def conjugate(self, x: Ciphertext, key: ConjugationKey) -> Ciphertext:
        """Return a new ciphertext that holds the complex conjugate of each slot of `x`.

        `x` must have two components, and `key` must have been made for the depth of `x` or an
        earlier one. The result has two components, and the depth and scale of `x`.
        """
        return self._apply(key_switching.conjugate, x, key)

    def coefficient_domain_to_ntt_domain(self, x: V) -> V:
        """Return a new ciphertext or plaintext that holds `x` in the NTT domain.

        The slots, depth, scale and components stay as they are. If `x` is already in that domain,
        the result is a copy.
        """
        result: V = self.dispatcher.apply(ckks.to_ntt, x)
        return result

    def ntt_domain_to_coefficient_domain(self, x: V) -> V:
        """Return a new ciphertext or plaintext that holds `x` in the coefficient domain.

        Its `data` then has the polynomials' coefficients modulo each prime. The slots, depth, scale
        and components stay as they are. If `x` is already in that domain, the result is a copy.
        """
        result: V = self.dispatcher.apply(ckks.to_coefficients, x)
        return result

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self.config}>"

    def _apply(self, operation: Operation, *operands: Any, **attributes: Any) -> Ciphertext:
        result: Ciphertext = self.dispatcher.apply_many(operation, operands, attributes)[0]
        return result

    def _apply_in_place(
        self, operation: Operation, *operands: Any, **attributes: Any
    ) -> Ciphertext:
        result: Ciphertext = self.dispatcher.apply_in_place(operation, *operands, **attributes)
        return result
