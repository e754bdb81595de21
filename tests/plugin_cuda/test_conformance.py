"""Under emulation. On a GPU, tests/gpu/run.sh runs the same suite."""

import pytest

from support.conforming import conformance
from support.emulator import shim
from support.targets import needs_emulator


@needs_emulator
@pytest.mark.parametrize("arithmetic", ["doubles", "integers"])
def test_the_engine_conforms(arithmetic, monkeypatch):
    left_out = "thread_count"
    if shim.SANITIZE:  # addresses do not depend on residues, so one pattern of them is enough
        left_out += " or largest or middle or edges or lazy or (ntt_size and wide) or 65536"
        left_out += " or test_1 or test_6 or test_7"
    monkeypatch.setenv("RINGLOOM_CUDA_ARITHMETIC", arithmetic)
    report = conformance("cuda", "-k", f"not ({left_out})").stdout
    assert "cuda on cuda:0" in report
    assert "cuda passes" in report
    assert "leaves to another backend" not in report
