"""The Engine's way into and out of ciphertexts."""

import bisect
import itertools
import math
import operator
from typing import Any

import numpy as np
import torch

from ringloom.config.arguments import as_integer, as_real
from ringloom.config.rounding import check_rounding
from ringloom.eager.base import Device, EngineBase
from ringloom.eager.random_operands import integer_operand, uniform_operand
from ringloom.errors import CaptureError, StateError
from ringloom.ir.operation import Operation
from ringloom.ops import ckks, rlwe
from ringloom.values import encoding
from ringloom.values.keys import PublicKey, SecretKey
from ringloom.values.messages import as_message
from ringloom.values.slots import Ciphertext, Plaintext
from ringloom.values.storage import Resident, active_recorder
from ringloom.values.types import CiphertextType, IntegerType, MessageType, PlaintextType
from ringloom.values.value import Value, check_kind
from ringloom.values.watching import active_watcher

# Decoding first reads only the rows that hold values up to 2^8, and 40 bits more, then those for
# 2^48. An integer too large for its rows leaves all of the 40 bits clear with probability 2^-39.
_USUAL_BITS, _CHECK_BITS = (8, 48), 40


class Encryption(EngineBase):
    """A message is a number, or a tensor, array or list whose last axis counts slots.

    A short one is padded with zeros, and a number fills every slot. `scale` defaults to
    `config.scale_at(depth)`.
    """

    def encode(
        self, message: Any, *, depth: int = 0, scale: float | None = None, device: Device = None
    ) -> Plaintext:
        state = self._state("encode", depth, scale)
        source: Value[Any]
        if isinstance(message, Value) and isinstance(message.type, MessageType):
            source, operation = message, ckks.encode  # a Program's input, during capture
        elif active_recorder.get():
            array = as_message(self.config, message)
            clear = MessageType(array.shape, np.iscomplexobj(array))
            source = Value(self.config, clear, Resident(torch.from_numpy(array.copy())))
            operation = ckks.encode
        else:
            _report_host_step("encodes a message")
            words = encoding.encode(self.config, as_message(self.config, message), **state)
            source = integer_operand(self.config, words, self._device(device), IntegerType)
            operation = ckks.embed
        plaintext: Plaintext = self.dispatcher.apply(operation, source, **state)
        return plaintext

    def decode(self, plaintext: Plaintext, *, is_real: bool = False) -> torch.Tensor:
        """Return `[*batch, slots]` on the CPU: complex128, or float64 with `is_real`."""
        check_kind(self.config, "decode", plaintext, Plaintext)
        return self._read(rlwe.read, [plaintext], is_real)

    def prepare_plaintext_for_multiplication(self, plaintext: Plaintext) -> Plaintext:
        """Return the plaintext in the NTT domain, where `encode` already leaves it."""
        check_kind(self.config, "prepare_plaintext_for_multiplication", plaintext, Plaintext)
        if plaintext.domain == "ntt":
            return plaintext
        prepared: Plaintext = self.dispatcher.apply(ckks.to_ntt, plaintext)
        return prepared

    def encrypt_message(
        self,
        message: Any,
        key: PublicKey | SecretKey,
        *,
        depth: int = 0,
        scale: float | None = None,
        device: Device = None,
    ) -> Ciphertext:
        """Encode and encrypt, with fresh randomness, on `device` or else the key's device."""
        _refuse_capture("encrypt_message", "every run would reuse its noise")
        check_kind(self.config, "encrypt_message", key, PublicKey, SecretKey)
        state, place = self._state("encrypt_message", depth, scale), self._device(device, key)
        words = encoding.encode(self.config, as_message(self.config, message), **state)
        batch = tuple(words.shape[:-2])
        seeds: tuple[bytes, ...] = ()
        if isinstance(key, PublicKey):
            draws = self.sampler.ternary(batch), self.sampler.error((2, *batch)), words
            operands: list[Value[Any]] = [
                integer_operand(self.config, draw, place) for draw in draws
            ]
            operation = rlwe.encrypt
        else:
            to = CiphertextType.at(self.config, (2, *batch), **state)
            words[..., :1, :] += self.sampler.error(batch)
            operands = [
                uniform_operand(self.config, self.sampler, batch, to.primes, place),
                integer_operand(self.config, words, place),
            ]
            operation, state, seeds = rlwe.sample, {"to": to}, operands[0].seeds
        result: Ciphertext = self.dispatcher.run(operation, [key.to(place), *operands], state)[0]
        result.seeds = seeds
        return result

    def decrypt_message(
        self, ciphertext: Ciphertext, secret: SecretKey, *, is_real: bool = False
    ) -> torch.Tensor:
        """Return `[*batch, slots]` on the CPU: complex128, or float64 with `is_real`.

        A result that looks like random noise is an error. That does not catch every overflow.
        """
        check_kind(self.config, "decrypt_message", ciphertext, Ciphertext)
        check_kind(self.config, "decrypt_message", secret, SecretKey)
        return self._read(rlwe.decrypt, [ciphertext, secret], is_real)

    def _state(self, context: str, depth: int, scale: float | None) -> dict[str, Any]:
        check_rounding(context)
        depth = as_integer(depth, f"{context}: depth", 0, self.config.max_depth)
        scale = self.config.scale_at(depth) if scale is None else as_real(scale, "scale")
        try:
            PlaintextType.at(self.config, (), depth, ckks.usable_scale(self.config, scale))
        except StateError as error:
            raise StateError(f"{context}: {error}") from None
        return {"depth": depth, "scale": scale}

    def _read(self, operation: Operation, operands: list[Any], is_real: bool) -> torch.Tensor:
        _refuse_capture("decrypting or decoding", "a Program never sees a clear value")
        _report_host_step("decrypts or decodes")
        state = operands[0].type
        products = list(itertools.accumulate(state.primes[:-1], operator.mul))
        enough = (math.ceil(state.scale) << (bits + _CHECK_BITS) for bits in _USUAL_BITS)
        few = [1 + bisect.bisect_left(products, modulus) for modulus in enough]
        for rows in dict.fromkeys((*few, len(state.primes))):
            (digits,) = self.dispatcher.run(operation, operands, {"rows": rows})
            integers = encoding.MixedRadix(digits.data, state.primes[:rows])
            share = integers.share_of_modulus()
            if np.abs(share).max() < 2.0**-_CHECK_BITS:
                break
        else:
            if encoding.looks_like_noise(share):
                raise StateError(_noise_report(state))
        return encoding.decode(self.config, integers.divided_by(state.scale), is_real)


def _noise_report(state: CiphertextType | PlaintextType) -> str:
    room = math.log2(math.prod(state.primes)) - math.log2(state.scale) - 1
    return (
        f"the decoded coefficients look like random noise. Likely causes: a value passed "
        f"2^{room:.1f}, the most that depth {state.depth} holds at this scale, or overflowed "
        "earlier; a bound key tensor is for another step or secret; or the data was corrupted"
    )


def _report_host_step(action: str) -> None:
    if watcher := active_watcher.get():
        watcher.on_host_step(action)


def _refuse_capture(action: str, reason: str) -> None:
    if active_recorder.get():
        raise CaptureError(f"{action} cannot be captured, as {reason}. Do it outside the function")
