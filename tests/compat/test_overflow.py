"""An overflow of a message that repeats, which uses only a few of the ring's coefficients."""

import numpy as np
import pytest

from ringloom import CkksConfig
from ringloom.compat import fideslib, openfhe
from ringloom.eager import Engine
from ringloom.errors import StateError

RING = 1024
BATCHES = [8, 16, RING // 16, RING // 8, RING // 2]


def square(module, values, data_type="REAL"):
    """Square at the last level, which holds values up to about 2^10."""
    params = openfhe.CCParamsCKKSRNS() if module is openfhe else fideslib.CCParams()
    params.SetSecurityLevel(module.HEStd_NotSet)
    params.SetRingDim(RING)
    params.SetMultiplicativeDepth(1)
    params.SetBatchSize(len(values))
    params.SetCKKSDataType(getattr(module, data_type))
    cc = module.GenCryptoContext(params)
    keys = cc.KeyGen()
    cc.EvalMultKeyGen(keys.secretKey)
    x = cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext(values))
    return cc.Decrypt(keys.secretKey, cc.EvalSquare(x)).GetRealPackedValue()


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    monkeypatch.setenv("RINGLOOM_DEVICE", "cpu")


@pytest.mark.parametrize("module", [openfhe, fideslib], ids=["openfhe", "fideslib"])
@pytest.mark.parametrize("data_type", ["REAL", "COMPLEX"])
@pytest.mark.parametrize("batch", BATCHES)
def test_decrypt_refuses_a_product_far_beyond_the_modulus(module, data_type, batch):
    values = np.random.default_rng(batch).uniform(1e4, 1e5, batch)
    with pytest.raises(StateError, match="a value passed"):
        square(module, values, data_type)


@pytest.mark.parametrize("batch", [1, 2, 4, *BATCHES])
def test_decrypt_accepts_a_product_that_nearly_fills_the_modulus(batch):
    for values in (np.full(batch, 30.0), np.random.default_rng(batch).uniform(-30, 30, batch)):
        assert square(openfhe, values) == pytest.approx(values**2, abs=1e-6)


def test_one_large_slot_may_pass_the_modulus_while_its_coefficients_fit():
    values = np.array([45.0, *[0.0] * 15])
    assert square(openfhe, values) == pytest.approx(values**2, abs=1e-6)


@pytest.fixture(scope="module")
def engine():
    return Engine(CkksConfig.for_depth(1, slots=RING // 2, security_bits=None))


@pytest.mark.parametrize("period", BATCHES)
def test_the_engine_refuses_one_overflowed_periodic_message_in_a_batch(engine, period):
    secret = engine.create_secret_key()
    large = np.random.default_rng(period).uniform(1e6, 1e7, period)
    messages = np.tile([np.ones(period), large], RING // 2 // period)
    x = engine.drop_to_depth(engine.encrypt_message(messages, secret), 1)
    with pytest.raises(StateError, match="random noise"):
        engine.decrypt_message(x, secret)


@pytest.mark.parametrize("period", [1, 2, 4, *BATCHES])
def test_the_engine_accepts_periodic_messages_of_the_largest_size_that_it_encodes(engine, period):
    config, secret = engine.config, engine.create_secret_key()
    largest = 0.468 * np.prod(config.primes_at(1), dtype=float) / config.scale_at(1)
    phases = np.random.default_rng(period).integers(0, 8, (32, period))
    messages = np.tile(largest * np.exp(0.25j * np.pi * phases), RING // 2 // period)
    x = engine.encrypt_message(messages, secret, depth=1)
    assert np.abs(engine.decrypt_message(x, secret).numpy() - messages).max() < 1e-6
