"""Under emulation. On a GPU, tests/gpu/run.sh runs the same suite."""

from concurrent.futures import ThreadPoolExecutor

from support import shim
from support.conforming import conformance


def test_the_engine_conforms_in_each_arithmetic():
    left_out = "thread_count"
    if shim.SANITIZE:  # addresses do not depend on residues, so one pattern of them is enough
        left_out += " or largest or middle or edges or lazy or (ntt_size and wide) or 65536"
        left_out += " or test_1 or test_6 or test_7"

    def report(name):
        return conformance(f"support.variants:emulated_cuda_{name}", "-k", f"not ({left_out})")

    shim.build()  # or both runs would build it at once
    with ThreadPoolExecutor() as pool:  # in turn, they would outlast the rest of the session
        doubles, integers = (run.stdout for run in pool.map(report, ["doubles", "integers"]))
    assert "cuda-doubles passes" in doubles
    assert "cuda-integers passes" in integers
    assert "leaves to another backend" not in doubles + integers
