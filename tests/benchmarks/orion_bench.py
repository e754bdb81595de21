"""Time Orion's MLP and LoLA networks through `orion-fhe` and through Ringloom, on one thread.

Both sides get the same seeded weights and images, and take turns at each image in one process.
Orion has the 128-bit parameters that it publishes for LoLA. Ringloom is asked for the fewest bits
of precision at which its largest error is no larger than Orion's.
"""

import argparse
import contextlib
import importlib
import math
import os
import statistics
import subprocess
import sys
from unittest import mock

import torch
from network_runs import rows_like, timed
from torch import nn

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend

os.environ["GOMAXPROCS"] = "1"  # Orion's engine is written in Go.
sys.modules["torchvision"] = mock.Mock()  # Orion imports it only to download data sets.
orion, orion_models = map(importlib.import_module, ("orion", "orion.models"))

ORION_SETTINGS = {
    "ckks_params": {
        "LogN": 13,
        "LogQ": [29, 26, 26, 26, 26, 26],
        "LogP": [29, 29],
        "LogScale": 26,
        "H": 8192,
        "RingType": "ConjugateInvariant",
    },
    "orion": {"backend": "lattigo", "debug": False, "io_mode": "none"},
}


class Square(nn.Module):
    def forward(self, x):
        return x * x


def mlp():
    hidden = [(nn.Linear(size, 128), nn.BatchNorm1d(128), Square()) for size in (784, 128)]
    return nn.Sequential(nn.Flatten(), *hidden[0], *hidden[1], nn.Linear(128, 10))


def lola():
    first = nn.Conv2d(1, 5, kernel_size=2, stride=2), nn.BatchNorm2d(5), Square(), nn.Flatten()
    second = nn.Linear(980, 100), nn.BatchNorm1d(100), Square()
    return nn.Sequential(*first, *second, nn.Linear(100, 10))


NETWORKS = {"MLP": (mlp, orion_models.MLP), "LoLA": (lola, orion_models.LoLA)}


def equal_models(name, samples):
    """Return our model and Orion's, with equal weights and the samples' batch statistics."""
    ours, theirs = (make() for make in NETWORKS[name])
    with torch.no_grad():
        for _ in range(50):
            ours(samples)
    pairs = zip(theirs.state_dict(), ours.state_dict().values(), strict=True)
    theirs.load_state_dict(dict(pairs))
    theirs.eval()  # which returns None in Orion
    return ours.eval(), theirs


def on_orion(model, samples):
    """Return a function from an image to its decrypted scores and the seconds of the run."""
    with contextlib.redirect_stdout(sys.stderr):
        orion.init_scheme(ORION_SETTINGS)
        orion.fit(model, torch.utils.data.DataLoader([(x,) for x in samples], batch_size=1))
        level = orion.compile(model)
    model.he()

    def classify(image):
        scores, seconds = timed(model, orion.encrypt(orion.encode(image, level)))
        return scores.decrypt().decode(), seconds

    return classify


def on_ringloom(model, samples, bits):
    captured = fc.capture(model, inputs=[rows_like(samples, (0, 1))])
    compilation = fc.lower(captured, precision_bits=bits)
    client = fh.Client(compilation.interface)
    fc.prepare_material_bindings(compilation, keys=client.evaluation_keys())
    executable = OperationBackend().link(compilation)

    def classify(image):
        scores, seconds = timed(executable.run, client.encrypt(image))
        return client.decrypt(scores), seconds

    return classify, compilation.interface.config


def largest_error(classify, model, images):
    return max((classify(image)[0] - model(image)).abs().max().item() for image in images)


@torch.no_grad()
def compare(name, count):
    torch.manual_seed(0)
    samples, images = torch.rand(256, 1, 28, 28), torch.rand(count, 1, 1, 28, 28)
    model, orion_model = equal_models(name, samples)
    theirs = on_orion(orion_model, samples)
    their_error = largest_error(theirs, model, images)
    # A goal bounds the error with a wide margin, so the search starts some bits below.
    for bits in range(math.floor(-math.log2(their_error)) - 4, 30):
        ours, config = on_ringloom(model, samples, bits)
        if (our_error := largest_error(ours, model, images)) <= their_error:
            break
    times = [(ours(image)[1], theirs(image)[1]) for image in images]
    our_ms, their_ms = (1e3 * statistics.median(side) for side in zip(*times, strict=True))
    low, ratio, high = statistics.quantiles(slow / fast for fast, slow in times)
    parameters = f"{bits} bits: N=2^{config.log_n}, scale 2^{config.scale_bits}"
    print(
        f"| {name} | {parameters} | {our_ms:.1f} ({our_error:.0e}) | {their_ms:.0f} "
        f"({their_error:.0e}) | {ratio:.1f} ({low:.1f}-{high:.1f}) |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=15)
    parser.add_argument("--one", choices=NETWORKS, help="print the row of one network")
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.one:
        return compare(args.one, args.images)
    print("| Network | Our goal and parameters | Ours, ms (error) | Orion, ms (error) ", end="")
    print("| Times as fast (quartiles) |\n|---|---|---|---|---|", flush=True)
    for name in NETWORKS:  # Orion holds the keys of one network in each process.
        subprocess.run([sys.executable, *sys.argv, "--one", name], check=True)
    return None


if __name__ == "__main__":
    main()
