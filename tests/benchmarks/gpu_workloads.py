"""The calculations that gpu_bench.py times, and that gpu_model.py counts."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from network_runs import rows_like

import ringloom as fh
from ringloom import compile as fc

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import cifar
from cuda_graph_matvec import matrix_product
from residual import ResNet

S16 = "slots32768_scale50_depth24_int64"


@dataclass(frozen=True)
class Workload:
    """`function(x)` is the work, and `error_of(result)` its largest error."""

    function: Callable
    x: fh.Ciphertext
    error_of: Callable


def _decrypting(engine, expected):
    return lambda y: float((engine.decrypt_message(y) - expected).abs().max())


def arithmetic(engine):
    """Return a rotation, a product, and the product by an 8x8 matrix, by name."""
    torch.manual_seed(0)
    matrix, vector = (2 * torch.rand(shape, dtype=torch.float64) - 1 for shape in ((8, 8), (8,)))
    x, y = vector.repeat(engine.num_slots // 8), (matrix @ vector).repeat(engine.num_slots // 8)
    a, b, key = engine.encrypt_message(x), engine.encrypt_message(x), engine.rotation_key(1)
    works = {
        "rotation": (lambda a: engine.rotate_with_key(a, key), x.roll(1)),
        "product": (lambda a: engine.multiply_relinearize_rescale(a, b), x * x),
        "matvec8": (matrix_product(engine, matrix), y),
    }
    return {
        name: Workload(function, a, _decrypting(engine, expected))
        for name, (function, expected) in works.items()
    }


def bootstrap(engine):
    """Return a bootstrap of all slots, for an Engine whose parameters have one."""
    circuit, config = fh.circuits.Bootstrap(engine.config), engine.config
    keys = engine.create_evaluation_keys(engine.secret_key, circuits=[circuit], progress=False)
    evaluator = fh.Evaluator(engine, keys)
    torch.manual_seed(0)
    x = 2 * torch.rand(config.num_slots, dtype=torch.float64) - 1
    a = engine.encrypt_message(x, depth=config.max_depth)
    return Workload(lambda a: circuit(evaluator, a), a, _decrypting(engine, x))


def network(model, compilation, x, backend, device, **client_options):
    client = fh.Client(compilation.interface, backend=backend, device=device, **client_options)
    server = fh.Server(compilation, backend=backend, device=device)
    executable, expected = server.with_keys(client.evaluation_keys()), model(x).detach()
    return Workload(
        executable.run,
        client.encrypt(x),
        lambda y: float((client.decrypt(y) - expected).abs().max()),
    )


def resnet20(data):
    """Return ResNet-20 with SiLU, its Compilation and an image.

    With no folder of `data`, the weights and the images are random. The layers are the same, but
    the activations' degrees, and so the bootstraps, can differ from the trained network's.
    """
    torch.manual_seed(0)
    if data:
        model = cifar.load_resnet(data / "resnet20_silu.npz", torch.nn.SiLU)
        images, goal = cifar.load_images(data / "cifar10_samples.npz"), {"agreement": 0.98}
    else:
        model, goal = ResNet(torch.nn.SiLU).requires_grad_(False), {"relative_bits": 6}
        images = torch.randn(64, 3, 32, 32).clamp(-2, 2)
        torch.optim.swa_utils.update_bn([images], model)
        model.eval()
    captured = fc.capture(model, inputs=[rows_like(images, cifar.PIXEL_RANGE)])
    return model, fc.lower(captured, **goal), images[:1]


def add_data_argument(parser):
    parser.add_argument(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="the folder of resnet20_silu.npz and cifar10_samples.npz; by default, random weights",
    )
