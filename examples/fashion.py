"""Reads Fashion-MNIST, and trains a classifier on it in the clear.

The data set is by Xiao, Rasul and Vollgraf (Zalando Research).
"""

import argparse
import gzip
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

BATCH = 128


def add_data_arg(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        help="the folder of Fashion-MNIST; by default, that of Debian's dataset-fashion-mnist",
    )


def load(folder: Path, part: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Read a pair of IDX files, whose headers have 16 and 8 bytes."""
    try:
        pixels, labels = (
            np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)
            for name, header in (
                (f"{part}-images-idx3-ubyte.gz", 16),
                (f"{part}-labels-idx1-ubyte.gz", 8),
            )
        )
        return torch.tensor(pixels.reshape(len(labels), 1, 28, 28)) / 255, torch.tensor(
            labels
        ).long()
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise SystemExit(
            f"error: cannot read Fashion-MNIST in {folder} ({error}). Install Debian's "
            "dataset-fashion-mnist, or name the folder of its four .gz files with --data"
        ) from None


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    """Train the model for one pass over the images, and return it in eval mode."""
    batches = torch.split(torch.randperm(len(images)), BATCH)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=len(batches))
    for batch in tqdm(batches, desc="training", unit="batch"):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(images[batch]), labels[batch]))
        optimizer.step()
        schedule.step()
    return model.eval().requires_grad_(False)
