"""Classify handwritten digits that the evaluator never sees.

A 64-32-10 network with a square activation is trained on scikit-learn's digits. Its encrypted form
is captured once, linked to a backend, and run on encrypted test images.
"""

import argparse
import time

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from tqdm import tqdm

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.eager import Engine

WIDTH = 64  # every vector is padded to this length, and repeated over all slots
BABY_STEPS = 8
TEST_IMAGES = 360


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(64, 32, dtype=torch.float64)
        self.output = nn.Linear(32, 10, dtype=torch.float64)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.output(self.hidden(images) ** 2)
        return scores


def train(images: torch.Tensor, labels: torch.Tensor) -> Network:
    torch.manual_seed(0)
    network = Network()
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01, weight_decay=1e-3)
    for _ in range(300):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(network(images), labels))
        optimizer.step()
    return network.requires_grad_(False)


def repeated(vector: torch.Tensor, slots: int) -> torch.Tensor:
    return nn.functional.pad(vector, (0, WIDTH - len(vector))).repeat(slots // WIDTH)


def linear(
    engine: Engine, keys: fh.EvaluationKeys, layer: nn.Linear, x: fh.Ciphertext
) -> fh.Ciphertext:
    """Apply a layer as the sum over k of diagonal k times roll(x, k), in one depth.

    With k = giant + baby, the baby rotations are hoisted and Horner's rule does the giant ones.
    """
    slots, index = engine.config.num_slots, torch.arange(WIDTH)
    padding = (0, WIDTH - layer.in_features, 0, WIDTH - layer.out_features)
    matrix = nn.functional.pad(layer.weight, padding)
    babies = [x, *engine.rotate_many_with_keys(x, map(keys.rotation, range(1, BABY_STEPS)))]

    def part(giant: int) -> fh.Ciphertext:
        diagonals = (matrix[(index + giant) % WIDTH, index - baby] for baby in range(BABY_STEPS))
        weights = [engine.encode(repeated(row, slots), depth=x.depth) for row in diagonals]
        return engine.sum_plaintext_products(babies, weights)

    *giants, last = range(0, WIDTH, BABY_STEPS)
    total = part(last)
    for giant in reversed(giants):
        total = engine.add(part(giant), engine.rotate_with_key(total, keys.rotation(BABY_STEPS)))
    total = engine.rescale_to_next_depth(total)
    bias = engine.encode(repeated(layer.bias, slots), depth=total.depth)
    return engine.add_plaintext(total, bias)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100, help=f"1 to {TEST_IMAGES}")
    parser.add_argument("--backend", help="by default, the best one installed")
    args = parser.parse_args()
    if not 1 <= args.images <= TEST_IMAGES:
        parser.error(f"--images must be 1 to {TEST_IMAGES}")

    pixels, digits = load_digits(return_X_y=True)
    split = train_test_split(pixels / 16, digits, test_size=TEST_IMAGES, random_state=0)
    train_images, images, train_labels, labels = map(torch.from_numpy, split)
    images, labels = images[: args.images], labels[: args.images]
    network = train(train_images, train_labels)

    # The client's side: parameters for three rescales, and keys.
    config = fh.CkksConfig.for_depth(3)
    backend = OperationBackend(args.backend)
    engine = Engine(config, backend=backend)
    secret = engine.create_secret_key()
    public = engine.create_public_key(secret)
    keys = engine.create_evaluation_keys(secret, rotations=range(1, BABY_STEPS + 1))

    def encrypt(image: torch.Tensor) -> fh.Ciphertext:
        return engine.encrypt_message(repeated(image, config.num_slots), public)

    # The server's side, which has the weights and the evaluation keys but no secret.
    def classify(image: fh.Ciphertext) -> fh.Ciphertext:
        hidden = linear(engine, keys, network.hidden, image)
        hidden = engine.multiply_relinearize_rescale(hidden, hidden, keys.relinearization)
        return linear(engine, keys, network.output, hidden)

    executable = backend.link(fc.capture_eager(classify, arguments={"image": encrypt(images[0])}))

    rows, seconds = [], 0.0
    for image in tqdm(images, desc="classifying", unit="image"):
        request = encrypt(image)
        start = time.perf_counter()
        reply = executable.run(request)
        seconds += time.perf_counter() - start
        rows.append(engine.decrypt_message(reply, secret, is_real=True)[:10])

    scores, clear = torch.stack(rows), network(images)
    agreed = (scores.argmax(1) == clear.argmax(1)).sum()
    print(f"parameters: N={config.N}, {config.security_bits}-bit security")
    print(f"accuracy: {(scores.argmax(1) == labels).sum()}/{len(images)}")
    print(f"agreement with the clear model: {agreed}/{len(images)}")
    print(f"largest error: {(scores - clear).abs().max():.1e}")
    print(f"time per image: {1e3 * seconds / len(images):.1f} ms")
    print(f"backend: {', '.join(executable.manifest.backends)}")


if __name__ == "__main__":
    main()
