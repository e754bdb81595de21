"""Encoding of a Program's clear messages as plaintexts or as the diagonals of a matrix.

Encoding has two stages. The host computes the polynomial's integer coefficients with an FFT. A
backend then reduces them modulo each prime and applies the NTT, in the operation `rns.embedding`.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch

from ringloom.backend.ckks import CkksDeviceResources
from ringloom.backend.contract import Allocator
from ringloom.backend.operation_cache import OperationCache
from ringloom.config import CkksConfig
from ringloom.errors import LinkError
from ringloom.ir import Node
from ringloom.ops import ckks, hoisting, rns
from ringloom.values import encoding
from ringloom.values.messages import Message, as_message
from ringloom.values.storage import Storage
from ringloom.values.streams import wait_until_ready
from ringloom.values.types import DiagonalsType, IntegerType, PlaintextType, Primes, ValueType

# The operations that encode a clear message.
ENCODINGS = (ckks.encode, hoisting.encode_diagonals)

_MIN_SUBRING_DEGREE = 64  # Smaller rings have no vector kernels.

T = TypeVar("T")


class Constants:
    """The encoder that a linker uses for one parameter set and device.

    `resources` has the cache through which equal messages share one encoding. `embeddings` supplies
    the executables for `rns.embedding`, and `allocate` the memory for encoded diagonals.
    """

    def __init__(
        self, resources: CkksDeviceResources, embeddings: OperationCache, allocate: Allocator
    ) -> None:
        self._allocate = allocate
        self._resources = resources
        self._config = resources.config
        self._embeddings = embeddings

    def shared_encoding(self, node: Node, tensor: torch.Tensor) -> torch.Tensor:
        """Encode the message `tensor` as `node` specifies, or return an equal cached encoding."""
        message = as_message(self._config, tensor)
        form = node.results[0].type, node.attributes["scale"]
        cache = self._resources.encoding_cache
        return cache.get_or_make(message, form, lambda: self.encode(*form, message))

    def deferred_encoding(
        self,
        result: ValueType,
        scale: float,
        message: Storage,
        owner: Hashable,
        make_handle: Callable[[Callable[[], torch.Tensor]], T],
    ) -> T:
        """Return a storage handle that encodes a message on demand, for use under a memory budget.

        The handle is `make_handle(encode)`, where `encode()` returns the message encoded at `scale`
        as the type `result`. `owner` is the object that manages the handle's memory. If it already
        has a handle for an equal message, type and scale, that handle is returned instead.
        `encode` may be called again at any time, so the contents of `message` must never change.
        """
        return self._resources.encoding_cache.get_or_make(
            as_message(self._config, message.load()),
            (result, scale, owner),
            lambda: make_handle(lambda: self.encode(result, scale, message.load())),
        )

    def encode(self, result: Any, scale: float, message: Any) -> torch.Tensor:
        """Encode `message` at `scale`, without the cache, and return the tensor.

        `result` is the type to produce: a PlaintextType or a DiagonalsType.
        """
        encode = self._plaintext if isinstance(result, PlaintextType) else self._diagonals
        data = encode(as_message(self._config, message), result, scale)
        # The encoding outlives this call, and its next use may be on another CUDA stream.
        wait_until_ready(data.device)
        return data

    def _plaintext(self, message: Message, result: PlaintextType, scale: float) -> torch.Tensor:
        words = encoding.encode(self._config, message, result.depth, scale)
        return self._embed(self._config, words, result.primes)

    def _diagonals(self, message: Message, result: DiagonalsType, scale: float) -> torch.Tensor:
        """Encode diagonals, in a smaller ring if their period is shorter than a full plaintext.

        A periodic message is a polynomial of a subring. Its full NTT consists of runs of equal
        entries, and the subring's shorter NTT gives one entry of each run, which is all that is
        stored.
        """
        if result.length < self._config.N:
            # If the backends decline so small a ring, the full ring is used below.
            with contextlib.suppress(LinkError):
                ring = _subring(self._config, result.length)
                return self._diagonals_in(ring, message, result, scale)
        return self._diagonals_in(self._config, message, result, scale)

    def _diagonals_in(
        self, ring: CkksConfig, message: Message, result: DiagonalsType, scale: float
    ) -> torch.Tensor:
        """Encode the diagonals with the NTT of `ring`, as a tensor `[diagonal, limb, length]`."""
        shape = result.shape(ring)
        data = self._allocate(shape, ring.dtype, self._resources.device, False)
        # A chunk of this many diagonals takes as much memory as one full plaintext.
        chunk = self._config.N // ring.N
        for start in range(0, len(message), chunk):
            words = encoding.encode_periodic(ring, message[start : start + chunk], scale)
            rows = self._embed(ring, words, result.primes)
            data[start : start + chunk] = rows[..., :: ring.N // result.length]
        return data

    def _embed(self, ring: CkksConfig, words: torch.Tensor, primes: Primes) -> torch.Tensor:
        """Return the NTT, modulo each of `primes`, of polynomials with integer coefficients.

        `words` has the axes `[..., word, N]`, since a coefficient may need several 62-bit words.
        """
        integers = IntegerType(tuple(words.shape[:-2]), words.shape[-2])
        device = self._resources.device
        executable = self._embeddings.executable(
            ring, rns.embedding, (integers,), {"primes": primes}, device
        )
        return executable.call([words.to(device)])[0]


@functools.lru_cache(maxsize=64)
def _subring(config: CkksConfig, degree: int) -> CkksConfig:
    """Return parameters with the primes of `config`, on the subring with N = `degree`.

    That N is raised to `_MIN_SUBRING_DEGREE` if necessary, but never exceeds `config.N`. The
    subring's roots of unity are powers of the full ring's, so the two NTTs agree. The security
    check is skipped, because only public values are computed in the subring.
    """
    log_n = min(max(degree, _MIN_SUBRING_DEGREE), config.N).bit_length() - 1
    return CkksConfig.parse(
        config.dumps() | {"log_n": log_n, "bootstrap": None}, security_bits=None
    )
