import gc
import math

import numpy as np
import pytest
import torch

import ringloom_cpu
from ringloom.compat import fideslib as fhe
from ringloom.errors import MaterialError, ParameterError
from support.fideslib_session import Session, X, every_operation


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    monkeypatch.setenv("RINGLOOM_DEVICE", "cpu")


@pytest.fixture
def s():
    return Session()


def live_bytes():
    return sum(b["live_chunks"] * b["chunk_bytes"] for b in fhe.GetGPUMemoryPoolStats(0)["buckets"])


@pytest.mark.parametrize("devices", [[], [0, 2], [3, 1, 0], [0, 1, 2, 3, 4, 5, 6]], ids=str)
def test_every_operation_and_a_bootstrap_on_any_devices(devices):
    s = Session(devices, depth=17)
    y = every_operation(s)
    assert len(getattr(y.native.storage, "parts", [0])) == max(len(devices), 1)
    s.cc.EvalBootstrapSetup([1, 1], [0, 0], 64)
    s.cc.EvalBootstrapKeyGen(s.keys.secretKey, 64)
    for _ in range(14):
        s.cc.EvalMultInPlace(y, 0.999)
    before = s.read(y)
    s.cc.EvalBootstrapInPlace(y)
    s.cc.Synchronize()
    assert s.read(s.cc.EvalSquare(y)) == pytest.approx(np.square(before), abs=1e-6)


def test_an_absent_gpu_is_an_error_with_the_remedy(monkeypatch):
    monkeypatch.delenv("RINGLOOM_DEVICE")
    with pytest.raises(ParameterError, match=r"GPU 99.* RINGLOOM_DEVICE=cpu"):
        Session([99])
    every_operation(Session([]))
    monkeypatch.setenv("RINGLOOM_DEVICE", "gpu")
    with pytest.raises(ParameterError, match="cpu or cuda"):
        Session([])


def test_sums_with_a_stride_and_keys_that_are_added_after_loading(s):
    assert fhe.accumulate_rotation_indices(64) == [1, 2, 3, 4, 8, 12, 16, 32, 48]
    x = s.encrypt(range(64))
    with pytest.raises(MaterialError, match=r"accumulate_rotation_indices\(5, 3\)"):
        s.cc.AccumulateSum(x, 5, stride=3)
    s.cc.EvalRotateKeyGen(s.keys.secretKey, fhe.accumulate_rotation_indices(5, 3))
    s.cc.AccumulateSumInPlace(x, 5, 3)
    assert s.read(x, 2) == pytest.approx([30, 35])


def test_chebyshev_coefficients_are_openfhes(s):
    series = fhe.GetChebyshevCoefficients(math.exp, -1, 2, 3)
    assert series == pytest.approx([5.42995767233, 3.23689425287, 1.11310723524, 0.25919069740])
    assert s.read(s.cc.EvalChebyshevSeries(s.encrypt(), series, -1, 2)) == pytest.approx(
        np.exp(X), abs=0.06
    )


def test_offloading_is_exact_and_undone_by_use(s):
    x = s.encrypt()
    clone, values, before = x.Clone(), s.read(x), live_bytes()
    x.Offload()
    assert (x.IsOffloaded(), clone.IsOffloaded(), before - live_bytes()) == (
        True,
        False,
        x.native.nbytes,
    )
    x.Reload()
    assert not x.IsOffloaded()
    x.Offload()
    assert (s.read(x), x.IsOffloaded()) == (values, False)


@pytest.mark.parametrize("call", ["TrimGPUMemoryPool", "ClearAuxiliaryPolyPool"])
def test_trimming_gives_pooled_memory_back(s, call):
    ringloom_cpu.backend().allocate((1 << 17,), torch.int64, torch.device("cpu"), False)
    assert ringloom_cpu.idle_pool_bytes()
    getattr(s.cc, call)()
    assert not ringloom_cpu.idle_pool_bytes()


