"""Print the sizes of saved values, and the speed and memory of saving and loading key sets.

Each figure has a new process. Speed is in-memory size over time, with the file synced on saving
and in the page cache on loading. Memory is the rise of the peak RSS, the loaded keys included.
Writing and syncing the same bytes with no work is the disk's own limit. Linux only.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from pathlib import Path

import torch

import ringloom as fh
import ringloom_cpu
from ringloom import compile as fc
from ringloom.serialization import load_value, save_compilation, save_value, to_bytes

S14 = fh.Preset.slots8192_scale40_depth7_int64


def sizes(folder):
    engine = fh.CkksEngine(S14)
    a, key = engine.encrypt_message(1.0), engine.rotation_key(1)
    captured = fc.capture_eager(lambda x: engine.rotate_with_key(x, key), arguments={"x": a})
    save_compilation(captured, folder / "program")
    yield "ciphertext", len(to_bytes(a))
    yield "fresh secret-key ciphertext", len(to_bytes(engine.encrypt_message(1, engine.secret_key)))
    yield "rotation key", len(to_bytes(key))
    yield "one-rotation Program, no materials", (folder / "program").stat().st_size


def resident(field):
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def measured(action):
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before, start = resident("VmRSS"), time.perf_counter()
    result = action()
    return result, time.perf_counter() - start, resident("VmHWM") - before


def save(path, count):
    engine = fh.CkksEngine(S14)
    keys = engine.create_evaluation_keys(engine.secret_key, rotations=range(1, count))
    ringloom_cpu.trim_pool()
    return keys.nbytes, *measured(lambda: save_value(keys, path, overwrite=True))[1:]


def load(path, count):
    keys, seconds, rise = measured(lambda: load_value(path))
    assert len(keys) == count
    return keys.nbytes, seconds, rise


def write_only(path, count):
    def write():
        with path.with_suffix(".copy").open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    data = path.read_bytes()
    return load_value(path).nbytes, *measured(write)[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    processes = multiprocessing.get_context("spawn").Pool(1, torch.set_num_threads, (1,), 1)
    with tempfile.TemporaryDirectory() as name, processes:
        print(f"| On {S14.name} | Bytes |\n|---|---|")
        for what, size in sizes(Path(name)):
            print(f"| {what} | {size:,} |")
        print(
            "\n| Key set, MB | Work | MB/s (range) | Peak extra memory / size |\n|---|---|---|---|"
        )
        for count in (10, 96):
            for work in (save, load, write_only):
                runs = [
                    processes.apply(work, (Path(name, "keys"), count)) for _ in range(args.rounds)
                ]
                size, rates = runs[0][0], [nbytes / 1e6 / seconds for nbytes, seconds, _ in runs]
                speed = f"{statistics.median(rates):.0f} ({min(rates):.0f}-{max(rates):.0f})"
                rise = max(run[2] for run in runs) / size
                print(f"| {size / 1e6:.0f} | {work.__name__} | {speed} | {rise:.2f} |", flush=True)


if __name__ == "__main__":
    main()
