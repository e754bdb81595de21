import copy
import math
import stat
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from ringloom.cli import main
from ringloom.compat import fideslib, files
from ringloom.compat import openfhe as fhe
from ringloom.errors import (
    FormatError,
    MaterialError,
    NotSupportedError,
    ParameterError,
    StateError,
)
from support.openfhe_session import Session, X, made


@pytest.fixture(scope="module")
def s():
    return Session()


@pytest.mark.parametrize(
    ("depth", "scale", "technique", "ring"),
    [
        (1, 50, "FLEXIBLEAUTOEXT", 1 << 14),
        (10, 50, "FLEXIBLEAUTOEXT", 1 << 15),
        (11, 50, "FLEXIBLEAUTOEXT", 1 << 16),
        (20, 59, "FLEXIBLEAUTO", 1 << 16),
        (32, 50, "FLEXIBLEAUTO", 1 << 17),
        (5, 40, "FIXEDMANUAL", 1 << 14),
    ],
)
def test_the_ring_is_the_one_that_openfhe_chose_and_a_bootstrap_fits_it(
    depth, scale, technique, ring
):
    cc = made(
        MultiplicativeDepth=depth, ScalingModSize=scale, ScalingTechnique=getattr(fhe, technique)
    )
    assert (cc.GetRingDimension(), cc.GetBatchSize()) == (ring, ring // 2)
    assert cc.runtime.config.security_bits >= 128
    if depth >= 20:
        cc.EvalBootstrapSetup([3, 3], [0, 0], 64)
        assert cc.bootstrap_setups[64].circuit.config.security_bits == 128


def test_an_option_is_honoured_or_refused():
    assert made(SecurityLevel=fhe.HEStd_256_classic).runtime.config.security_bits == 256
    assert (
        made(KeySwitchTechnique=fhe.BV, FirstModSize=70, BatchSize=1 << 15).GetRingDimension()
        == 1 << 16
    )
    for options, cause in [
        ({"SecurityLevel": fhe.HEStd_128_quantum}, "no table"),
        ({"ScalingTechnique": fhe.NORESCALE}, "NORESCALE is not supported"),
        ({"StandardDeviation": 8.0}, "standard deviation of 3.24"),
        ({"ThresholdNumOfParties": 3}, "not supported"),
        ({"SecurityLevel": 128}, "must be one of"),
        ({"SecurityLevel": fhe.HEStd_NotSet}, "SetRingDim"),
        ({"RingDim": 4096, "MultiplicativeDepth": 5}, "allows 106 bits"),
        ({"RingDim": 1 << 14, "BatchSize": 1 << 14}, "does not fit"),
        ({"BatchSize": 12}, "power of two"),
        ({"FirstModSize": 40}, "at least ScalingModSize"),
    ]:
        with pytest.raises((NotSupportedError, ParameterError), match=cause):
            made(**options)


def test_what_is_missing_says_so(s):
    for call in (
        fhe.CCParamsBFVRNS,
        lambda: fhe.BinFHEContext(),
        lambda: fhe.STD128,
        lambda: s.cc.Enable(fhe.PKE | fhe.MULTIPARTY),
        lambda: s.cc.MultipartyKeyGen(s.keys.publicKey),
        lambda: s.cc.EvalSchemeSwitchingSetup(),
        s.encrypt().Offload,
    ):
        with pytest.raises(NotSupportedError, match="not"):
            call()
    assert not hasattr(s.cc, "ReEncrypt")


def test_the_modules_take_no_name_of_the_originals():
    assert not {"openfhe", "fideslib_py"} & set(sys.modules)
    for module in (fhe, fideslib):
        assert all(hasattr(module, name) for name in module.__all__)


def test_lists_and_arrays_go_in_and_lists_come_out(s):
    for values in (X, tuple(X), np.array(X, "f4"), np.array(X[::-1])[::-1], np.array(X, complex)):
        assert s.read(s.encrypt(values)) == pytest.approx(X, abs=1e-10)
    plaintext = s.cc.Decrypt(s.encrypt(), s.keys.secretKey)
    assert (plaintext.GetLength(), 35 < plaintext.GetLogPrecision() < 52) == (8, True)
    plaintext.SetLength(2)
    assert [type(x) for x in plaintext.GetCKKSPackedValue()] == [complex] * 2
    assert str(plaintext).startswith("(0.5, -0.25, ... ); Estimated precision: 4")
    assert s.read(s.cc.Encrypt(s.keys.secretKey, plaintext)) == pytest.approx(X, abs=1e-10)


def test_slots_and_rotations_within_them(s):
    short, x = s.encrypt([1, 2], 1, 0, None, 2), s.encrypt()
    assert s.read(s.cc.EvalRotate(short, 3), 2) == pytest.approx([2, 1])
    total = s.cc.EvalAdd(short, x)
    assert (total.GetSlots(), s.read(total, 4)) == (8, pytest.approx([1.5, 1.75, 2, 2]))
    clone = copy.copy(x)
    clone.SetSlots(16)
    assert (x.GetSlots(), s.read(clone, 16)[8:11]) == (8, pytest.approx(X))


def test_in_place_forms_change_their_ciphertext_and_no_clone(s):
    cc, x = s.cc, s.encrypt()
    clone = x.Clone()
    cc.EvalSubInPlace(1, x)
    cc.EvalMultInPlace(x, cc.MakeCKKSPackedPlaintext([2, 2, 2]))
    cc.EvalSquareInPlace(x)
    cc.EvalNegateInPlace(x)
    cc.EvalRotateInPlace(x, 1)
    cc.RescaleInPlace(x)
    cc.EvalChebyshevSeriesInPlace(x, [2, 1], -1, 1)
    assert s.read(x, 2) == pytest.approx([1 - 6.25, 1])
    assert s.read(cc.EvalAddMany([clone] * 2) + clone) == pytest.approx(np.multiply(X, 3))
    assert cc.EvalMultMany([clone] * 5).GetLevel() == 2


def test_fixedmanual_rescales_only_on_request():
    s = Session("FIXEDMANUAL")
    cube = s.cc.EvalMult(s.cc.EvalSquare(x := s.encrypt()), x)
    once = s.cc.Rescale(cube)
    assert [(y.GetLevel(), y.GetNoiseScaleDeg()) for y in (cube, once)] == [(0, 3), (1, 2)]
    assert s.read(s.cc.EvalAdd(cube, x)) == pytest.approx([v**3 + v for v in X])
    with pytest.raises(StateError, match="no product to rescale"):
        s.cc.Rescale(x)


def test_a_mistake_is_an_error_that_names_it(s):
    cc, x, stranger = s.cc, s.encrypt(), s.cc.KeyGen()
    theirs = cc.Encrypt(stranger.publicKey, cc.MakeCKKSPackedPlaintext(X))
    for call, cause in [
        (lambda: cc.EvalRotate(x, 5), "EvalRotateKeyGen with index 5"),
        (lambda: cc.EvalSquare(theirs), "EvalMultKeyGen"),
        (lambda: cc.EvalAdd(x, theirs), "secret key"),
        (lambda: cc.Decrypt(stranger.secretKey, x), "secret key"),
        (lambda: cc.Decrypt(stranger.publicKey, x), "found PublicKey"),
        (lambda: cc.EvalAdd(x, Session(depth=2).encrypt()), "other parameters"),
        (lambda: cc.EvalAdd(1, 2), "expected a Ciphertext"),
        (
            lambda: cc.EvalPoly(x, [1] * 9),
            "needs a multiplicative depth of 4, and the context has 3",
        ),
        (lambda: s.encrypt(X, 1, 4), "depth of 4"),
        (lambda: s.encrypt([1] * 9), "1 to 8 values"),
        (lambda: s.encrypt([math.nan]), "finite"),
        (lambda: cc.EvalMult(x, 1j), r"SetCKKSDataType\(COMPLEX\)"),
        (lambda: cc.EvalDivide(x, -1, 1, 3), "pole"),
        (lambda: cc.EvalBootstrapSetup([3, 3], slots=8), "depth of 20, .* the context has 3"),
        (lambda: cc.EvalBootstrapKeyGen(s.keys.secretKey, 8), "EvalBootstrapSetup for 8 slots"),
        (lambda: cc.EvalBootstrap(x), "EvalBootstrapKeyGen for 8 slots"),
    ]:
        with pytest.raises((MaterialError, ParameterError, StateError), match=cause):
            call()


@pytest.mark.parametrize(("slots", "budget"), [(0, [1, 1]), (1, [4, 4]), (32, [4, 4])])
def test_a_60_50_pair_bootstraps_whenever_it_is_set_up(slots, budget):
    s = Session(depth=23, ring=1024)
    x = s.encrypt([30.0] if slots == 1 else X, 1, 23, None, slots or 512)
    s.cc.EvalBootstrapSetup(budget, [0, 0], slots)
    s.cc.EvalBootstrapKeyGen(s.keys.secretKey, slots)
    fresh = s.cc.EvalBootstrap(x)
    assert fresh.GetLevel() < fhe.FHECKKSRNS.GetBootstrapDepth(budget, fhe.UNIFORM_TERNARY)
    assert s.read(fresh, 1) == pytest.approx(s.read(x, 1), rel=1e-4)
    assert s.cc.EvalBootstrap(s.encrypt([1], 1, 0, None, 1)).GetLevel() == 0


def test_everything_is_saved_and_loaded(tmp_path):
    s = Session("FLEXIBLEAUTOEXT", 17, data="COMPLEX")
    s.cc.EvalBootstrapSetup([1, 1], slots=8)
    s.cc.EvalBootstrapKeyGen(s.keys.secretKey, 8)
    x = s.cc.EvalMult(s.encrypt([0.5j, 0.25], 1, 17), 2.0)
    items = {
        "CryptoContext": s.cc,
        "Ciphertext": x,
        "PublicKey": s.keys.publicKey,
        "PrivateKey": s.keys.secretKey,
    }
    assert all(
        fhe.SerializeToFile(tmp_path / name, item, fhe.BINARY) for name, item in items.items()
    )
    assert s.cc.SerializeEvalMultKey(tmp_path / "mult", fhe.BINARY)
    rotations = fhe.SerializeEvalAutomorphismKeyString(fhe.JSON, x.GetKeyTag())
    assert stat.S_IMODE((tmp_path / "PrivateKey").stat().st_mode) == 0o600
    assert (
        "'Ciphertext' of"
        in CliRunner().invoke(main, ["inspect", str(tmp_path / "Ciphertext")]).output
    )
    fhe.ReleaseAllContexts()

    cc, y, public, secret = (
        getattr(fhe, f"Deserialize{name}")(str(tmp_path / name), fhe.BINARY)[0] for name in items
    )
    assert (y.GetCryptoContext(), y.GetLevel(), y.GetNoiseScaleDeg()) == (cc, 17, 2)
    assert cc is not s.cc
    assert cc.DeserializeEvalMultKey(tmp_path / "mult", fhe.BINARY)
    fhe.DeserializeEvalAutomorphismKeyString(rotations, fhe.JSON)
    y = cc.EvalRotate(cc.EvalSquare(cc.EvalBootstrap(y)), -2)
    y = cc.EvalAdd(y, cc.Encrypt(public, cc.MakeCKKSPackedPlaintext([1j])))
    y = fhe.DeserializeCiphertextString(fhe.Serialize(y, fhe.BINARY), fhe.BINARY)
    assert cc.Decrypt(secret, y).GetCKKSPackedValue()[:4] == pytest.approx(
        [1j, 0, -1, 0.25], abs=1e-6
    )
    cc.ClearEvalMultKeys()
    with pytest.raises(MaterialError, match="EvalMultKeyGen"):
        cc.EvalSquare(cc.Encrypt(public, cc.MakeCKKSPackedPlaintext([1])))


def test_a_wrong_file_is_refused(s, tmp_path, monkeypatch):
    data = fhe.Serialize(s.encrypt(), fhe.BINARY)
    with pytest.raises(FormatError, match="checksum"):
        fhe.DeserializeCiphertextString(data[:-1] + bytes([data[-1] ^ 1]), fhe.BINARY)
    with pytest.raises(FormatError, match="holds no PublicKey"):
        fhe.DeserializePublicKeyString(data, fhe.BINARY)
    Session(depth=2).cc.SerializeEvalMultKey(tmp_path / "other", fhe.BINARY)
    with pytest.raises(ParameterError, match="other parameters"):
        s.cc.DeserializeEvalMultKey(tmp_path / "other", fhe.BINARY)
    with pytest.warns(UserWarning, match="No such file"):
        assert fhe.DeserializeCiphertext(tmp_path / "missing", fhe.BINARY) == (None, False)
    monkeypatch.setattr(files, "trusted_fingerprints", set())
    with pytest.raises(FormatError, match="does not claim 128-bit"):
        fhe.DeserializeCiphertextString(data, fhe.BINARY)
    assert fhe.DeserializeCiphertextString(data, fhe.BINARY, security_bits=None).GetLevel() == 0


def test_files_of_format_1_still_work():
    """They also pin the parameters that options stand for, a bootstrap's included."""
    folder = Path(__file__).parents[1] / "serialization" / "format1" / "openfhe"
    cc, x, secret = (
        getattr(fhe, f"Deserialize{name}")(folder / name, fhe.BINARY, security_bits=None)[0]
        for name in ("CryptoContext", "Ciphertext", "PrivateKey")
    )
    assert cc.DeserializeEvalMultKey(folder / "products", fhe.BINARY)
    assert cc.DeserializeEvalAutomorphismKey(folder / "rotations", fhe.BINARY)
    y = cc.EvalRotate(cc.EvalSquare(cc.EvalBootstrap(x)), 1)
    assert cc.Decrypt(secret, y).GetRealPackedValue() == pytest.approx([0.0625, 0.25], abs=1e-6)
