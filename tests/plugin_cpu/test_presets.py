"""Real parameters, which only a native engine runs quickly."""

import pytest
import torch

import ringloom as fh
from support.rings import error, uniform

BOUNDS = {
    "slots8192_scale40_depth7_int64": 2e-7,
    "slots16384_scale40_depth14_int64": 2e-7,
    "slots32768_scale50_depth24_int64": 1e-9,
    "slots32768_scale50_depth24_int32": 1e-9,
}


@pytest.mark.parametrize("preset", fh.Preset, ids=lambda preset: preset.name)
def test_a_preset_multiplies_rotates_and_holds_256_at_its_last_depth(preset):
    engine = fh.CkksEngine(preset, insecure_seed=0)
    config = engine.config
    bound = BOUNDS.get(preset.name, 4 * config.N / config.default_scale)
    x, y = uniform(engine, 2, dtype=torch.float64)
    a, b = engine.encrypt_message(x), engine.encrypt_message(y)
    assert error(engine, engine.multiply_relinearize_rescale(a, b), x * y) <= bound
    assert error(engine, engine.rotate_with_key(a, engine.rotation_key(1)), x.roll(1)) <= bound
    for sign in (1, -1):
        a, b = (engine.encrypt_message(v, depth=config.max_depth - 1) for v in (16, 16 * sign))
        assert error(engine, engine.multiply_relinearize_rescale(a, b), 256 * sign) <= 32 * bound


@pytest.mark.parametrize("log_n", range(4, 18))
def test_every_ring_size_works(log_n):
    config = fh.CkksConfig.for_depth(1, slots=1 << (log_n - 1), security_bits=None)
    engine = fh.CkksEngine(config, insecure_seed=0)
    x = uniform(engine)
    a = engine.encrypt_message(x)
    result = engine.rotate_with_key(
        engine.multiply_relinearize_rescale(a, a), engine.rotation_key(-1)
    )
    assert error(engine, result, (x * x).roll(-1)) < 8 * config.N / config.default_scale
