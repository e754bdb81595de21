import re

from support.manual import ROOT
from support.processes import python


def test_three_hospitals_get_their_pooled_statistics():
    output = python(ROOT / "examples/joint_statistics.py").stdout
    assert "128-bit security" in output
    errors = dict(re.findall(r"^(\w+) +\[.*\] +(\S+)$", output, re.M))
    assert list(errors) == ["means", "covariance", "weights"]
    assert all(0 < float(error) < 1e-3 for error in errors.values())
