import os
import sys

import pytest
import torch

import ringloom_cpu
from ringloom_cpu import kernels
from support.processes import run_code

CPU = torch.device("cpu")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak RSS from /proc")
def test_memory_is_flat_over_2000_products_and_rotations():
    before, after, error = run_code("""
        import pathlib, torch
        import ringloom as fh

        engine = fh.CkksEngine("slots8192_scale40_depth7_int64")
        x = torch.linspace(-1, 1, 8192, dtype=torch.float64)
        a, key = engine.encrypt_message(x), engine.rotation_key(1)
        for count in (50, 2000):
            for _ in range(count):
                result = engine.rotate_with_key(engine.multiply_relinearize_rescale(a, a), key)
            print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        print(float((engine.decrypt_message(result) - (x * x).roll(1)).abs().max()))
    """).split()
    assert int(after) - int(before) < 8 * 1024  # KiB, where the results add up to 7 GiB
    assert float(error) < 2e-7


def buffer(mebibytes, secret=False):
    return kernels.allocate((mebibytes, 1 << 17), torch.int64, CPU, secret)


def test_a_freed_buffer_is_reused_but_a_live_one_is_not():
    ringloom_cpu.trim_pool()
    first = buffer(3)
    address, view = first.data_ptr(), first[1:]
    del first
    assert ringloom_cpu.idle_pool_bytes() == 0
    del view
    assert ringloom_cpu.idle_pool_bytes() == 3 << 20
    assert buffer(3).data_ptr() == address


def test_the_pool_keeps_to_its_limit_and_can_be_trimmed():
    ringloom_cpu.trim_pool()
    ringloom_cpu.set_pool_limit(5 << 20)
    try:
        buffers = [buffer(2) for _ in range(4)]
        buffers.clear()
        assert ringloom_cpu.idle_pool_bytes() == 4 << 20
        ringloom_cpu.trim_pool()
        assert ringloom_cpu.idle_pool_bytes() == 0
    finally:
        ringloom_cpu.set_pool_limit(1 << 30)


def test_a_secret_buffer_never_enters_the_pool():
    ringloom_cpu.trim_pool()
    buffer(2, secret=True)
    assert ringloom_cpu.idle_pool_bytes() == 0


def test_making_a_secret_key_leaves_only_zeros_in_the_pool(s14):
    s14.create_secret_key()
    ringloom_cpu.trim_pool()
    s14.create_secret_key()
    idle, taken = ringloom_cpu.idle_pool_bytes(), []
    assert idle > 0
    while ringloom_cpu.idle_pool_bytes():
        taken.append(kernels.allocate((s14.config.N + 72,), torch.int64, CPU, False))
        assert ringloom_cpu.idle_pool_bytes() < idle
    assert not any(tensor.any() for tensor in taken)


def test_an_impossible_size_is_a_memory_error():
    with pytest.raises(MemoryError):
        kernels.allocate((1 << 40, 1 << 20), torch.int64, CPU, False)


@pytest.mark.skipif(os.sysconf("SC_PHYS_PAGES") < 3 << 20, reason="needs 12 GiB of RAM")
def test_by_default_one_buffer_past_the_limit_is_kept_until_the_next_is_freed():
    idle = run_code("""
        from ringloom_cpu import _native

        for mebibytes in (1100, 2):
            _native.empty([mebibytes << 17], 8, False)
            print(_native.idle_pool_bytes() >> 20)
    """)
    assert idle.split() == ["1100", "2"]
