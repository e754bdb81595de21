"""SEAL and OpenFHE as contenders. This runs on Python 3.10, with no Ringloom installed.

Secrets are uniform ternary, and log2(QP) is within the 128-bit classical bound.
"""

from __future__ import annotations

import importlib
import json
import math
import os
import sys
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).parents[2] / "core/src/ringloom/cli"))
from workloads import DIMENSION, Contender, Ct, Vector

Report = dict[str, Any]
Pt = Any  # a peer's plaintext


@dataclass(frozen=True)
class ParamSet:
    log_n: int
    scale_bits: int
    depth: int
    openfhe_digits: int
    openfhe_first_bits: int = 60


SETS = {
    # At N=2^14 OpenFHE's security check passes only with 8 digits and q0 <= 55 bits.
    "S14": ParamSet(14, 40, 7, openfhe_digits=8, openfhe_first_bits=55),
    "S15": ParamSet(15, 40, 14, openfhe_digits=3),
    "S16": ParamSet(16, 50, 24, openfhe_digits=3),
}
# Largest log2(QP) at 128-bit classical security, ternary secret, as OpenFHE has it.
MAX_LOG_QP = {14: 438, 15: 881, 16: 1747}


class Peer(Contender):
    """Neither has a matrix product, so it is built from their steps."""

    baby_steps = 8

    @abstractmethod
    def add_inplace(self, a: Ct, b: Ct) -> None: ...
    @abstractmethod
    def mul_plain(self, a: Ct, b: Pt) -> Ct: ...
    @abstractmethod
    def mul_relin(self, a: Ct, b: Ct) -> Ct: ...
    @abstractmethod
    def rescale_inplace(self, ct: Ct) -> Ct: ...

    def multiply_plaintext(self, a: Ct, b: Pt) -> Ct:
        return self.rescale_inplace(self.mul_plain(a, b))

    def multiply(self, a: Ct, b: Ct) -> Ct:
        return self.rescale_inplace(self.mul_relin(a, b))

    def rotate_many(self, ct: Ct, steps: Sequence[int]) -> list[Ct]:
        raise NotImplementedError

    def chebyshev(self, ct: Ct, coefficients: Vector) -> Ct:
        raise NotImplementedError

    def matrix_product(self, matrix: Vector, slots: int) -> Callable[[Ct], Ct]:
        hoists = "hoisted8" not in self.lacks
        baby, rows = self.baby_steps, np.arange(DIMENSION)
        giants = range(0, DIMENSION, baby)
        diagonals = {
            (g, b): self.encode(
                np.tile(np.roll(matrix[rows, (rows + g + b) % DIMENSION], g), slots // DIMENSION)
            )
            for g in giants
            for b in range(baby)
        }
        # Without hoisting a chain of rotations by 1 is as fast, and needs one key.
        self.set_rotation_keys([*range(1, baby), baby] if hoists else [1, baby])

        def apply(ct: Ct) -> Ct:
            rotated = [ct]
            if hoists:
                rotated += self.rotate_many(ct, range(1, baby))
            while len(rotated) < baby:
                rotated.append(self.rotate(rotated[-1], 1))
            total = None
            for g in reversed(giants):  # Horner's rule over the giant steps
                part = self.mul_plain(ct, diagonals[g, 0])
                for b in range(1, baby):
                    self.add_inplace(part, self.mul_plain(rotated[b], diagonals[g, b]))
                if total is not None:
                    self.add_inplace(part, self.rotate(total, baby))
                total = part
            return self.rescale_inplace(total)

        return apply


class Seal(Peer):
    """Microsoft SEAL: one thread, one special prime, one digit per prime of Q."""

    lacks = ("hoisted8", "chebyshev31")

    def __init__(self, params: ParamSet) -> None:
        self.api = api = importlib.import_module("seal")
        levels = api.sec_level_type.tc128, api.sec_level_type.none
        self.n = 1 << params.log_n
        self.scale = 2.0**params.scale_bits
        bits = [60] + [params.scale_bits] * params.depth + [60]
        if sum(bits) > MAX_LOG_QP[params.log_n]:
            raise ValueError("modulus too large for 128-bit security")
        self.primes = api.CoeffModulus.Create(self.n, bits)
        parms = api.EncryptionParameters(api.scheme_type.ckks)
        parms.set_poly_modulus_degree(self.n)
        parms.set_coeff_modulus(self.primes)
        # SEAL's own table stops at N=2^15; above it only the check above applies.
        self.context = api.SEALContext(parms, True, levels[params.log_n > 15])
        self.keygen = api.KeyGenerator(self.context)
        public_key, self.relin_keys = api.PublicKey(), api.RelinKeys()
        self.keygen.create_public_key(public_key)
        self.keygen.create_relin_keys(self.relin_keys)
        self.galois_keys = api.GaloisKeys()
        self.encoder = api.CKKSEncoder(self.context)
        self.encryptor = api.Encryptor(self.context, public_key)
        self.decryptor = api.Decryptor(self.context, self.keygen.secret_key())
        self.evaluator = api.Evaluator(self.context)

    def describe(self) -> Report:
        self.set_rotation_keys([1])
        with tempfile.TemporaryDirectory() as folder:
            ct_file, key_file = Path(folder, "ct"), Path(folder, "key")
            self.encrypt(np.zeros(self.n // 2)).save(str(ct_file))
            self.galois_keys.save(str(key_file))
            sizes = ct_file.stat().st_size, key_file.stat().st_size
        bits = [prime.bit_count() for prime in self.primes]
        return {
            "threads_used": 1,
            "ring_degree": self.context.first_context_data().parms().poly_modulus_degree(),
            "q_bits": bits[:-1],
            "p_bits": bits[-1:],
            "digits": len(bits) - 1,
            "ciphertext_bytes": sizes[0],
            "rotation_key_bytes": sizes[1],
        }

    def _new(self, method: Callable[..., None], *args: Any) -> Ct:
        result = self.api.Ciphertext()
        method(*args, result)
        return result

    def encrypt(self, values: Vector) -> Ct:
        return self._new(self.encryptor.encrypt, self.encode(values))

    def add_inplace(self, a: Ct, b: Ct) -> None:
        self.evaluator.add_inplace(a, b)

    def rescale_inplace(self, ct: Ct) -> Ct:
        self.evaluator.rescale_to_next_inplace(ct)
        return ct

    def encode(self, values: Vector) -> Pt:
        return self.encoder.encode(values, self.scale)

    def decrypt(self, ct: Ct) -> Vector:
        return np.asarray(self.encoder.decode(self.decryptor.decrypt(ct)))

    def drop_to_last(self, ct: Ct) -> Ct:
        return self.evaluator.mod_switch_to(ct, self.context.last_parms_id())

    def add(self, a: Ct, b: Ct) -> Ct:
        return self.evaluator.add(a, b)

    def mul_plain(self, a: Ct, b: Pt) -> Ct:
        return self.evaluator.multiply_plain(a, b)

    def mul_relin(self, a: Ct, b: Ct) -> Ct:
        result = self.evaluator.multiply(a, b)
        self.evaluator.relinearize_inplace(result, self.relin_keys)
        return result

    def rotate(self, ct: Ct, step: int) -> Ct:
        return self.evaluator.rotate_vector(ct, step, self.galois_keys)

    def set_rotation_keys(self, steps: Sequence[int]) -> None:
        self.galois_keys = self.api.GaloisKeys()
        self.keygen.create_galois_keys(list(steps), self.galois_keys)


class OpenFhe(Peer):
    """OpenFHE with hybrid key switching.

    The levelled sets use FIXEDMANUAL scaling, the one mode in which a rescale
    happens when it is asked for. It treats every prime as exactly 2^scale_bits,
    so its errors after a rescale are larger than those of the FLEXIBLE modes.
    """

    def __init__(self, params: ParamSet, scaling: str = "FIXEDMANUAL") -> None:
        self.api = api = importlib.import_module("openfhe")
        config = api.CCParamsCKKSRNS()
        config.SetSecurityLevel(api.HEStd_128_classic)
        config.SetRingDim(1 << params.log_n)
        config.SetMultiplicativeDepth(params.depth)
        config.SetScalingModSize(params.scale_bits)
        config.SetFirstModSize(params.openfhe_first_bits)
        config.SetKeySwitchTechnique(api.HYBRID)
        config.SetNumLargeDigits(params.openfhe_digits)
        config.SetScalingTechnique(getattr(api, scaling))
        config.SetSecretKeyDist(api.UNIFORM_TERNARY)
        self.cc = api.GenCryptoContext(config)
        for feature in (api.PKE, api.KEYSWITCH, api.LEVELEDSHE, api.ADVANCEDSHE, api.FHE):
            self.cc.Enable(feature)
        self.keys = self.cc.KeyGen()
        self.cc.EvalMultKeyGen(self.keys.secretKey)

    def describe(self) -> Report:
        api, n = self.api, self.cc.GetRingDimension()
        self.set_rotation_keys([1])
        key_bytes = len(api.SerializeEvalAutomorphismKeyString(api.BINARY))
        # The binding has no getters for the primes. Q is in the context's JSON.
        # So is the size of P's primes, and their number follows from a key's size.
        context = json.loads(api.Serialize(self.cc, api.JSON))
        q = [find(limb, "cm")["v"] for limb in find(find(context, "elp"), "p")]
        digits = find(context, "dnum")
        p_count = round(key_bytes / (2 * digits * n * 8)) - len(q)
        return {
            "threads_used": int(os.environ["OMP_NUM_THREADS"]),
            "ring_degree": n,
            "q_bits": [round(math.log2(prime)) for prime in q],
            "p_bits": [find(context, "ab")] * p_count,
            "digits": digits,
            "scaling": self.cc.GetScalingTechnique().name,
            "ciphertext_bytes": len(api.Serialize(self.encrypt(np.zeros(n // 2)), api.BINARY)),
            "rotation_key_bytes": key_bytes,
        }

    def encode(self, values: Vector) -> Pt:
        return self.cc.MakeCKKSPackedPlaintext(values)

    def encrypt(self, values: Vector) -> Ct:
        return self.cc.Encrypt(self.keys.publicKey, self.encode(values))

    def decrypt(self, ct: Ct) -> Vector:
        return np.asarray(self.cc.Decrypt(self.keys.secretKey, ct).GetRealPackedValueArray())

    def drop_to_last(self, ct: Ct) -> Ct:
        return self.cc.Compress(ct, 1)

    def add(self, a: Ct, b: Ct) -> Ct:
        return self.cc.EvalAdd(a, b)

    def add_inplace(self, a: Ct, b: Ct) -> None:
        self.cc.EvalAddInPlace(a, b)

    def mul_plain(self, a: Ct, b: Pt) -> Ct:
        return self.cc.EvalMult(a, b)

    def mul_relin(self, a: Ct, b: Ct) -> Ct:
        return self.cc.EvalMult(a, b)

    def rescale_inplace(self, ct: Ct) -> Ct:
        self.cc.RescaleInPlace(ct)
        return ct

    def rotate(self, ct: Ct, step: int) -> Ct:
        return self.cc.EvalRotate(ct, step)

    def set_rotation_keys(self, steps: Sequence[int]) -> None:
        self.cc.ClearEvalAutomorphismKeys()
        self.cc.EvalRotateKeyGen(self.keys.secretKey, list(steps))

    def rotate_many(self, ct: Ct, steps: Sequence[int]) -> list[Ct]:
        digits = self.cc.EvalFastRotationPrecompute(ct)
        order = self.cc.GetCyclotomicOrder()
        return [self.cc.EvalFastRotation(ct, step, order, digits) for step in steps]

    def chebyshev(self, ct: Ct, coefficients: Vector) -> Ct:
        series = [2.0 * float(coefficients[0]), *coefficients[1:].tolist()]  # it halves c0
        return self.cc.EvalChebyshevSeries(ct, series, -1.0, 1.0)


def find(node: Any, key: str) -> Any:
    """Return the first value under ``key`` in nested dicts, or None."""
    if not isinstance(node, dict):
        return None
    if key in node:
        return node[key]
    found = (find(child, key) for child in node.values())
    return next((value for value in found if value is not None), None)
