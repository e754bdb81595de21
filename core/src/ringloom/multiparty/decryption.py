"""Joint decryption, in one round.

For a ciphertext (c0, c1), party i makes the share c1 s_i + f_i, where s_i is its secret and f_i is
flooding noise: new noise that is large enough to keep the share from revealing s_i. Then c0 plus
all the shares is the plaintext plus all the flooding. Each party adds the full amount of noise,
because it cannot know that the others add any.
"""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from ringloom.client import checked_results, in_result_structure
from ringloom.errors import StateError
from ringloom.ir import Builder, Interface, Ref
from ringloom.ir.interface import share_flooding_factor
from ringloom.ir.port import Port, show_range
from ringloom.ir.structure import leaves
from ringloom.multiparty.randomness import FLOODING_RADIX, PartySecrets
from ringloom.multiparty.ring import Polynomial, Ring
from ringloom.ops import rns, row_views
from ringloom.values.purpose import OnMismatch
from ringloom.values.storage import Resident
from ringloom.values.types import PlaintextType, PolyType
from ringloom.values.value import Value, wrap

_WRONG_RESULT = (
    "Either the server did not run this Program on inputs within its compiled ranges, or a party "
    "did not follow the protocol. The shares cannot show which of these happened"
)


@dataclass(frozen=True)
class ResultPart:
    """One ciphertext (c0, c1) of a result. A result that is a batch has several such parts.

    A share depends only on c1. So `name`, which identifies the shares of this ciphertext in
    messages and records, is the SHA-256 of c1.
    """

    c0: Polynomial
    c1: Polynomial
    name: str
    depth: int


class Reply:
    """All the results of one run of the model, checked and split into single ciphertexts.

    `result` is what the model's `run` returned, and must be encrypted under the key `key_id` unless
    that is None. `parts` maps the name of each single ciphertext to its ResultPart. `digest`
    identifies the reply, and is a hash of those names.
    """

    def __init__(self, interface: Interface, result: Any, key_id: str | None) -> None:
        remedy = "Run the model with the joint keys of this session, on inputs from its public key"
        self._interface = interface
        self._results = checked_results(interface, result, OnMismatch.REFUSE, key_id, remedy)
        for path, value, _ in self._results:
            if value.purpose is None or value.key_id is None:
                raise StateError(
                    f"{path} did not come from a run of this model, so the flooding noise may be "
                    "too small to hide its error. Give what the model's run returned, unchanged"
                )
        self._parts = [_parts_of(value) for _, value, _ in self._results]
        self.parts = {part.name: part for parts in self._parts for part in parts}
        self.digest = hashlib.sha256(" ".join(self.parts).encode()).digest()

    def decode(self, ring: Ring, shares_of: Callable[[ResultPart], Iterable[Polynomial]]) -> Any:
        """Return the decrypted results. `shares_of(part)` must give every party's share."""
        totals = {name: ring.sum(shares_of(part)) for name, part in self.parts.items()}
        tensors = []
        for (path, value, port), parts in zip(self._results, self._parts, strict=True):
            rows = torch.stack([ring.sum([part.c0, totals[part.name]]).data for part in parts])
            state = PlaintextType.at(ring.config, (len(parts),), value.depth, value.scale)
            plaintext = wrap(ring.config, state, Resident(rows), None)
            try:
                slots = ring.engine.decode(plaintext, is_real=True)
            except StateError:
                raise StateError(f"{path} decrypts to noise. {_WRONG_RESULT}") from None
            tensors.append(self._within_range(path, port.from_slots(slots), port))
        return in_result_structure(self._interface, tensors)

    def _within_range(self, path: str, tensor: torch.Tensor, port: Port) -> torch.Tensor:
        """Return `tensor`, or raise if it is outside its range by more than the error bound."""
        if port.farthest_outside(tensor.numpy(), self._interface.error_bound or 0.0) is not None:
            raise StateError(
                f"{path} is outside the {show_range(port.range)} that was compiled for. "
                f"{_WRONG_RESULT}"
            )
        return tensor


def make_share(interface: Interface, secrets: PartySecrets, part: ResultPart) -> Polynomial:
    """Return one party's decryption share of `part`, which is c1 s_i plus flooding noise."""
    digits = secrets.flooding_digits(part.name, flooding_deviation(interface, part.depth))
    share: Polynomial = secrets.ring.compute(_share, secrets.secret_key, part.c1, digits)
    return share


def flooding_deviation(interface: Interface, depth: int) -> float:
    """Return the standard deviation of each coefficient of one party's flooding noise.

    The interface fixes the deviation in a slot, in the units of the message. That is multiplied by
    the largest scale among the results at `depth`. It is then divided by sqrt(N/2), because a
    slot's real part has N/2 times a coefficient's variance.
    """
    ports, slots = leaves(interface.outputs), interface.config.num_slots
    scale: float = max(port.type.scale for port in ports if port.type.depth == depth)
    slot_deviation = (interface.noise_bound or 0.0) * share_flooding_factor(
        interface.releases, ports, slots
    )
    return slot_deviation * scale / math.sqrt(slots)


def _share(b: Builder, secret: Ref, c1: Ref, digits: Ref) -> Ref:
    """Emit c1 s + f, where `digits` has the flooding noise f in base 256, lowest digit first."""
    primes = c1.type.primes
    # The digits of the flooding noise are combined by Horner's rule, modulo each prime.
    *lower, flooding = row_views.parts(b, rns.reduce(b, digits, primes=primes))
    for digit in reversed(lower):
        flooding = rns.add(b, rns.times(b, flooding, FLOODING_RADIX), digit)
    product = rns.multiply(b, c1, row_views.on_rows(b, secret, primes))
    return rns.add(b, product, rns.ntt(b, flooding))


def _parts_of(ciphertext: Any) -> list[ResultPart]:
    """Split a batch of ciphertexts into single ones, on the CPU."""
    config, state = ciphertext.config, ciphertext.type
    single = PolyType((), state.primes, state.domain)
    all_c0, all_c1 = ciphertext.data.cpu().reshape(2, -1, *single.shape(config)).contiguous()
    return [
        ResultPart(
            Value(config, single, Resident(c0)),
            Value(config, single, Resident(c1)),
            hashlib.sha256(c1.numpy().astype("<i8")).hexdigest(),
            state.depth,
        )
        for c0, c1 in zip(all_c0, all_c1, strict=True)
    ]
