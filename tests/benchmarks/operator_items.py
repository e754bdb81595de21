"""The items of network_bench.py that go beyond convolutions: attention, search and recurrence."""

import sys

import torch
from compile_bench import EXAMPLES
from network_runs import lower, lowering_figures, rows_like, run_encrypted, timed
from sklearn.datasets import load_diabetes, load_digits
from torch import nn

from ringloom import compile as fc

sys.path.append(str(EXAMPLES))
import encrypted_bert
import passages
import private_search


def checked_run(compilation, function, requests, yardstick):
    """Return the figures of encrypted runs. It is a failure if one misses the forecast."""
    results, figures = run_encrypted(compilation, requests, yardstick)
    error = (results - torch.stack([function(*inputs) for inputs in requests])).abs().max()
    if error > compilation.interface.error_bound:
        raise SystemExit(f"error: {error:.1e} exceeds the forecast. The figures are {figures}")
    return figures | {"largest error": f"{error:.1e}"}


def bert(args):
    """The pairs are the example's own, and share no sentence with the samples."""
    ranker = encrypted_bert.Ranker.load(encrypted_bert.MODEL)
    captured = ranker.capture(passages.read_lines(args.data / "sentences.txt"))
    compilation, seconds = timed(fc.lower, captured, precision_bits=3)
    figures = lowering_figures(compilation, seconds)
    requests = [
        ranker.inputs([(passages.QUERY, text)]) for text in passages.PASSAGES[: min(args.images, 5)]
    ]
    return figures | checked_run(compilation, ranker.score, requests, args.yardstick)


def search(args, count, is_encrypted):
    torch.manual_seed(0)
    vectors = nn.functional.normalize(torch.randn(count, 384, dtype=torch.float64))
    queries = nn.functional.normalize(torch.randn(5, 384, dtype=torch.float64))
    compilation, seconds = timed(private_search.lower_search, vectors, is_encrypted)
    figures = lowering_figures(compilation, seconds)
    requests = [(vectors, query) if is_encrypted else (query,) for query in queries]
    return figures | checked_run(
        compilation, lambda *inputs: vectors @ inputs[-1], requests, args.yardstick
    )


def attention_scores(args):
    def scores(q, k):
        return q @ k.T

    torch.manual_seed(0)
    compilation, figures = lower(scores, [fc.encrypted((64, 64))] * 2)
    requests = 2 * torch.rand(3, 2, 64, 64, dtype=torch.float64) - 1
    return figures | checked_run(compilation, scores, list(map(tuple, requests)), args.yardstick)


def gram_matrix(args):
    def gram(x):
        return x.T @ x

    compilation, figures = lower(gram, [fc.encrypted((442, 10))])
    table = torch.tensor(load_diabetes().data)
    return figures | checked_run(compilation, gram, [(table,)], args.yardstick)


def correlations(args):
    """The samples are tables whose rows are drawn from the real one, with replacement."""

    def correlate(x):
        return torch.corrcoef(x.T)

    torch.manual_seed(0)
    table = torch.tensor(load_diabetes().data) * 442**0.5
    samples = table[torch.randint(442, (64, 442))]
    compilation, figures = lower(correlate, [fc.encrypted((442, 10), samples=samples)])
    return figures | checked_run(compilation, correlate, [(table,)], args.yardstick)


def held_out(args, model, inputs, bound, **goal):
    """Run the first of the inputs, with the others as samples."""
    model = model.eval().requires_grad_(False)
    compilation, figures = lower(model, [rows_like(inputs[1:], bound)], **goal)
    return figures | checked_run(compilation, model, [(inputs[:1],)], args.yardstick)


def lenet(args):
    """LeNet-5 with ReLU and max pooling, trained on scikit-learn's digits at 32 x 32."""
    torch.manual_seed(0)
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = nn.functional.interpolate(images.view(-1, 1, 8, 8).float() / 16, 32, mode="bilinear")
    model = nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for batch in torch.randint(1, len(images), (200, 32)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
    return held_out(args, model, images[:501], (0, 1), relative_bits=6)


class InvertedResidual(nn.Module):
    """A block of MobileNetV2: expand six times, convolve each channel, and project."""

    def __init__(self, channels):
        super().__init__()
        wide = 6 * channels
        self.body = nn.Sequential(
            *(nn.Conv2d(channels, wide, 1, bias=False), nn.BatchNorm2d(wide), nn.ReLU6()),
            nn.Conv2d(wide, wide, 3, padding=1, groups=wide, bias=False),
            *(nn.BatchNorm2d(wide), nn.ReLU6()),
            *(nn.Conv2d(wide, channels, 1, bias=False), nn.BatchNorm2d(channels)),
        )

    def forward(self, x):
        return x + self.body(x)


def mobilenet_block(args):
    torch.manual_seed(0)
    model, maps = InvertedResidual(16), torch.randn(129, 16, 14, 14)
    torch.optim.swa_utils.update_bn([maps], model)
    return held_out(args, model, maps, 8.0, relative_bits=6)


class LastState(nn.GRU):
    def forward(self, steps):
        return super().forward(steps)[1]


def gru(args):
    torch.manual_seed(0)
    model = LastState(16, 32, batch_first=True)
    return held_out(args, model, torch.randn(257, 8, 16), 6.0, precision_bits=8)


ITEMS = {
    "bert": bert,
    "search_encrypted": lambda args: search(args, 10_000, is_encrypted=True),
    "search_public": lambda args: search(args, 100_000, is_encrypted=False),
    "attention_scores": attention_scores,
    "gram_matrix": gram_matrix,
    "correlations": correlations,
    "lenet": lenet,
    "mobilenet_block": mobilenet_block,
    "gru": gru,
}
