"""The first release's CUDA graph example runs, unchanged, on today's CUDA plugins."""

import argparse
import re
import runpy
import sys

from support.targets import needs_gpu

pytestmark = needs_gpu


def test_the_released_example_gives_three_right_answers_at_one_address(
    target, release_source, monkeypatch, capsys
):
    examples = release_source / "examples"
    monkeypatch.syspath_prepend(examples)
    # Today's examples have a module of this name too, which other tests import.
    monkeypatch.setitem(sys.modules, "common", None)
    del sys.modules["common"]
    report = runpy.run_path(str(examples / "cuda_graph_matvec.py"))["report"]
    report(
        target.engine(), argparse.Namespace(size=8, capture_warmup=1, benchmark_warmup=1, runs=2)
    )
    replays = re.findall(r"^\d +(\S+) +(0x\w+)$", capsys.readouterr().out, re.M)
    assert [float(error) < 1e-8 for error, _ in replays] == [True] * 3
    assert len({address for _, address in replays}) == 1
