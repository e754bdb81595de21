"""Encodes the clear messages of a Program."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch

from ringloom.backend.ckks import CkksDeviceResources
from ringloom.backend.executable import Executable
from ringloom.ir import Node
from ringloom.ir.operation import Operation
from ringloom.ops import ckks, hoisting, rns
from ringloom.values import encoding
from ringloom.values.messages import Message, as_message
from ringloom.values.storage import Storage
from ringloom.values.streams import wait_until_ready
from ringloom.values.types import DiagonalsType, IntegerType, PlaintextType, Primes, ValueType

ENCODINGS = (ckks.encode, hoisting.encode_diagonals)

Link = Callable[[Operation, list[ValueType], Mapping[str, Any]], Executable]
T = TypeVar("T")


class Constants:
    def __init__(self, resources: CkksDeviceResources, link: Link) -> None:
        self._resources, self._config = resources, resources.config
        self._linked = functools.cache(
            lambda integers, primes: link(rns.embedding, [integers], {"primes": primes})
        )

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
        return self._embed(
            encoding.encode(self._config, message, result.depth, scale), result.primes
        )

    def _diagonals(self, message: Message, result: DiagonalsType, scale: float) -> torch.Tensor:
        config, device = self._config, self._resources.device
        data = torch.empty(result.shape(config), dtype=config.dtype, device=device)
        for index, diagonal in enumerate(message):
            rows = self._embed(encoding.encode_periodic(config, diagonal, scale), result.primes)
            data[index] = rows[:, :: config.N // result.length]
        return data

    def _embed(self, words: torch.Tensor, primes: Primes) -> torch.Tensor:
        executable = self._linked(IntegerType(tuple(words.shape[:-2]), words.shape[-2]), primes)
        return executable.call([words.to(self._resources.device)])[0]
