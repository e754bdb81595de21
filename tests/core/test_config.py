import json
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringloom import CkksConfig, Preset
from ringloom.config.primes import is_prime
from ringloom.config.security import require_security
from ringloom.errors import ParameterError
from support.rings import TOYS

LIMITS = {10: 26, 11: 53, 12: 106, 13: 214, 14: 430, 15: 868, 16: 1747, 17: 3523}
S14 = CkksConfig.parse(Preset.slots8192_scale40_depth7_int64)

# Stored keys and ciphertexts depend on these.
FINGERPRINTS = {
    "slots4096_scale30_depth4_int64": "2191c117ee352be9",
    "slots4096_scale40_depth2_int64": "120915d02fc13d90",
    "slots8192_scale30_depth9_int64": "8280e04d7232308f",
    "slots8192_scale40_depth7_int64": "4ee2f3595ed94d9b",
    "slots8192_scale50_depth5_int64": "5704ff89047eb5f9",
    "slots16384_scale30_depth19_int64": "9ec4abbcfcf6ca5f",
    "slots16384_scale40_depth14_int64": "a96ad48208f830f1",
    "slots16384_scale50_depth11_int64": "7f3e28774156a692",
    "slots32768_scale40_depth30_int64": "0d0d1fee58d6147d",
    "slots32768_scale50_depth24_int64": "d236d3f31f0b9317",
    "slots65536_scale40_depth60_int64": "93ae5ce2d8776a4e",
    "slots65536_scale50_depth48_int64": "b7e675dc2d9e0917",
    "slots4096_scale30_depth4_int32": "2f463e955fe9dfbe",
    "slots8192_scale30_depth9_int32": "03cec922e9d2e11f",
    "slots8192_scale50_depth5_int32": "cd7411126a516dd2",
    "slots16384_scale30_depth19_int32": "9f3b3ef383154fe1",
    "slots16384_scale50_depth11_int32": "1a6082684c18d2ae",
    "slots32768_scale30_depth40_int32": "3c57f29c32eebc1a",
    "slots32768_scale50_depth24_int32": "899b21be63c677cb",
    "slots65536_scale30_depth40_int32": "0c48abcabed75953",
}


def check_chain(config):
    assert all(q % (2 * config.N) == 1 for q in config.moduli)
    assert max(config.moduli) < (2**50 if config.word == "int64" else 2**31)
    scale = config.default_scale
    for group in reversed(config.q_groups[1:]):
        scale = scale * scale / math.prod(group)
        assert abs(math.log2(scale) - config.scale_bits) < 0.1
    assert scale == config.scale_at(config.max_depth)
    assert math.prod(config.q_groups[0]) > 2 * 256 * scale
    rows = iter(config.q_moduli)
    digits = [math.prod(next(rows) for _ in range(size)) for size in config.digits]
    assert math.prod(config.p_moduli) > 8 * max(digits)


@pytest.mark.parametrize("preset", Preset, ids=lambda preset: preset.name)
def test_a_preset_is_secure_and_what_its_name_says(preset):
    config = CkksConfig.parse(preset)
    scale = int(math.log2(config.default_scale))
    assert (
        preset.name == f"slots{config.num_slots}_scale{scale}_depth{config.max_depth}_{config.word}"
    )
    assert math.prod(config.moduli) < 2 ** LIMITS[config.log_n]
    check_chain(config)


def test_a_name_always_gives_the_same_primes():
    assert {preset.name: CkksConfig.parse(preset).fingerprint for preset in Preset} == FINGERPRINTS


