from pathlib import Path

from support.needs import need_fashion_mnist
from support.processes import python

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *options):
    done = python(EXAMPLES / name, *options)
    report = dict(line.split(": ") for line in done.stdout.splitlines())
    assert "classifying: 100%" in done.stderr
    assert "128-bit" in report["parameters"]
    assert report["backend"] == "cpu"
    error, forecast = float(report["largest error"]), float(report["forecast error"])
    assert forecast / 2**6 <= error <= forecast <= 2**-12
    return report


def test_encrypted_digits_get_the_clear_models_labels():
    report = run("encrypted_digits.py", "--images", "360")
    assert int(report["accuracy"].removesuffix("/360")) >= 340
    assert report["agreement with the clear model"] == "360/360"
    assert float(report["saved keys"].removesuffix(" MB")) <= 15
    assert float(report["saved model"].removesuffix(" KB")) <= 200


def test_encrypted_clothes_get_the_clear_models_labels():
    need_fashion_mnist()
    report = run("encrypted_cnn.py", "--images", "10")
    assert float(report["accuracy in the clear"].partition("%")[0]) >= 85
    assert report["agreement with the clear model"] == "10/10"


def test_a_folder_without_the_data_set_is_named(tmp_path):
    done = python(EXAMPLES / "encrypted_cnn.py", "--data", tmp_path, check=False)
    assert done.returncode == 1
    assert f"cannot read Fashion-MNIST in {tmp_path}" in done.stderr
