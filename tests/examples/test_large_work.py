from pathlib import Path

import pytest

from support.processes import python

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = ("--preset", "slots4096_scale40_depth2_int64")
TORCHRUN = (
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
)


def findings(done):
    report = dict(line.split(": ") for line in done.stdout.splitlines() if ": " in line)
    assert float(report["largest error"]) < 1e-6
    return report


def test_memory_budgets():
    done = python(EXAMPLES / "memory_budgets.py", *SMALL)
    assert findings(done)["same bits"] == "True"
    eager, _, planned, ciphertexts = (line.split() for line in done.stdout.splitlines()[1:5])
    assert int(planned[-1]) < int(eager[-1]) == 24
    assert all(float(row[3]) <= float(row[2]) for row in (planned, ciphertexts))


@pytest.mark.parametrize(
    ("mode", "launcher"), [("batch", TORCHRUN), ("rotations", ()), ("limbs", TORCHRUN)]
)
def test_distributed_matvec(mode, launcher):
    script = EXAMPLES / "distributed_matvec.py"
    done = python(*launcher, script, "--mode", mode, *SMALL, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert findings(done)["same bits as unsharded"] == "True"
