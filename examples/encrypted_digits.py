"""Classify handwritten digits that the server never sees.

A 64-32-10 network with a square activation is trained on scikit-learn's digits, compiled as it is,
and run on encrypted test images.
"""

import argparse

import torch
from classifying import add_image_args, classify
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend

TEST_IMAGES = 360


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(64, 32)
        self.output = nn.Linear(32, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.output(self.hidden(images) ** 2)
        return scores


def train(images: torch.Tensor, labels: torch.Tensor) -> Network:
    torch.manual_seed(0)
    model = Network()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=1e-3)
    for _ in range(300):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(images), labels))
        optimizer.step()
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_image_args(parser, TEST_IMAGES)
    args = parser.parse_args()

    pixels, digits = load_digits(return_X_y=True)
    split = train_test_split(
        pixels.astype("f4") / 16, digits, test_size=TEST_IMAGES, random_state=0
    )
    train_images, images, train_labels, labels = map(torch.from_numpy, split)
    model = train(train_images, train_labels)

    compilation = fc.lower(fc.capture(model, inputs=[fc.encrypted((1, 64), bound=1.0)]))
    client = fh.Client(compilation.interface)
    fc.prepare_material_bindings(compilation, keys=client.evaluation_keys())
    executable = OperationBackend(args.backend).link(compilation)
    scores = client.decrypt(executable.run(client.encrypt(images[:1])))

    print(f"first image: a {labels[0]}, read as a {scores.argmax()}")
    classify(model, compilation, client, executable, images, labels, args)


if __name__ == "__main__":
    main()
