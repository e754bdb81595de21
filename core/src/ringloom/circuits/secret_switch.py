"""Moves a ciphertext from one secret key to another, for whoever holds both while making the key.

The key has the type of a rotation key for step 0, whose automorphism is the identity. So every
backend and the file format already handle it. It carries the identifier of the new secret.
"""

from ringloom.eager import Engine
from ringloom.eager.random_operands import integer_operand, uniform_operand
from ringloom.ops import rlwe
from ringloom.values.keys import RotationKey, SecretKey
from ringloom.values.slots import Ciphertext
from ringloom.values.types import RotationKeyType
from ringloom.values.value import wrap


def create_key(engine: Engine, old: SecretKey, new: SecretKey) -> RotationKey:
    key_type = RotationKeyType.of(engine.config, 0, 0)
    axes = key_type.axes[1:]
    uniform = uniform_operand(engine.config, engine.sampler, axes, key_type.primes, new.device)
    noise = integer_operand(engine.config, engine.sampler.error(axes), new.device)
    source = wrap(engine.config, old.type, old.storage, new.key_id)
    operands = [new, uniform, noise, source]
    key: RotationKey = engine.dispatcher.run(rlwe.hide_digits, operands, {"to": key_type})[0]
    key.seeds = uniform.seeds
    return key


def switch(engine: Engine, x: Ciphertext, key: RotationKey) -> Ciphertext:
    """The caller must know that x is under the secret that `key` switches from."""
    return engine.rotate_with_key(wrap(engine.config, x.type, x.storage, key.key_id), key)
