"""Compares with what OpenFHE 1.6.1 gave. `nox -s openfhe` records more programs afresh."""

import functools
import json
import os
import statistics
from pathlib import Path

import numpy as np
import pytest

from ringloom.compat import openfhe
from support.openfhe_programs import PROGRAMS
from support.openfhe_steps import TECHNIQUES

RECORD = os.environ.get("RINGLOOM_OPENFHE_RECORD") or Path(__file__).parent / "openfhe.json"
THEIRS = json.loads(Path(RECORD).read_text())


@pytest.fixture(autouse=True)
def _seeded_keys(monkeypatch):
    monkeypatch.setattr(os, "urandom", np.random.default_rng(0).bytes)


@functools.cache
def our_steps(name):
    kind, seed = name.split()
    return PROGRAMS[kind][0](openfhe, int(seed))


def error_ratio(name):
    ours, theirs = (max(step["error"] for step in side) for side in (our_steps(name), THEIRS[name]))
    return ours / theirs


@pytest.mark.parametrize("name", THEIRS)
def test_a_program_gives_openfhes_values_and_levels(name):
    for ours, theirs in zip(our_steps(name), THEIRS[name], strict=True):
        assert ours["step"] == theirs["step"]
        if theirs["exact_level"]:
            assert ours["state"] == theirs["state"], ours["step"]
        else:
            assert sum(ours["state"]) <= sum(theirs["state"]), ours["step"]
        slack = 2 * theirs["error"] + 2e-9  # the record has nine decimals
        assert np.abs(np.subtract(ours["values"], theirs["values"])).max() <= slack, ours["step"]


@pytest.mark.parametrize("technique", range(len(TECHNIQUES)), ids=TECHNIQUES)
def test_arithmetic_is_as_precise_as_openfhes(technique):
    """Both errors are random, so single programs can go either way."""
    names = [name for name in THEIRS if name.startswith("random")][technique :: len(TECHNIQUES)]
    assert statistics.median(map(error_ratio, names)) <= 1


def test_every_bootstrap_is_as_precise_as_openfhes():
    assert max(error_ratio(name) for name in THEIRS if name.startswith("bootstrap")) <= 1
