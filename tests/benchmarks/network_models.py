"""The seeded models that network_bench.py measures, in the clear."""

import sys

import torch
from compile_bench import EXAMPLES
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from torch import nn

sys.path.append(str(EXAMPLES))
from residual import Block


def cancer_network():
    """Return a trained 30-32-16-1 ReLU network, and its standardised training and test rows."""
    features, diagnoses = load_breast_cancer(return_X_y=True)
    split = train_test_split(features, diagnoses, test_size=0.2, random_state=0)
    rows, test_rows, labels, _ = (torch.tensor(part).float() for part in split)
    mean, deviation = rows.mean(0), rows.std(0)
    rows = (rows - mean) / deviation
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(30, 32), nn.ReLU(), nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 1)
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=1e-3)
    for _ in range(200):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(rows)[:, 0], labels).backward()
        optimizer.step()
    return model.eval().requires_grad_(False), rows, (test_rows - mean) / deviation


def logistic_training(features, labels):
    """Return the weights after twenty steps of gradient descent from zero, at a rate of 1."""
    weights = torch.zeros(features.shape[1], dtype=features.dtype)
    for _ in range(20):
        residuals = torch.sigmoid(features @ weights) - labels
        weights = weights - features.T @ residuals / len(features)
    return weights


def logistic_data_sets(count):
    """Return `count` sets of 64 x 8 features in [-1, 1], each labelled by a model of its own."""
    torch.manual_seed(0)
    features = 2 * torch.rand(count, 64, 8, dtype=torch.float64) - 1
    logits = features @ torch.randn(count, 8, 1, dtype=torch.float64)
    return features, torch.bernoulli(torch.sigmoid(logits[..., 0]))


def resnet18():
    """Return a random ResNet-18 with average pooling in its stem, and 8 random images."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.AvgPool2d(3, stride=2, padding=1),
    )
    for inputs, outputs in ((64, 64), (64, 128), (128, 256), (256, 512)):
        first = Block(inputs, outputs, nn.ReLU)
        if inputs != outputs:
            projection = nn.Conv2d(inputs, outputs, 1, stride=2, bias=False)
            first.shortcut = nn.Sequential(projection, nn.BatchNorm2d(outputs))
        model.extend([first, Block(outputs, outputs, nn.ReLU)])
    model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)])
    # Batch norm takes its statistics from the images, so that values keep their size.
    images = torch.rand(8, 3, 224, 224)
    torch.optim.swa_utils.update_bn([images], model)
    return model.eval().requires_grad_(False), images


def deep_mlp(layers):
    """Return `layers` pairs of Linear(64, 64) and SiLU, and 256 samples.

    On the samples, each SiLU's input has a mean of 2 and a deviation of 1. With the usual random
    weights, a hundred layers either forget their input or amplify every error without bound.
    """
    torch.manual_seed(0)
    samples = 2 * torch.rand(256, 64) - 1
    model = nn.Sequential()
    values = samples
    for _ in range(layers):
        linear = nn.Linear(64, 64).requires_grad_(False)
        nn.init.orthogonal_(linear.weight, gain=float(values.var(0).mean() ** -0.5))
        linear.bias.copy_(2 - linear.weight @ values.mean(0))
        model.extend([linear, nn.SiLU()])
        values = model[-2:](values)
    return model.eval(), samples
