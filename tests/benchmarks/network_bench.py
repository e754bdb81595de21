"""Measure compiled deep networks at 128-bit security. Each item runs in a process of its own.

Times in B are multiples of the first release's bootstrap, which unit_b.py defines. All items run on
one thread, except that the examples use the threads that compile_bench.py gives them, and that the
ResNet-20 with SiLU also runs on two.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

import network_models
import operator_items
import running
import torch
from compile_bench import EXAMPLES, example_commands
from network_runs import file_figures, lower, note, rows_like, run_encrypted, timed

from ringloom import compile as fc

sys.path.append(str(EXAMPLES))
import cifar
from classifying import count_up_to
from residual import ACTIVATIONS


def count_equal(labels, clear_labels):
    return f"{int((labels == clear_labels).sum())} of {len(labels)}"


def resnet20(args, activation):
    model = cifar.load_resnet(args.data / f"resnet20_{activation}.npz", ACTIVATIONS[activation])
    images = cifar.load_images(args.data / "cifar10_test.npz")
    samples = cifar.load_images(args.data / "cifar10_samples.npz")
    clear_labels = model(images).argmax(1)
    compilation, figures = lower(model, [rows_like(samples, cifar.PIXEL_RANGE)], agreement=0.98)

    requests = [(image[None],) for image in images[: args.images]]
    thread_rounds = args.rounds if activation == "silu" else 0
    scores, run_figures = run_encrypted(compilation, requests, args.yardstick, thread_rounds)
    figures |= run_figures
    figures["labels equal"] = count_equal(scores[:, 0].argmax(1), clear_labels[: args.images])
    note(figures)

    evaluated = torch.cat([fc.evaluate(compilation, image[None]) for image in images])
    figures["labels equal through fc.evaluate"] = count_equal(evaluated.argmax(1), clear_labels)
    return figures | file_figures(compilation)


def cancer(args):
    model, rows, test_rows = network_models.cancer_network()
    bound = float(torch.cat([rows, test_rows]).abs().max().ceil())
    compilation, figures = lower(model, [rows_like(rows, bound)], agreement=0.99)
    requests = [(row[None],) for row in test_rows]
    logits, run_figures = run_encrypted(compilation, requests, args.yardstick)
    figures |= run_figures
    figures["labels equal"] = count_equal(logits[:, 0] > 0, model(test_rows) > 0)
    return figures | file_figures(compilation)


def logistic_training(args):
    # The first data set is the one that is encrypted, and it is not among the samples.
    features, labels = network_models.logistic_data_sets(257)
    inputs = [
        fc.encrypted((64, 8), bound=1.0, samples=features[1:]),
        fc.encrypted(64, bound=(0, 1), samples=labels[1:]),
    ]
    compilation, figures = lower(network_models.logistic_training, inputs, precision_bits=7)
    weights, run_figures = run_encrypted(compilation, [(features[0], labels[0])], args.yardstick)
    error = (weights[0] - network_models.logistic_training(features[0], labels[0])).abs().max()
    return figures | run_figures | {"largest error of the weights": f"{error:.1e}"}


def resnet18(args):
    model, samples = network_models.resnet18()
    _, figures = lower(model, [rows_like(samples, (0, 1))], relative_bits=4)
    return figures


def layers(args):
    seconds = {}
    for count in (2, 10, 100):  # The first is a warm-up.
        model, samples = network_models.deep_mlp(count)
        captured = fc.capture(model, inputs=[rows_like(samples, 1.0)])
        _, seconds[count] = timed(fc.lower, captured, relative_bits=5)
    return {
        "lowering 10 layers": f"{seconds[10]:.2f} s",
        "lowering 100 layers": f"{seconds[100]:.2f} s",
        "ratio": f"{seconds[100] / seconds[10]:.1f}",
    }


def milliseconds_per_image(command, env):
    output = subprocess.check_output(command, env=os.environ | env, text=True)
    report = dict(line.split(": ") for line in output.splitlines())
    return float(report["time per image"].removesuffix(" ms"))


def against_release(args, script):
    """Run one script on this version and on the first release in turn."""
    command = example_commands(args.fashion)[script]
    release = running.first_release()
    ours, released = [], []
    for _ in range(args.rounds):
        ours.append(milliseconds_per_image(command, {}))
        released.append(milliseconds_per_image(command, release))
        note(f"{ours[-1]} ms, and {released[-1]} ms on the first release")
    ratios = [now / before for now, before in zip(ours, released, strict=True)]
    return {
        "time per image": f"{statistics.median(ours):.1f} ms",
        "on the first release": f"{statistics.median(released):.1f} ms",
        "median ratio": f"{statistics.median(ratios):.2f}",
    }


ITEMS = {
    "resnet20_silu": lambda args: resnet20(args, "silu"),
    "resnet20_relu": lambda args: resnet20(args, "relu"),
    "cancer": cancer,
    "logistic_training": logistic_training,
    "resnet18": resnet18,
    "layers": layers,
    "digits": lambda args: against_release(args, "encrypted_digits.py"),
    "fashion": lambda args: against_release(args, "encrypted_cnn.py"),
    **operator_items.ITEMS,
}
NEED_DATA = {"resnet20_silu", "resnet20_relu", "bert"}
NEED_B = ITEMS.keys() - {"resnet18", "layers", "digits", "fashion"}


def parse_args():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data",
        nargs="?",
        type=Path,
        help="the folder of resnet20_silu.npz, resnet20_relu.npz, cifar10_test.npz and "
        "cifar10_samples.npz, whose form and sources `examples/encrypted_resnet.py --help` gives, "
        "and of sentences.txt, with an English sentence on each line",
    )
    parser.add_argument("--only", action="append", choices=ITEMS, help="an item; may be repeated")
    parser.add_argument("--images", type=count_up_to(10_000), default=10, help="default: 10")
    parser.add_argument("--yardstick", type=int, nargs=2, help=argparse.SUPPRESS)
    parser.add_argument(
        "--rounds", type=count_up_to(100), default=3, help="for the examples, and for two threads"
    )
    parser.add_argument("--fashion", help="the folder of Fashion-MNIST, if it is not Debian's")
    parser.add_argument("--child", choices=ITEMS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.only = args.only or list(ITEMS)
    if NEED_DATA.intersection(args.only) and not (args.data and args.data.is_dir()):
        parser.error("the ResNet-20 and BERT items need the data folder as the first argument")
    return args


def main():
    args = parse_args()
    if args.child:
        torch.set_num_threads(1)
        args.yardstick = args.yardstick and running.Yardstick.inherited(args.yardstick)
        figures = ITEMS[args.child](args)
        print(f"| {args.child} | {'; '.join(f'{k}: {v}' for k, v in figures.items())} |")
        return

    if NEED_B.intersection(args.only):
        with running.Yardstick.of_first_release() as yardstick:
            run_items(args.only, yardstick.descriptors)
    else:
        run_items(args.only, ())


def run_items(names, descriptors):
    """Run each item in a process that asks for B through these descriptors."""
    command = [sys.executable, __file__, *sys.argv[1:]]
    if descriptors:
        command += ["--yardstick", *map(str, descriptors)]
    print("| Item | Figures |\n|---|---|", flush=True)
    failed = []
    for name in names:
        status = subprocess.run([*command, "--child", name], pass_fds=descriptors).returncode
        if status != 0:
            failed.append(name)
            print(f"| {name} | failed with exit status {status} |", flush=True)
    if failed:
        raise SystemExit(f"error: these items failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