def test_the_rotation_key_cache():
    s = Session(key_cache=2)
    cc, x = s.cc, s.encrypt()
    assert (cc.GetRotationKeyCache(), cc.GetRotationKeyCacheResidentBytes()) == (2 * s.key, 0)
    cold = s.read(cc.EvalRotate(x, 1))
    for index in (2, 1, 3):
        cc.EvalRotate(x, index)
    assert (s.resident_keys(), s.read(cc.EvalRotate(x, 1))) == ([1, 3], cold)
    cc.PinRotationKey(4)
    cc.SetRotationKeyCache(s.key)
    cc.OffloadRotationKeys()
    assert (s.resident_keys(), cc.GetRotationKeyCacheResidentBytes()) == ([4], s.key)
    cc.PinRotationKey(4, pin=False)
    every_operation(s)
    assert cc.GetRotationKeyCacheResidentBytes() == s.key
    cc.SetRotationKeyCache(None)
    cc.AccumulateSum(x, 8)
    cc.OffloadRotationKeys([2, 3, 77])
    assert (s.resident_keys(), cc.GetRotationKeyCache()) == ([1, 4], None)


def test_a_budget_can_come_after_loading_and_belongs_to_its_context(s):
    twin = Session()
    for cache in ("RotationKey", "Plaintext", "Ciphertext"):
        getattr(s.cc, f"Set{cache}Cache")(0)
        assert getattr(twin.cc, f"Get{cache}Cache")() is None
    assert (s.resident_keys(), twin.resident_keys()) == ([], [1, 2, 3, 4])
    every_operation(s)
    with pytest.raises(ParameterError, match="at least 0"):
        s.cc.SetRotationKeyCache(-1)


def test_the_plaintext_cache(s):
    cc, x, pool = s.cc, s.encrypt(), [s.plain([n]) for n in range(4)]

    def loaded():
        return [n for n, plaintext in enumerate(pool) if plaintext.IsLoadedOnDevice()]

    cc.PinPlaintext(pool[0])
    assert loaded() == []
    for n in (0, 1, 2, 3, 1):
        cc.EvalMult(x, pool[n])
    size = x.native.nbytes // 2
    assert cc.GetPlaintextCacheResidentBytes() == 4 * size
    cc.SetPlaintextCache(3 * size)
    assert (loaded(), cc.GetPlaintextCache()) == ([0, 1, 3], 3 * size)
    pool[3].UnloadFromDevice()
    assert loaded() == [0, 1]
    cc.OffloadPlaintexts()
    assert (loaded(), s.read(cc.EvalMult(x, pool[2]), 1)) == ([0], pytest.approx([1]))
    cc.PinPlaintext(pool[0], pin=False)
    pool.clear()
    assert cc.GetPlaintextCacheResidentBytes() == 0


def test_the_ciphertext_cache(s):
    cc, pool = s.cc, [s.encrypt([n]) for n in range(4)]
    size = cc.GetCiphertextCacheResidentBytes() // 4
    cc.PinCiphertext(pool[0])
    s.read(pool[1])
    cc.SetCiphertextCache(2 * size)
    assert ([x.IsOffloaded() for x in pool], cc.GetCiphertextCache()) == (
        [False, False, True, True],
        2 * size,
    )
    cc.SetCiphertextCache(1)
    for x in pool[1:]:
        cc.EvalAddInPlace(pool[0], x)
    cc.OffloadCiphertexts()
    assert (cc.GetCiphertextCacheResidentBytes(), s.read(pool[0], 1)) == (size, pytest.approx([6]))
    del x
    pool.clear()
    assert cc.GetCiphertextCacheResidentBytes() == 0


def test_nothing_grows_over_many_misses_or_stays_after_a_context_is_dropped():
    gc.collect()
    before, s = live_bytes(), Session([0, 1], key_cache=1)
    x, mask, sizes = s.encrypt(), s.plain([0] * 4), set()
    s.cc.SetCiphertextCache(1)
    s.cc.SetPlaintextCache(1)
    for turn in range(240):
        x = s.cc.EvalAdd(s.cc.EvalRotate(x, 1 + 2 * (turn % 2)), mask)
        sizes.add(live_bytes())
    assert len(sizes) == 1
    assert s.read(x, 64)[32:36] == pytest.approx(X)
    del s, x, mask
    assert live_bytes() == before
    every_operation(Session())


def test_running_out_of_memory_is_an_exception(s):
    x = s.encrypt()
    x.Offload()
    place = s.cc.runtime.residency._store.place(torch.device("cpu"))
    allocate, place.allocate = place.allocate, lambda shape, *rest: allocate((1 << 60,), *rest)
    with pytest.raises(MemoryError):
        x.Reload()
    place.allocate = allocate
    assert s.read(x) == pytest.approx(X)
