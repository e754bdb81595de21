import importlib
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("name", "flags", "ring", "limits"),
    [
        ("polynomial_activation", [], "TOY", [1e-5, 1e-5, 0.02]),
        ("matrix_product", [], "TOY", [1e-8] * 2),
        ("matrix_product", ["--secure"], "128-bit", [1e-7] * 2),
        ("long_calculation", [], "TOY", [1e-4] * 5),
    ],
)
def test_an_example_names_its_ring_and_is_accurate(monkeypatch, capsys, name, flags, ring, limits):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.setattr(sys, "argv", [name, *flags])
    importlib.import_module(name).main()
    lines = capsys.readouterr().out.splitlines()
    assert ring in lines[0]
    assert lines[-len(limits) - 1].endswith("largest error")
    for line, limit in zip(lines[-len(limits) :], limits, strict=True):
        assert 0 < float(line.split()[-1]) <= limit
