"""Classify encrypted Fashion-MNIST images with a stock convolutional network.

The data set is by Xiao, Rasul and Vollgraf (Zalando Research). Debian's dataset-fashion-mnist
installs it where --data looks by default.
"""

import argparse
import gzip
import zlib
from pathlib import Path

import numpy as np
import torch
from classifying import add_image_args, classify
from torch import nn
from tqdm import tqdm

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend

BATCH, SAMPLES = 128, 2048


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.SiLU(),
        nn.AvgPool2d(2),
        nn.Conv2d(8, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.SiLU(),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * 7 * 7, 10),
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


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    """One pass over the images."""
    torch.manual_seed(0)
    model, batches = make_model(), torch.split(torch.randperm(len(images)), BATCH)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=len(batches))
    for batch in tqdm(batches, desc="training", unit="batch"):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(images[batch]), labels[batch]))
        optimizer.step()
        schedule.step()
    return model.eval().requires_grad_(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--precision-bits", type=int, default=12, help="default: %(default)s")
    add_image_args(parser, 10_000)
    args = parser.parse_args()

    (train_images, train_labels), (images, labels) = (load(args.data, p) for p in ("train", "t10k"))
    model = train(train_images, train_labels)
    right = torch.cat([model(part).argmax(1) for part in torch.split(images, BATCH)]) == labels
    print(f"accuracy in the clear: {100 * right.double().mean():.1f}% of {len(images)}")

    # Samples give each activation a range that real images reach, far below the worst case.
    image = fc.encrypted((1, 1, 28, 28), bound=(0, 1), samples=train_images[:SAMPLES])
    compilation = fc.lower(fc.capture(model, inputs=[image]), precision_bits=args.precision_bits)
    client = fh.Client(compilation.interface)
    fc.prepare_material_bindings(compilation, keys=client.evaluation_keys())
    executable = OperationBackend(args.backend).link(compilation)
    classify(model, compilation, client, executable, images, labels, args)


if __name__ == "__main__":
    main()
