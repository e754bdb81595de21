"""Under emulation. On a GPU, tests/gpu/run.sh runs the same suite."""

from support import shim
from support.conforming import conformance


def test_the_engine_conforms_in_each_arithmetic():
    left_out = "thread_count"
    if shim.SANITIZE:  # addresses do not depend on residues, so one pattern of them is enough
        left_out += " or largest or middle or edges or lazy or (ntt_size and wide) or 65536"
        left_out += " or test_1 or test_6 or test_7"
    report = conformance("support.variants:emulated_cuda", "-k", f"not ({left_out})").stdout
    assert "cuda-doubles passes" in report
    assert "cuda-integers passes" in report
    assert "leaves to another backend" not in report
