"""Under emulation. On a GPU, tests/gpu/run.sh runs the whole suite."""

from support.conforming import conformance


def test_a_replayed_graph_conforms():
    chosen = "(random and fifty) or (layouts and int32) or share"
    assert (
        "cudagraph passes"
        in conformance("support.variants:emulated_cudagraph", "-k", chosen).stdout
    )
