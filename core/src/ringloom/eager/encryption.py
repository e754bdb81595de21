"""The Engine's methods that encode, decode, encrypt and decrypt."""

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

# To save time, decoding first reads only enough limbs for slot values up to 2^8, then enough for
# 2^48, and only then all limbs. Each of the first two attempts reads limbs for 40 spare bits, and
# succeeds if no coefficient uses those bits. A coefficient that is too large for the limbs that
# were read wraps around, and passes that check with probability 2^-39.
_ATTEMPTED_VALUE_BITS = (8, 48)
_CHECK_BITS = 40


class Encryption(EngineBase):
    """The part of an Engine that converts between messages, plaintexts and ciphertexts."""

    def encode(
        self, message: Any, *, depth: int = 0, scale: float | None = None, device: Device = None
    ) -> Plaintext:
        """Return `message` encoded as a plaintext in the NTT domain. A plaintext is not secret.

        The plaintext is the polynomial whose slots are `scale * message`, with its coefficients
        rounded to integers.

        - `message` is a real or complex number, tensor, array or list. A number fills every slot.
          Otherwise the last axis counts slots and is padded with zeros, and earlier axes are batch
          axes.
        - `depth` is the depth of the ciphertexts that the plaintext will be used with, from 0 to
          `config.max_depth`.
        - `scale` defaults to `config.scale_at(depth)`, and must be at least 2N.
        - `device` is where to put the plaintext. It defaults to the CPU, or to a `CkksEngine`'s own
          device.
        """
        attributes = self._checked_depth_and_scale("encode", depth, scale)
        source: Value[Any]
        if isinstance(message, Value) and isinstance(message.type, MessageType):
            # During capture, this placeholder stands for a message that is a Program's input.
            source, operation = message, ckks.encode
        elif active_recorder.get():
            # A captured Program keeps the clear message, which is encoded when it is linked.
            array = as_message(self.config, message)
            clear = MessageType(array.shape, np.iscomplexobj(array))
            source = Value(self.config, clear, Resident(torch.from_numpy(array.copy())))
            operation = ckks.encode
        else:
            _report_host_step("encodes a message")
            words = encoding.encode(self.config, as_message(self.config, message), **attributes)
            source = integer_operand(self.config, words, self._device_for(device), IntegerType)
            operation = ckks.embed
        plaintext: Plaintext = self.dispatcher.apply(operation, source, **attributes)
        return plaintext

    def decode(self, plaintext: Plaintext, *, is_real: bool = False) -> torch.Tensor:
        """Return the slots of a plaintext, divided by its scale, as a new tensor on the CPU.

        The tensor has the shape `[*batch, slots]`. It is complex128 or, with `is_real`, the real
        parts as float64.
        """
        check_kind(self.config, "decode", plaintext, Plaintext)
        return self._decode_slots(rlwe.read, [plaintext], is_real)

    def prepare_plaintext_for_multiplication(self, plaintext: Plaintext) -> Plaintext:
        """Return the plaintext in the NTT domain, with the same depth and scale.

        A plaintext that is already in that domain is returned itself, with no copy. That includes
        every result of `encode`, so this call is needed only to avoid repeating the NTT for a
        plaintext in the coefficient domain.
        """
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
        """Encode `message` and encrypt it with fresh randomness, under a public or a secret `key`.

        The result is a ciphertext `(c0, c1)` in the NTT domain, where `c0 + c1 s` is the plaintext
        plus a small noise, for the secret `s`. `message`, `depth` and `scale` are as for `encode`,
        and give the ciphertext's depth and scale. `device` is where to put the ciphertext, and
        defaults to the key's device.

        Encryption cannot be part of a captured function.
        """
        _refuse_capture("encrypt_message", "every run would reuse its noise")
        check_kind(self.config, "encrypt_message", key, PublicKey, SecretKey)
        attributes = self._checked_depth_and_scale("encrypt_message", depth, scale)
        target_device = self._device_for(device, key)
        words = encoding.encode(self.config, as_message(self.config, message), **attributes)
        batch = tuple(words.shape[:-2])
        seeds: tuple[bytes, ...] = ()
        if isinstance(key, PublicKey):
            # The operands are a random ternary polynomial that multiplies the key, an error for
            # each component, and the message.
            draws = self.sampler.ternary(batch), self.sampler.error((2, *batch)), words
            operands: list[Value[Any]] = [
                integer_operand(self.config, draw, target_device) for draw in draws
            ]
            operation = rlwe.encrypt
        else:
            # The ciphertext is (m + e - a s, a), for an error e and a uniform polynomial a.
            result_type = CiphertextType.at(self.config, (2, *batch), **attributes)
            words[..., :1, :] += self.sampler.error(batch)
            operands = [
                uniform_operand(
                    self.config, self.sampler, batch, result_type.primes, target_device
                ),
                integer_operand(self.config, words, target_device),
            ]
            operation = rlwe.sample
            attributes = {"to": result_type}
            seeds = operands[0].seeds
        result: Ciphertext = self.dispatcher.run(
            operation, [key.to(target_device), *operands], attributes
        )[0]
        result.seeds = seeds
        return result

    def decrypt_message(
        self, ciphertext: Ciphertext, secret: SecretKey, *, is_real: bool = False
    ) -> torch.Tensor:
        """Decrypt and decode a ciphertext, and return its slots as a new tensor on the CPU.

        The tensor has the shape `[*batch, slots]`. It is complex128 or, with `is_real`, the real
        parts as float64. The ciphertext may be at any depth, and may be a product with three
        components.

        If the decrypted coefficients look like random noise, as after a large overflow or with
        corrupted data, this raises a `StateError`. That check does not catch every overflow.
        Decryption cannot be part of a captured function.
        """
        check_kind(self.config, "decrypt_message", ciphertext, Ciphertext)
        check_kind(self.config, "decrypt_message", secret, SecretKey)
        return self._decode_slots(rlwe.decrypt, [ciphertext, secret], is_real)

    def _checked_depth_and_scale(
        self, context: str, depth: int, scale: float | None
    ) -> dict[str, Any]:
        """Check a new value's depth and scale, and return them as an operation's attributes.

        `context` is the calling method's name, for errors. This also checks that the thread's
        floating-point rounding mode is round-to-nearest.
        """
        check_rounding(context)
        depth = as_integer(depth, f"{context}: depth", 0, self.config.max_depth)
        scale = self.config.scale_at(depth) if scale is None else as_real(scale, "scale")
        try:
            PlaintextType.at(self.config, (), depth, ckks.require_usable_scale(self.config, scale))
        except StateError as error:
            raise StateError(f"{context}: {error}") from None
        return {"depth": depth, "scale": scale}

    def _decode_slots(
        self, operation: Operation, operands: list[Any], is_real: bool
    ) -> torch.Tensor:
        """Return the slots of `operands[0]`, reading as few of its limbs as its values allow.

        `operation` is `rlwe.read` for a plaintext or `rlwe.decrypt` for a ciphertext. Both return
        the coefficients as mixed-radix digits over the first `rows` primes.
        """
        _refuse_capture("decrypting or decoding", "a Program has no secret key and no decoder")
        _report_host_step("decrypts or decodes")
        value_type = operands[0].type
        prefix_moduli = list(itertools.accumulate(value_type.primes[:-1], operator.mul))
        needed_moduli = (
            math.ceil(value_type.scale) << (bits + _CHECK_BITS) for bits in _ATTEMPTED_VALUE_BITS
        )
        limb_counts = [1 + bisect.bisect_left(prefix_moduli, needed) for needed in needed_moduli]
        for rows in dict.fromkeys((*limb_counts, len(value_type.primes))):
            (digits,) = self.dispatcher.run(operation, operands, {"rows": rows})
            integers = encoding.MixedRadix(digits.data, value_type.primes[:rows])
            fractions = integers.share_of_modulus()
            if np.abs(fractions).max() < 2.0**-_CHECK_BITS:
                break
        else:
            # All limbs were read, and some coefficient is still at least 2^-40 of the modulus.
            if encoding.looks_like_noise(fractions):
                raise StateError(_noise_report(value_type))
        return encoding.decode(self.config, integers.divided_by(value_type.scale), is_real)


def _noise_report(value_type: CiphertextType | PlaintextType) -> str:
    """Return the error message for a value of this type that decodes to random noise."""
    capacity_bits = math.log2(math.prod(value_type.primes)) - math.log2(value_type.scale) - 1
    return (
        f"the decoded coefficients look like random noise. Likely causes: a value passed "
        f"2^{capacity_bits:.1f}, the most that depth {value_type.depth} holds at this scale, or "
        "overflowed earlier; a key tensor that was bound to a Program is for another rotation "
        "step or secret key; or the data was corrupted"
    )


def _report_host_step(action: str) -> None:
    """Report a step on the CPU to any active watcher. A CUDA graph's capture refuses such steps."""
    if watcher := active_watcher.get():
        watcher.on_host_step(action)


def _refuse_capture(action: str, reason: str) -> None:
    """Raise a `CaptureError` for `action` if a function is being captured."""
    if active_recorder.get():
        raise CaptureError(f"{action} cannot be captured, as {reason}. Do it outside the function")
