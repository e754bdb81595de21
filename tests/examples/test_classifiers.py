import importlib
from pathlib import Path

import numpy as np
import pytest
import torch

from support.needs import need_fashion_mnist
from support.processes import python

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *options):
    done = python(EXAMPLES / name, *options)
    report = dict(line.split(": ") for line in done.stdout.splitlines())
    assert "classifying: 100%" in done.stderr
    assert "128-bit" in report["parameters"]
    assert report["backend"] == "cpu"
    assert float(report["largest error"]) <= float(report["forecast error"])
    return report


def assert_12_bits_and_a_close_forecast(report):
    forecast = float(report["forecast error"])
    assert forecast <= 2**-12
    assert float(report["largest error"]) >= forecast / 2**6


def test_encrypted_digits_get_the_clear_models_labels():
    report = run("encrypted_digits.py", "--images", "360")
    assert_12_bits_and_a_close_forecast(report)
    assert int(report["accuracy"].removesuffix("/360")) >= 340
    assert report["agreement with the clear model"] == "360/360"
    assert float(report["saved keys"].removesuffix(" MB")) <= 15
    assert float(report["saved model"].removesuffix(" KB")) <= 200


def test_encrypted_clothes_get_the_clear_models_labels():
    need_fashion_mnist()
    report = run("encrypted_cnn.py", "--images", "10")
    assert_12_bits_and_a_close_forecast(report)
    assert float(report["accuracy in the clear"].partition("%")[0]) >= 85
    assert report["agreement with the clear model"] == "10/10"


def test_a_folder_without_the_data_set_is_named(tmp_path):
    done = python(EXAMPLES / "encrypted_cnn.py", "--data", tmp_path, check=False)
    assert done.returncode == 1
    assert f"cannot read Fashion-MNIST in {tmp_path}" in done.stderr


def test_a_tiny_residual_network_gets_the_clear_models_labels():
    need_fashion_mnist()
    tiny = ["--width", "4", "--stages", "1", "--train-images", "8192"]
    report = run("encrypted_resnet.py", *tiny, "--images", "2")
    assert float(report["accuracy in the clear"].partition("%")[0]) >= 30
    assert report["agreement with the clear model"] == "2/2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--weights w --test-set t --samples s", "needs --weights, --test-set, --samples and"),
        ("--weights w --test-set t --samples s --activation relu", "cannot read w as an .npz"),
    ],
)
def test_a_trained_network_needs_its_files_and_its_activation(options, message):
    done = python(EXAMPLES / "encrypted_resnet.py", *options.split(), check=False)
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.fixture
def cifar(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module("cifar")


def test_saved_weights_give_the_same_network_of_any_depth(cifar, tmp_path):
    torch.manual_seed(0)
    model = cifar.ResNet(torch.nn.SiLU, blocks=2).eval()
    np.savez(tmp_path / "weights.npz", **model.state_dict())
    loaded = cifar.load_resnet(tmp_path / "weights.npz", torch.nn.SiLU)
    images = torch.randn(2, 3, 32, 32)
    assert torch.equal(loaded(images), model(images))


def test_the_darkest_and_brightest_pixels_are_within_the_declared_range(cifar, tmp_path):
    pixels = np.zeros((2, 32, 32, 3), np.uint8)
    pixels[1] = 255
    np.savez(tmp_path / "images.npz", images=pixels)
    images = cifar.load_images(tmp_path / "images.npz")
    low, high = cifar.PIXEL_RANGE
    assert images.shape == (2, 3, 32, 32)
    assert low < images.min() < low + 0.1
    assert high - 0.1 < images.max() < high


PIXELS = np.zeros((2, 32, 32, 3), np.uint8)


@pytest.mark.parametrize(
    ("reader", "arrays", "message"),
    [
        ("load_images", {"pictures": PIXELS}, "no array named 'images'"),
        ("load_images", {"images": PIXELS / 255}, "but it is torch.float64"),
        ("load_images", {"images": PIXELS[:0]}, "one or more"),
        ("load_images", {"images": PIXELS.transpose(0, 3, 1, 2)}, r"shape \(2, 3, 32, 32\)"),
        ("load_images", {"images": ["cat"]}, "as an .npz file of numbers"),
        ("load_labels", {"images": PIXELS, "labels": [1]}, "for each image"),
        ("load_labels", {"images": PIXELS, "labels": [1, 10]}, "from 0 to 9"),
        ("load_resnet", {"images": PIXELS}, "no array named 'layer1.0.conv1.weight'"),
        ("load_resnet", {"layer1.0.conv1.weight": [1.0]}, "does not hold a CIFAR-10 ResNet"),
        ("load_resnet", {"layer1.0.conv1.weight": [np.nan]}, "not finite"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(cifar, tmp_path, reader, arrays, message):
    path = tmp_path / "bad.npz"
    np.savez(path, **arrays)
    activation = [torch.nn.ReLU] if reader == "load_resnet" else []
    with pytest.raises(SystemExit, match=message) as raised:
        getattr(cifar, reader)(path, *activation)
    assert str(path) in str(raised.value)


def test_a_truncated_file_is_refused(cifar, tmp_path):
    path = tmp_path / "images.npz"
    np.savez(path, images=PIXELS)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(SystemExit, match="cannot read"):
        cifar.load_images(path)
