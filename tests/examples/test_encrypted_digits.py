from pathlib import Path

from support.processes import python

EXAMPLE = Path(__file__).parents[2] / "examples" / "encrypted_digits.py"


def test_100_encrypted_digits_get_the_clear_models_labels():
    done = python(EXAMPLE)
    report = dict(line.split(": ") for line in done.stdout.splitlines())
    assert "100/100" in done.stderr  # the progress bar
    assert "128-bit" in report["parameters"]
    assert int(report["accuracy"].removesuffix("/100")) >= 95
    assert report["agreement with the clear model"] == "100/100"
    assert 0 < float(report["largest error"]) < 1e-5
    assert report["time per image"].endswith(" ms")
    assert report["backend"] == "cpu"
