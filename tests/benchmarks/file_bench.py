"""Print the sizes of saved values, and the speed and memory of saving and loading key sets.

Each figure has a new process. Speed is in-memory size over time, with the file synced on saving
and in the page cache on loading. Memory is the rise of the peak RSS, the loaded keys included.
Today's code and the first release take turns. Linux only.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from running import first_release, run

import ringloom as fh
import ringloom_cpu
from ringloom import compile as fc
from ringloom.serialization import from_bytes, load_value, save_compilation, save_value, to_bytes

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


def key_set():
    engine = fh.CkksEngine(S14)
    keys = engine.create_evaluation_keys(engine.secret_key, rotations=range(1, 96), progress=False)
    ringloom_cpu.trim_pool()
    return keys


def measure(work, path):
    """Return MB/s, and the peak extra memory over the keys' size."""
    torch.set_num_threads(1)
    if work in ("save_value", "to_bytes"):
        keys = key_set()
        saving = {
            "save_value": lambda: save_value(keys, path, overwrite=True),
            "to_bytes": lambda: to_bytes(keys),
        }
        _, seconds, rise = measured(saving[work])
    elif work == "load_value":
        keys, seconds, rise = measured(lambda: load_value(path))
    else:
        data = path.read_bytes()
        keys, seconds, rise = measured(lambda: from_bytes(data))
    return keys.nbytes / 1e6 / seconds, rise / keys.nbytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--one", nargs=2, metavar=("WORK", "PATH"), help="print one measurement")
    args = parser.parse_args()
    if args.one:
        return print(json.dumps(measure(args.one[0], Path(args.one[1]))))
    with tempfile.TemporaryDirectory() as name:
        print(f"| On {S14.name} | Bytes |\n|---|---|")
        for what, size in sizes(Path(name)):
            print(f"| {what} | {size:,} |")
        print("\n| 1 GB of keys | MB/s | Over the release's (range) | Memory | The release's |")
        print("|---|---|---|---|---|")
        for work in ("save_value", "load_value", "to_bytes", "from_bytes"):
            command = sys.executable, "file_bench.py", "--one", work, f"{name}/keys"
            pairs = [
                (run(*command), run(*command, env=first_release())) for _ in range(args.rounds)
            ]
            ratios = [ours[0] / theirs[0] for ours, theirs in pairs]
            rate = statistics.median(ours[0] for ours, _ in pairs)
            ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
            memory = " | ".join(
                f"{max(x[1] for x in side):.3f}" for side in zip(*pairs, strict=True)
            )
            print(f"| `{work}` | {rate:.0f} | {ratio} | {memory} |", flush=True)
    return None


if __name__ == "__main__":
    main()
