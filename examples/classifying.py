"""Runs a compiled classifier on test images, and compares it with the model in the clear."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from tqdm import tqdm

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import Executable
from ringloom.serialization import save_compilation, save_model


def count_up_to(most: int) -> Callable[[str], int]:
    """Return an argparse type for a whole number from 1 to `most`."""

    def count(text: str) -> int:
        if not 1 <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be 1 to {most}")
        return int(text)

    return count


def add_image_args(parser: argparse.ArgumentParser, most: int, default: int = 100) -> None:
    parser.add_argument(
        "--images",
        type=count_up_to(most),
        default=default,
        help=f"how many test images to encrypt, 1 to {most}; default: {default}",
    )
    parser.add_argument("--backend", help="by default, the best one installed")
    parser.add_argument("--threads", type=int, help="for the encrypted runs; by default, torch's")


def show_clear_accuracy(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    right = torch.cat([model(part).argmax(1) for part in torch.split(images, 128)]) == labels
    print(f"accuracy in the clear: {100 * right.double().mean():.1f}% of {len(images)}")


def classify(
    model: nn.Module,
    compilation: fc.Compilation,
    client: fh.Client,
    executable: Executable,
    images: torch.Tensor,
    labels: torch.Tensor,
    args: argparse.Namespace,
) -> None:
    images, labels = images[: args.images], labels[: args.images]
    torch.set_num_threads(max(args.threads or torch.get_num_threads(), 1))
    rows, seconds = [], []
    for image in tqdm(images[:, None], desc="classifying", unit="image"):
        request = client.encrypt(image)
        start = time.perf_counter()
        reply = executable.run(request)
        seconds.append(time.perf_counter() - start)
        rows.append(client.decrypt(reply))

    scores, clear = torch.cat(rows), model.double()(images.double()).detach()
    config, count = client.interface.config, len(images)
    agreed = (scores.argmax(1) == clear.argmax(1)).sum()
    model_bytes, key_bytes = saved_sizes(compilation)
    print(
        f"parameters: N={config.N}, scale 2^{config.scale_bits}, depth {config.max_depth}, "
        f"{config.security_bits}-bit security"
    )
    print(f"accuracy: {(scores.argmax(1) == labels).sum()}/{count}")
    print(f"agreement with the clear model: {agreed}/{count}")
    print(f"largest error: {(scores - clear).abs().max():.1e}")
    print(f"forecast error: {client.interface.error_bound:.1e}")
    print(f"time per image: {1e3 * statistics.median(seconds):.1f} ms")
    print(f"threads: {torch.get_num_threads()}")
    print(f"saved keys: {key_bytes / 1e6:.1f} MB")
    print(f"saved model: {model_bytes / 1e3:.0f} KB")
    print(f"backend: {', '.join(executable.manifest.backends)}")


def saved_sizes(compilation: fc.Compilation) -> tuple[int, int]:
    """Return the bytes of a file with the model, and what its keys add to that."""
    with tempfile.TemporaryDirectory() as folder:
        model, complete = Path(folder, "model"), Path(folder, "complete")
        save_model(compilation, model)
        save_compilation(compilation, complete, include_materials=True)
        return model.stat().st_size, complete.stat().st_size - model.stat().st_size