@given(st.integers(0, 20), st.sampled_from([30, 36, 40, 45, 50, 59, 80]))
def test_for_depth_finds_the_smallest_secure_ring(depth, scale_bits):
    config = CkksConfig.for_depth(depth, scale_bits=scale_bits)
    assert config.max_depth == depth
    assert math.prod(config.moduli) < 2 ** LIMITS[config.log_n]
    check_chain(config)
    with pytest.raises(ParameterError):
        CkksConfig.for_depth(depth, scale_bits=scale_bits, slots=config.num_slots // 2)


@pytest.mark.parametrize(
    "source",
    [
        S14,
        "slots8192_scale40_depth7_int64",
        "slots8192-scale40-levels7-int64",
        json.loads(json.dumps(S14.dumps())),
        pickle.loads(pickle.dumps(S14)),
    ],
)
def test_every_spelling_gives_the_same_parameters(source):
    assert CkksConfig.parse(source) == S14


def test_options_are_honoured():
    config = CkksConfig.for_depth(
        np.int64(4), slots=32768, base_bits=70, digits=3, security_bits=256
    )
    assert (config.N, len(config.digits), config.security_bits) == (65536, 3, 256)
    assert round(math.log2(math.prod(config.q_groups[0]))) == 70
    assert CkksConfig.for_depth(2, security_bits=256).N > CkksConfig.for_depth(2).N


@pytest.mark.parametrize(
    ("log_n", "level", "remedy"),
    [
        (14, 128, "Use a larger ring or fewer primes"),
        (17, 128, "Use fewer primes"),
        (10, 192, r"Use a ring from N=2\^11 to 2\^17"),
    ],
)
def test_insecure_parameters_get_a_remedy_that_can_work(log_n, level, remedy):
    with pytest.raises(ParameterError, match=remedy):
        require_security(log_n, 1 << 4000, level)


def test_only_the_caller_can_turn_the_security_check_off():
    toy = TOYS["int64"]
    assert toy.security_bits is None
    assert "INSECURE" in repr(toy)
    for source in (toy.dumps(), "slots64_scale40_depth3_int64"):
        with pytest.raises(ParameterError, match="security"):
            CkksConfig.parse(source)
        assert CkksConfig.parse(source, security_bits=None).N == 128
    with pytest.raises(ParameterError, match="security_bits"):
        CkksConfig.parse(toy.dumps() | {"security_bits": None})
    with pytest.raises(ParameterError, match="256-bit"):
        CkksConfig.parse(S14.dumps(), security_bits=256)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": -1}, "depth must be"),
        ({"depth": 2.5}, "integer"),
        ({"depth": 10**400}, "1329 bits"),
        ({"depth": 90}, "3523 bits"),
        ({"depth": 9, "slots": 8192}, "430 bits"),
        ({"depth": 1, "slots": 1000}, "power of two"),
        ({"depth": 1, "slots": 4, "security_bits": None}, "slots must be"),
        ({"depth": 1, "security_bits": 100}, "128, 192, 256"),
        ({"depth": 1, "word": "int16"}, "word must be"),
        ({"depth": 5, "word": "int32"}, "too few int32 primes"),
        ({"depth": 1, "digits": 9}, "digits must be"),
    ],
)
def test_impossible_requests_are_refused(options, message):
    with pytest.raises(ParameterError, match=message):
        CkksConfig.for_depth(**options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"p_moduli": [32769]}, "must be a prime"),
        ({"p_moduli": [97]}, "1 modulo 2N"),
        ({"p_moduli": [2**62 + 1]}, "at most 61 bits"),
        ({"p_moduli": S14.q_moduli[:2]}, "repeated"),
        ({"p_moduli": S14.p_moduli[:1]}, "widest digit"),
        ({"p_moduli": []}, "need a prime"),
        ({"p_moduli": "7"}, "sequence"),
        ({"digits": [4, 5]}, "add up to"),
        ({"word": "int32"}, "at most 31 bits"),
        ({"log_n": 13}, "insecure"),
    ],
)
def test_explicit_primes_are_checked(change, message):
    with pytest.raises(ParameterError, match=message):
        CkksConfig(**S14.dumps() | change)


def test_the_primality_test_agrees_with_trial_division():
    primes = [n for n in range(2, 5000) if all(n % d for d in range(2, math.isqrt(n) + 1))]
    assert [n for n in range(-3, 5000) if is_prime(n)] == primes
    assert is_prime(2**61 - 1)
    assert not is_prime(149491 * 747451 * 34233211)  # passes Miller-Rabin for bases up to 23
