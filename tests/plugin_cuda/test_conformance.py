"""Under emulation. On a GPU, tests/gpu/run.sh runs the same suite."""

from support import shim
from support.conforming import conformance


def test_the_engine_conforms_in_each_arithmetic():
    # Addresses do not depend on residues, so under sanitizers one pattern of them is enough.
    redundant = (
        "largest or middle or edges or test_1 or test_6 or test_7 or lazy or (size and wide)"
    )
    left_out = "thread_count" + f" or {redundant}" * shim.SANITIZE
    report = conformance("support.variants:emulated_cuda", "-k", f"not ({left_out})").stdout
    assert "cuda-doubles passes" in report
    assert "cuda-integers passes" in report
    assert "leaves to another backend" not in report
