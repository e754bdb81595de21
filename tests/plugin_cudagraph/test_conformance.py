"""Under emulation. On a GPU, tests/gpu/run.sh runs the whole suite."""

from support.conforming import conformance
from support.targets import needs_emulator


@needs_emulator
def test_a_replayed_graph_conforms():
    chosen = "(random and fifty) or (layouts and int32) or share"
    assert "cudagraph passes" in conformance("cudagraph", "-k", chosen).stdout
