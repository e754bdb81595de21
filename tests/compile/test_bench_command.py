import json

import pytest
import torch
from click.testing import CliRunner

from ringloom import cli
from ringloom.cli import workloads

SMALL = "slots4096_scale40_depth2_int64"


@pytest.fixture(autouse=True)
def _same_threads_afterwards():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def bench(*arguments):
    return CliRunner().invoke(cli.main, ["bench", "--seconds=0", *arguments])


def test_every_workload_gives_the_right_numbers():
    report = json.loads(bench("--json", "--threads=1").output)
    assert (report["threads"], list(report["ops"])) == (1, list(workloads.NAMES))
    for result in report["ops"].values():
        assert 0 < result["max_abs_error"] < 1e-5
        assert result["runs"] == 3


def test_the_table_leaves_out_what_the_preset_is_too_shallow_for():
    lines = bench(SMALL).output.splitlines()
    assert [line.split()[0] for line in lines[2:]] == [
        n for n in workloads.NAMES if n != "chebyshev31"
    ]


def test_a_backend_is_chosen_by_name():
    assert "on reference, cpu" in bench(SMALL, "--backend=reference", "--work=add").output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["S14"], "such as 'slots8192_scale40_depth7_int64'"),
        (["--backend=nobody"], "no backend or runner is called 'nobody'"),
        (["--work=bootstrap"], "--bootstrap"),
        ([SMALL, "--bootstrap"], "with a bootstrap"),
        (["--device=nowhere"], "cannot be used"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    result = bench(*arguments)
    assert result.exit_code != 0
    assert message in result.output
