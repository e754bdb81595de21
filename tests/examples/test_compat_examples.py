import runpy
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "examples" / "compat"


def run(name, capsys, monkeypatch, *options):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setenv("RINGLOOM_DEVICE", "cpu")
    monkeypatch.setattr(sys, "argv", [name, *options])
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
    return dict(line.split(": ") for line in capsys.readouterr().out.splitlines())


def test_first_steps(capsys, monkeypatch):
    report = run("first_steps", capsys, monkeypatch)
    assert report["next price less this one"] == "[1.5, -2.75, 1.75, -0.5]"
    assert report["total with 20% tax"] == str([16.8] * 4)


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("chebyshev_series", [], 1e-8),
        ("step_function", ["--toy"], 1e-6),
        ("bootstrap", ["--toy"], 1e-5),
    ],
)
def test_a_fideslib_example(name, options, error, capsys, monkeypatch):
    report = run(name, capsys, monkeypatch, *options)
    assert float(report["largest error"]) < error


def test_offloading_keeps_at_most_four_ciphertexts_in_memory(capsys, monkeypatch):
    report = run("offloading", capsys, monkeypatch, "--devices", "0", "2")
    assert float(report["largest error"]) < 1e-8
    assert report["in memory after offloading"] == "4"
    assert report["in memory after using them all"] in ("3", "4")
