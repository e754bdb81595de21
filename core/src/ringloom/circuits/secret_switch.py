"""Key switching from one secret key to another, for OpenFHE's `KeySwitchGen` and `KeySwitch`.

Making the switching key takes both secrets. The key has the type of a rotation key for step 0,
whose automorphism is the identity, so every backend and the file format already handle it. Its
`key_id` is that of the new secret.
"""

from ringloom.eager import Engine
from ringloom.eager.random_operands import integer_operand, uniform_operand
from ringloom.ops import rlwe
from ringloom.values.keys import RotationKey, SecretKey
from ringloom.values.slots import Ciphertext
from ringloom.values.types import RotationKeyType
from ringloom.values.value import wrap


def create_key(engine: Engine, old: SecretKey, new: SecretKey) -> RotationKey:
    """Make the key that switches ciphertexts from the secret `old` to the secret `new`."""
    key_type = RotationKeyType.of(engine.config, 0, 0)
    axes = key_type.axes[1:]
    uniform = uniform_operand(engine.config, engine.sampler, axes, key_type.primes, new.device)
    noise = integer_operand(engine.config, engine.sampler.error(axes), new.device)
    # The operands of one operation must share a `key_id`, so the old secret is relabelled.
    source = wrap(engine.config, old.type, old.storage, new.key_id)
    operands = [new, uniform, noise, source]
    key: RotationKey = engine.dispatcher.run(rlwe.hide_digits, operands, {"to": key_type})[0]
    key.seeds = uniform.seeds
    return key


def switch(engine: Engine, x: Ciphertext, key: RotationKey) -> Ciphertext:
    """Return `x` encrypted under the new secret of `key`.

    The key does not record its old secret, so the caller must check that `x` is under that secret.
    """
    return engine.rotate_with_key(wrap(engine.config, x.type, x.storage, key.key_id), key)
