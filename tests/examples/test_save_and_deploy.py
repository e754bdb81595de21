import re
from pathlib import Path

from support.processes import python

EXAMPLE = Path(__file__).parents[2] / "examples" / "save_and_deploy.py"


def test_each_bundle_is_evaluated_in_a_second_process():
    _, *rows = (re.split(" {2,}", line) for line in python(EXAMPLE).stdout.splitlines())
    bundles, sizes, supplied, errors = zip(*rows, strict=True)
    assert bundles == ("omitted", "partial", "complete")
    assert supplied == ("rotation, weights", "rotation", "nothing")
    assert [len(size) for size in sizes] == [5, 7, 9]
    assert max(map(float, errors)) < 2e-7
