"""Reads CIFAR-10 images, and the weights of a trained ResNet, from NumPy's .npz files."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
import torch
from residual import Activation, ResNet

# The published networks were trained on pixels that are normalised with these values.
MEAN = torch.tensor([0.485, 0.456, 0.406]).reshape(3, 1, 1)
DEVIATION = torch.tensor([0.229, 0.224, 0.225]).reshape(3, 1, 1)
PIXEL_RANGE = (-2.2, 2.7)  # which holds every normalised pixel


def read_arrays(path: Path, *required: str) -> dict[str, torch.Tensor]:
    """Return the file's arrays by name, or exit if it is unreadable or lacks a required one."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {name: torch.tensor(archive[name]) for name in archive.files}
    except (OSError, EOFError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise SystemExit(f"error: cannot read {path} as an .npz file of numbers: {error}") from None
    for name in required:
        if name not in arrays:
            raise SystemExit(f"error: {path} has no array named '{name}'")
    return arrays


def load_images(path: Path) -> torch.Tensor:
    """Return the normalised images, with the axes [image, colour, row, column]."""
    pixels = read_arrays(path, "images")["images"]
    if pixels.dtype != torch.uint8 or pixels.shape[1:] != (32, 32, 3) or len(pixels) == 0:
        raise SystemExit(
            f"error: 'images' in {path} must be one or more uint8 images of shape (32, 32, 3), "
            f"but it is {pixels.dtype} of shape {tuple(pixels.shape)}"
        )
    return (pixels.permute(0, 3, 1, 2).contiguous() / 255 - MEAN) / DEVIATION


def load_labels(path: Path) -> torch.Tensor:
    arrays = read_arrays(path, "images", "labels")
    labels = arrays["labels"]
    if labels.shape != arrays["images"].shape[:1] or not set(labels.tolist()) <= set(range(10)):
        raise SystemExit(f"error: 'labels' in {path} must be one number from 0 to 9 for each image")
    return labels.long()


def load_resnet(path: Path, activation: Activation) -> ResNet:
    """Return the trained network in eval mode. The file decides how many blocks it has."""
    state = read_arrays(path, "layer1.0.conv1.weight")
    for name, values in state.items():
        if not values.isfinite().all():
            raise SystemExit(f"error: '{name}' in {path} holds a value that is not finite")
    blocks = {name.split(".")[1] for name in state if name.startswith("layer1.")}
    model = ResNet(activation, blocks=len(blocks))
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise SystemExit(f"error: {path} does not hold a CIFAR-10 ResNet. {error}") from None
    return model.eval().requires_grad_(False)
