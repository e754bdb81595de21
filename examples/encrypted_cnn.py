"""Classify encrypted Fashion-MNIST images with a stock convolutional network.

The data set is by Xiao, Rasul and Vollgraf (Zalando Research). Debian's dataset-fashion-mnist
installs it where --data looks by default.
"""

import argparse

import fashion
import torch
from classifying import add_image_args, classify, show_clear_accuracy
from torch import nn

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend

SAMPLES = 2048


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    fashion.add_data_arg(parser)
    parser.add_argument("--precision-bits", type=int, default=12, help="default: %(default)s")
    add_image_args(parser, 10_000)
    args = parser.parse_args()

    train_images, train_labels = fashion.load(args.data, "train")
    images, labels = fashion.load(args.data, "t10k")
    torch.manual_seed(0)
    model = fashion.train(make_model(), train_images, train_labels)
    show_clear_accuracy(model, images, labels)

    # Samples give each activation a range that real images reach, far below the worst case.
    image = fc.encrypted((1, 1, 28, 28), bound=(0, 1), samples=train_images[:SAMPLES])
    compilation = fc.lower(fc.capture(model, inputs=[image]), precision_bits=args.precision_bits)
    client = fh.Client(compilation.interface)
    fc.prepare_material_bindings(compilation, keys=client.evaluation_keys())
    executable = OperationBackend(args.backend).link(compilation)
    classify(model, compilation, client, executable, images, labels, args)


if __name__ == "__main__":
    main()
