"""What the comparison with OpenFHE's records cannot show: keys, sizes, refusals and precision."""

import math

import numpy as np
import pytest
import torch

from ringloom.compat import openfhe as fhe
from ringloom.errors import MaterialError, NotSupportedError, ParameterError, StateError
from support.openfhe_session import Session, X, made

SQUARES = np.square(X)


@pytest.fixture(scope="module")
def s():
    return Session()


def test_the_keywords_of_the_first_release_still_work(s):
    params = fhe.CCParamsCKKSRNS()
    params.SetBatchSize(value=4)
    plaintext = s.cc.MakeCKKSPackedPlaintext(X)
    plaintext.SetLength(length=2)
    x = s.cc.Encrypt(key=s.keys.publicKey, plaintext=plaintext)
    x = fhe.DeserializeCiphertextString(data=fhe.Serialize(x, fhe.JSON), sertype=fhe.JSON)
    assert s.read(s.cc.EvalSub(x=1, y=x)) == pytest.approx(1 - np.array(X))
    assert (params.GetBatchSize(), plaintext.GetLength()) == (4, 2)
    with pytest.raises(TypeError, match="ciphertext3"):
        s.cc.EvalAdd(x, ciphertext3=x)


def test_a_fast_rotation_uses_the_digits_and_gives_the_bits_of_an_ordinary_one(s):
    x = s.cc.EvalSquare(s.encrypt())
    digits = s.cc.EvalFastRotationPrecompute(x)
    for index in (1, -2, 0):
        fast = s.cc.EvalFastRotation(x, index, digits)
        assert torch.equal(fast.native.data, s.cc.EvalRotate(x, index).native.data)
    digits.hoisted_digits.data.zero_()
    with pytest.raises(StateError, match="random noise"):
        s.read(s.cc.EvalFastRotation(x, 1, digits))


def test_digits_of_an_earlier_value_do_not_make_a_rotation_wrong(s):
    x = s.encrypt()
    digits = s.cc.EvalFastRotationPrecompute(x)
    s.cc.EvalMultMutableInPlace(x, s.encrypt())
    assert s.read(s.cc.EvalFastRotation(x, 1, digits), 2) == pytest.approx(SQUARES[1:])


def test_the_keys_for_sums_are_openfhes():
    cc = made(BatchSize=32)
    keys = cc.KeyGen()
    cc.EvalSumKeyGen(keys.secretKey)
    tag, wanted = keys.secretKey.GetKeyTag(), cc.FindAutomorphismIndices([1, 2, 3, 4, 8, 12, 16])
    assert cc.GetExistingEvalAutomorphismKeyIndices(tag) == sorted(wanted)
    assert cc.GetEvalAutomorphismNoKeyIndices(tag, {*wanted, 5**5}) == {5**5}


def test_any_rotation_works_with_a_bootstraps_keys_and_says_what_it_costs():
    s = Session(depth=18)
    x = s.encrypt(range(128), 1, 0, None, 128)
    s.cc.EvalBootstrapSetup([1, 1], slots=8)
    s.cc.EvalBootstrapKeyGen(s.keys.secretKey, 8)
    for index in (24, -5):
        with pytest.warns(UserWarning, match=f"EvalRotateKeyGen with index {index}"):
            turned = s.cc.EvalRotate(x, index)
        assert s.read(turned, 128) == pytest.approx(np.roll(range(128), -index), abs=1e-8)


def test_unrelinearized_products_need_no_key_and_can_be_saved():
    s = Session()
    s.cc.ClearEvalMultKeys()
    x = s.encrypt()
    product = s.cc.EvalMultNoRelin(x, x)
    product = fhe.DeserializeCiphertextString(fhe.Serialize(product, fhe.BINARY), fhe.BINARY)
    mixed = s.cc.EvalSub(s.cc.EvalMult(s.cc.EvalAdd(product, 1), 0.5), x)
    assert mixed.NumberCiphertextElements() == 3
    assert s.read(mixed) == pytest.approx((SQUARES + 1) / 2 - X, abs=1e-9)
    with pytest.raises(MaterialError, match="EvalMultKeyGen"):
        s.cc.Relinearize(product)
    s.cc.EvalMultKeysGen(s.keys.secretKey)
    cube = s.cc.EvalMultNoRelin(product, x)
    assert s.read(s.cc.EvalRotate(cube, 1), 2) == pytest.approx((SQUARES * X)[1:])


def test_compress_makes_the_ciphertext_small_and_keeps_it_usable():
    s = Session(depth=9)
    x = s.encrypt()
    sizes = [len(fhe.Serialize(y, fhe.BINARY)) for y in (x, s.cc.Compress(x))]
    assert sizes[1] < sizes[0] / 4
    assert s.read(s.cc.EvalMult(s.cc.Compress(x, 2), x)) == pytest.approx(SQUARES)


