"""fideslib_py's calls for loading, encoding, convolutions and bootstraps."""

import numpy as np
import pytest

from ringloom.compat import fideslib as fhe
from ringloom.errors import NotSupportedError, ParameterError
from support.fideslib_session import Session, X, every_operation


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    monkeypatch.setenv("RINGLOOM_DEVICE", "cpu")


@pytest.fixture
def s():
    return Session()


def test_loading_brings_values_to_the_device(s):
    plaintext, x = s.plain(), s.encrypt()
    for switch in (s.cc.SetAutoLoadPlaintexts, s.cc.SetAutoLoadCiphertexts):
        switch(False)
    fhe.CCParams().SetCiphertextAutoload(False)
    s.cc.LoadPlaintext(plaintext)
    s.cc.OffloadPlaintexts()
    s.cc.UnloadCiphertext(x)
    assert (plaintext.IsLoadedOnDevice(), x.IsOffloaded()) == (False, True)
    s.cc.LoadPlaintext(plaintext=plaintext)
    s.cc.LoadCiphertext(ciphertext=x)
    assert (plaintext.IsLoadedOnDevice(), x.IsOffloaded()) == (True, False)
    assert s.read(s.cc.EvalMult(x, plaintext)) == pytest.approx(np.square(X))


def test_the_slots_are_the_fourth_argument(s):
    make, strided = s.cc.MakeCKKSPackedPlaintext, np.repeat(X, 2)[::2]
    for plaintext in (
        make(X, 1, 0, 4),
        make(X, slots=4),
        make(X, 1, 0, None, 4),
        s.cc.MakeCKKSPackedPlaintextF64(strided, 1, 0, 4),
    ):
        x = s.cc.Encrypt(publicKey=s.keys.publicKey, plaintext=plaintext)
        assert s.read(s.cc.EvalRotate(x, 1)) == pytest.approx(np.roll(X, -1))
    with pytest.raises(ParameterError, match="once"):
        make(X, 1, 0, 4, 8)


@pytest.mark.parametrize(("before", "after"), [([0], [0, 1]), ([0, 1, 2], [1]), ([0], [0])])
def test_the_devices_can_change_after_the_keys_are_made(before, after):
    s = Session(before, depth=17)
    s.cc.EvalBootstrapSetup([1, 1], slots=4)
    s.cc.EvalBootstrapKeyGen(s.keys.secretKey, 4)
    s.cc.SetDevices(after)
    assert len(getattr(every_operation(s).native.storage, "parts", [0])) == len(after)
    x = s.cc.Encrypt(s.keys.publicKey, s.cc.MakeCKKSPackedPlaintext(X, 1, 17, 4))
    assert s.read(s.cc.EvalBootstrap(x)) == pytest.approx(X, abs=1e-6)


@pytest.mark.parametrize(
    ("bstep", "wanted"),
    [(2, [1, 2, 4, 8]), (4, [1, 2, 3, 4, 8]), (8, [1, 2, 3, 4, 5, 6, 7, 8])],
)
def test_a_sum_works_with_the_keys_of_any_bstep(s, bstep, wanted):
    indexes = fhe.accumulate_rotation_indices(slots=10, stride=5, bstep=bstep)
    assert indexes == [5 * step for step in wanted]
    s.cc.EvalRotateKeyGen(s.keys.secretKey, indexes)
    assert s.read(s.cc.AccumulateSum(s.encrypt(range(64)), 10, 5), 1) == pytest.approx([225])


@pytest.mark.parametrize(
    ("factor", "first", "bits"), [(12, False, 2), (0, False, 4), (11, True, 1)]
)
def test_a_prescaled_bootstrap_undoes_the_callers_factor(factor, first, bits):
    """The first modulus has 10 bits above the scale, and the default factor here is 14."""
    s = Session(depth=18)
    s.cc.EvalBootstrapSetup([1, 1], slots=4, correctionFactor=factor, btsfirstboot=first)
    s.cc.EvalBootstrapKeyGen(s.keys.secretKey, 4)
    plaintext = s.cc.MakeCKKSPackedPlaintext(np.divide(X, 2**bits), 1, 17, 4)
    x = s.cc.Encrypt(s.keys.publicKey, plaintext)
    s.cc.EvalBootstrapInPlace(x, prescaled=True)
    assert (x.GetLevel(), s.read(x)) == (14 if first else 15, pytest.approx(X, abs=1e-6))


@pytest.mark.parametrize("devices", [[0], [0, 1]], ids=str)
def test_three_ways_to_a_convolution(devices):
    s, values = Session(devices), np.arange(64) / 64
    cc, x, indexes, weights = s.cc, s.encrypt(values), [-1, 0, 1], [0.25, 0.5, -1.0]
    cc.EvalRotateKeyGen(s.keys.secretKey, fhe.convolution_rotation_indices(2, 3, indexes, 8))
    wanted = np.dot(weights, [np.roll(values, -k) for k in indexes])
    turned, plaintexts = (
        cc.EvalFastRotation(x, indices=indexes),
        [s.plain([w] * 64) for w in weights],
    )
    by_numbers, by_plaintexts = x.Clone(), x.Clone()
    by_numbers.evalLinearWSumMutable(3, [*turned, x], [*weights, 9])
    by_plaintexts.dotProductPt(turned, plaintexts)
    for result in (by_numbers, by_plaintexts):
        assert s.read(result, 64) == pytest.approx(wanted, abs=1e-9)
    cc.ConvolutionTransformInPlace(x, 2, 3, plaintexts + plaintexts[::-1], indexes, 8)
    second = np.dot(weights[::-1], [np.roll(values, -k) for k in indexes])
    assert s.read(x, 64) == pytest.approx(np.roll(wanted, -16) + np.roll(second, -8), abs=1e-9)
    assert (x.GetLevel(), x.GetNoiseScaleDeg()) == (0, 2)


def test_complex_values_and_files(tmp_path):
    s = Session(data_type=fhe.COMPLEX)
    cc, x = s.cc, s.encrypt([1 + 2j])
    cc.EvalRotateKeyGen(s.keys.secretKey, [cc.GetCyclotomicOrder() - 1])
    cc.MultByMonomialInPlace(x, 3 * cc.GetRingDimension() // 2)
    cc.SetLevel(x, 2)
    assert fhe.SerializeToFile(tmp_path / "x", cc.EvalConjugate(x), fhe.BINARY)
    y = cc.DeserializeCiphertextFromFile(tmp_path / "x", fhe.BINARY)
    value = cc.Decrypt(s.keys.secretKey, y).GetCKKSPackedValue()[0]
    assert (y.GetLevel(), value) == (2, pytest.approx(2 + 1j))
    with pytest.raises(NotSupportedError, match="multiples of N/2"):
        cc.MultByMonomial(x, 1)
    with pytest.raises(NotSupportedError, match="SetPlaintextCache"):
        cc.SetBootstrapCache(1 << 30)
