"""Encodes the clear messages of a Program."""

import contextlib
import functools
from collections.abc import Callable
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

ENCODINGS = (ckks.encode, hoisting.encode_diagonals)

_LEAST_SUBRING = 64  # Smaller rings have no vector kernels.

T = TypeVar("T")


class Constants:
    def __init__(
        self, resources: CkksDeviceResources, embeddings: OperationCache, allocate: Allocator
    ) -> None:
        self._allocate = allocate
        self._resources, self._config = resources, resources.config
        self._embeddings = embeddings

    def __call__(self, node: Node, tensor: torch.Tensor) -> torch.Tensor:
        """Encode a material, or share the tensor of an equal one."""
        message = as_message(self._config, tensor)
        form = node.results[0].type, node.attributes["scale"]
        return self._resources._constant(message, form, lambda: self.encode(*form, message))

    def deferred(
        self,
        result: ValueType,
        scale: float,
        message: Storage,
        keeper: object,
        keep: Callable[[Callable[[], torch.Tensor]], T],
    ) -> T:
        """Return `keep(encode)`, or what the same `keeper` already has for an equal material.

        The encoding may be made again at any time, so `message` must never change.
        """
        return self._resources._constant(
            as_message(self._config, message.load()),
            (result, scale, keeper),
            lambda: keep(lambda: self.encode(result, scale, message.load())),
        )

    def encode(self, result: Any, scale: float, message: Any) -> torch.Tensor:
        encode = self._plaintext if isinstance(result, PlaintextType) else self._diagonals
        data = encode(as_message(self._config, message), result, scale)
        # An encoding is kept, and may next be used on another stream.
        wait_until_ready(data.device)
        return data

    def _plaintext(self, message: Message, result: PlaintextType, scale: float) -> torch.Tensor:
        words = encoding.encode(self._config, message, result.depth, scale)
        return self._embed(self._config, words, result.primes)

    def _diagonals(self, message: Message, result: DiagonalsType, scale: float) -> torch.Tensor:
        """A short diagonal lies in a subring, whose own short NTT gives its distinct entries."""
        if result.length < self._config.N:
            with contextlib.suppress(LinkError):  # A backend need not take rings that small.
                ring = _subring(self._config, result.length)
                return self._diagonals_in(ring, message, result, scale)
        return self._diagonals_in(self._config, message, result, scale)

    def _diagonals_in(
        self, ring: CkksConfig, message: Message, result: DiagonalsType, scale: float
    ) -> torch.Tensor:
        shape = result.shape(ring)
        data = self._allocate(shape, ring.dtype, self._resources.device, False)
        count = self._config.N // ring.N  # which together take the memory of one plaintext
        for start in range(0, len(message), count):
            words = encoding.encode_periodic(ring, message[start : start + count], scale)
            rows = self._embed(ring, words, result.primes)
            data[start : start + count] = rows[..., :: ring.N // result.length]
        return data

    def _embed(self, ring: CkksConfig, words: torch.Tensor, primes: Primes) -> torch.Tensor:
        integers = IntegerType(tuple(words.shape[:-2]), words.shape[-2])
        device = self._resources.device
        executable = self._embeddings.executable(
            ring, rns.embedding, (integers,), {"primes": primes}, device
        )
        return executable.call([words.to(device)])[0]


@functools.lru_cache(maxsize=64)
def _subring(config: CkksConfig, degree: int) -> CkksConfig:
    """Return parameters with the same primes on a ring of at least this degree.

    Its roots of unity are powers of the whole ring's. Only public values are computed in it.
    """
    log_n = min(max(degree, _LEAST_SUBRING), config.N).bit_length() - 1
    return CkksConfig.parse(
        config.dumps() | {"log_n": log_n, "bootstrap": None}, security_bits=None
    )