def test_a_switched_ciphertext_belongs_to_the_new_key(s):
    new, x = s.cc.KeyGen().secretKey, s.encrypt()
    key = s.cc.KeySwitchGen(s.keys.secretKey, new)
    key = fhe.DeserializeEvalKeyString(fhe.Serialize(key, fhe.BINARY), fhe.BINARY)
    s.cc.KeySwitchInPlace(x, key)
    x.SetKeyTag(new.GetKeyTag())
    assert s.cc.Decrypt(new, x).GetRealPackedValueArray()[:3] == pytest.approx(X)
    for call, cause in [
        (lambda: s.read(x), "secret key"),
        (lambda: s.cc.KeySwitch(x, key), "does not switch from"),
        (lambda: s.cc.KeySwitch(x, s.cc.GetEvalMultKeyVector()[0]), "does not switch from"),
        (lambda: s.cc.InsertEvalMultKey([key]), "GetEvalMultKeyVector"),
        (lambda: x.SetKeyTag("mine"), "cannot be changed"),
    ]:
        with pytest.raises((MaterialError, NotSupportedError, StateError), match=cause):
            call()


def test_a_mistake_in_these_calls_names_its_cause(s):
    cc, x = s.cc, s.encrypt()
    composite = Session("COMPOSITESCALINGAUTO", RegisterWordSize=32)
    for call, cause in [
        (lambda: cc.EvalAutomorphismKeyGen(s.keys.secretKey, [4]), "must be odd"),
        (lambda: cc.EvalAutomorphism(x, 511, cc.GetEvalSumKeyMap("")), "KeyGen with index 511"),
        (lambda: cc.EvalLinearWSum([x, x], [1]), "2 ciphertexts need as many factors"),
        (lambda: cc.EvalMerge([]), "one or more"),
        (lambda: cc.EvalSumRows(x, 3), "power of two"),
        (lambda: cc.EvalSumCols(x, 2), "EvalSumColsKeyGen"),
        (lambda: cc.Compress(x, 1, 2), "towersLeft"),
        (lambda: cc.KeySwitchExt(x, False), "raw polynomials"),
        (lambda: cc.EvalPolyWithPrecomp(cc.EvalChebyPolys(x, X, 0, 1), X), "EvalPowers"),
        (lambda: cc.EvalFEFuncBootstrap(x, X), "EvalFEFuncBootstrapSetup"),
        (lambda: composite.encrypt(X, 1, 1), "multiple of the composite degree 2"),
        (lambda: made(DecryptionNoiseMode=fhe.NOISE_FLOODING_DECRYPT), "SetNoiseEstimate"),
    ]:
        with pytest.raises(
            (MaterialError, NotSupportedError, ParameterError, StateError), match=cause
        ):
            call()


def test_the_getters_describe_the_real_parameters(s):
    cc, plaintext = s.cc, s.cc.Decrypt(s.keys.secretKey, s.encrypt(X, 1, 3))
    assert 3 * 50 + 60 <= math.log2(cc.GetModulus()) < 3 * 50 + 63
    assert plaintext.GetElementModulus() == cc.GetModulusCKKS()
    assert cc.GetElementParams().GetRingDimension() == 256
    assert cc.GetEncodingParams().GetBatchSize() == 8
    assert plaintext.GetLogError() + plaintext.GetLogPrecision() == 50
    assert made(MultiplicativeDepth=25).GetModulus() == math.inf


def test_slots_encoding_needs_levels_for_its_first_transform():
    s = Session(depth=20)
    s.cc.EvalBootstrapSetup([2, 2], slots=8, BTSlotsEncoding=True)
    s.cc.EvalBootstrapKeyGen(s.keys.secretKey, 8)
    with pytest.raises(StateError, match="must have 2 levels left, and it has 1"):
        s.cc.EvalBootstrap(s.encrypt(X, 1, 19))
    # The reduction's fifth-order term is 3e-6 of a value at the bound.
    x = s.encrypt([60, -0.25], 1, 18)
    assert s.read(s.cc.EvalBootstrap(x), 2) == pytest.approx([60, -0.25], rel=3e-6)
    s.cc.ClearBootstrapPrecom()
    assert s.read(s.cc.EvalBootstrap(x), 2) == pytest.approx([60, -0.25], rel=3e-6)


@pytest.mark.parametrize("data", ["REAL", "COMPLEX"])
def test_flooding_has_the_deviation_that_its_options_state(data):
    ring = {"ring": 4096, "scale": 59, "DecryptionNoiseMode": fhe.NOISE_FLOODING_DECRYPT}
    trial = Session(ExecutionMode=fhe.EXEC_NOISE_ESTIMATION, **ring)
    zeros = [0], 1, 0, None, 2048
    result = trial.cc.Decrypt(trial.keys.secretKey, trial.encrypt(*zeros))
    estimate = result.GetLogError()
    assert 0.1 < np.std(result.GetRealPackedValue()) / 2 ** (estimate - 59) < 1
    s = Session(data=data, NoiseEstimate=estimate, NumAdversarialQueries=3, **ring)
    flooded = s.cc.Decrypt(s.keys.secretKey, s.encrypt(*zeros)).GetCKKSPackedValueArray()
    wanted = math.sqrt(12 * 3) * 2 ** (30 / 2 + estimate - 59)
    assert np.std(flooded.real) == pytest.approx(wanted, rel=0.1)
    assert np.std(flooded.imag) == pytest.approx(wanted if data == "COMPLEX" else 0, rel=0.1)
