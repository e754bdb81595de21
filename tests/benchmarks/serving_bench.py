"""Measure a Server and `ringloom serve` on the digits model, over loopback. Linux only.

The items are `keys` (the time and memory of with_keys), `request` (a request's time over that of
run) and `load` (many clients, with room in memory for few of their key sets). With --resnet, one
image goes through ResNet-20 instead.
"""

import argparse
import contextlib
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from compile_bench import EXAMPLES
from file_bench import resident
from network_runs import rows_like
from sklearn.datasets import load_digits

import ringloom as fh
from ringloom import compile as fc
from ringloom.serialization import save_model

sys.path.append(str(EXAMPLES))
import cifar
import encrypted_digits
from residual import ACTIVATIONS

MEGABYTE = 1e6


def digits():
    """Return the trained model of examples/encrypted_digits.py, its Compilation and its images."""
    pixels, labels = load_digits(return_X_y=True)
    images = torch.from_numpy(pixels.astype("f4") / 16)
    model = encrypted_digits.train(images, torch.from_numpy(labels)).requires_grad_(False)
    return model, fc.lower(fc.capture(model, inputs=[fc.encrypted((1, 64), bound=1.0)])), images


@contextlib.contextmanager
def serving(compilation, *flags):
    """Yield the URL of a new server process, and a function that reads a field of its memory."""
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        save_model(compilation, f"{folder}/model")
        command = [sys.executable, "-m", "ringloom", "serve", f"{folder}/model", "--port", "0"]
        with subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, stderr=log) as process:

            def memory(field="VmRSS"):
                status = Path(f"/proc/{process.pid}/status").read_text()
                return 1024 * int(status.split(f"{field}:")[1].split()[0])

            try:
                if not (line := process.stdout.readline().decode()):
                    raise SystemExit(Path(log.name).read_text())
                yield line.split()[-1], memory
            finally:
                process.terminate()


def seconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def milliseconds(times):
    first, median, third = (1000 * x for x in statistics.quantiles(times))
    return f"{median:.1f} ms (quartiles {first:.1f} and {third:.1f})"


def measure_keys(args, model, compilation, images):
    server = fh.Server(compilation)
    key_sets = [fh.Client(server.interface).evaluation_keys() for _ in range(args.clients)]
    executables = [server.with_keys(key_sets[0])]
    before = resident("VmRSS")
    times = [seconds(lambda k: executables.append(server.with_keys(k)), keys) for keys in key_sets]
    added = (resident("VmRSS") - before) / len(key_sets)
    print(f"with_keys: {milliseconds(times)}, slowest {1000 * max(times):.1f} ms")
    print(f"  adds {added / MEGABYTE:.3f} MB to {key_sets[0].nbytes / MEGABYTE:.1f} MB of keys")


def measure_request(args, model, compilation, images):
    """A request takes a ready ciphertext and returns one, as `run` does. The two take turns."""

    def after_a_pause(*call):
        # OpenMP's threads spin for a while after a call, and would slow the other process.
        time.sleep(0.05 if torch.get_num_threads() > 1 else 0)
        return seconds(*call)

    with serving(compilation) as (url, _), fh.connect(url) as connection:
        client = connection.client
        executable = fh.Server(compilation).with_keys(client.evaluation_keys())
        request = client.encrypt(images[:1])
        calls = [(executable.run, request), (connection.run, request), (connection, images[:1])]
        rounds = [[after_a_pause(*call) for call in calls] for _ in range(5 + args.rounds)][5:]
    local, remote, whole = zip(*rounds, strict=True)
    print(f"run: {milliseconds(local)}")
    print(f"request: {milliseconds(remote)}")
    print(f"  more than run: {milliseconds([b - a for a, b in zip(local, remote, strict=True)])}")
    print(f"request with encryption and decryption: {milliseconds(whole)}")


def measure_load(args, model, compilation, images):
    bound, choice = compilation.interface.error_bound, random.Random(0)
    jobs = [(n % args.clients, choice.randrange(len(images))) for n in range(args.requests)]
    choice.shuffle(jobs)
    with contextlib.ExitStack() as stack:
        url, memory = stack.enter_context(serving(compilation, "--key-sets-in-memory", "10"))
        connections = [stack.enter_context(fh.connect(url)) for _ in range(args.clients)]

        def ask(job):
            image = images[job[1]][None]
            return float((connections[job[0]](image) - model(image)).abs().max()), memory()

        start = time.perf_counter()
        with ThreadPoolExecutor(8) as threads:
            errors, sizes = zip(*threads.map(ask, jobs), strict=True)
        elapsed = time.perf_counter() - start
        sessions = len({connection.session for connection in connections})
    right = sum(error <= bound for error in errors)
    print(f"load: {sessions} sessions, 8 requests at a time, 10 key sets in memory")
    print(f"  {right} of {len(jobs)} within {bound:.2g}, worst {max(errors):.2g}, {elapsed:.0f} s")
    tenths = [sizes[i * len(sizes) // 10 : (i + 1) * len(sizes) // 10] for i in range(10)]
    peaks = ", ".join(f"{max(tenth) / MEGABYTE:.0f}" for tenth in tenths)
    print(f"  the server's largest RSS in each tenth of the requests, in MB: {peaks}")
    if right < len(jobs):
        raise SystemExit("some results are wrong")


def measure_resnet(data):
    model = cifar.load_resnet(data / "resnet20_silu.npz", ACTIVATIONS["silu"])
    image = cifar.load_images(data / "cifar10_test.npz")[:1]
    samples = rows_like(cifar.load_images(data / "cifar10_samples.npz"), cifar.PIXEL_RANGE)
    compilation = fc.lower(fc.capture(model, inputs=[samples]), agreement=0.98)
    expected, start = model(image).detach(), time.perf_counter()
    with serving(compilation) as (url, memory), fh.connect(url) as connection:
        print(f"server start: {time.perf_counter() - start:.0f} s", flush=True)
        first = seconds(connection, image)
        print(f"first image, with making and uploading the keys: {first:.0f} s", flush=True)
        start = time.perf_counter()
        scores = connection(image)
        print(f"the image again: {time.perf_counter() - start:.0f} s")
        print(f"peak RSS: server {memory('VmHWM') / 1e9:.1f} GB", end=", ")
        print(f"client and compiler {resident('VmHWM') / 1e9:.1f} GB")
    print(f"label {scores.argmax()}, and {expected.argmax()} in the clear")
    print(f"largest error of a score: {(scores - expected).abs().max():.2g}")


ITEMS = {"keys": measure_keys, "request": measure_request, "load": measure_load}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", nargs="+", choices=ITEMS, default=list(ITEMS))
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--clients", type=int, default=50)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument(
        "--resnet",
        type=Path,
        metavar="DATA_FOLDER",
        help="the folder of resnet20_silu.npz, cifar10_test.npz and cifar10_samples.npz",
    )
    args = parser.parse_args()
    print(f"threads: {torch.get_num_threads()}")
    if args.resnet:
        measure_resnet(args.resnet)
    else:
        prepared = digits()
        for item in args.items:
            ITEMS[item](args, *prepared)


if __name__ == "__main__":
    main()
