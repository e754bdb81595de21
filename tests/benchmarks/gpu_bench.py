"""Time rotations, products and the 8x8 matrix product on a GPU, eagerly and as graph replays.

A time is the median of five batches of back-to-back calls, each ended by one synchronisation.
"""

import argparse
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import torch

import ringloom as fh
import ringloom_cuda
from ringloom.backend import OperationBackend
from ringloom.execution import CudaGraphProgram

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from cuda_graph_matvec import matrix_product

SETS = [
    ("slots8192_scale40_depth7_int64", "doubles"),
    ("slots16384_scale40_depth14_int64", "doubles"),
    ("slots32768_scale50_depth24_int64", "doubles"),
    ("slots32768_scale50_depth24_int64", "integers"),
    ("slots32768_scale50_depth24_int32", "integers"),
]


def milliseconds(call, calls):
    times = []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.current_stream().synchronize()
        times.append(1e3 * (time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def measure(engine, calls):
    """Yield each workload's name, eager time, replay time and largest error."""
    torch.manual_seed(0)
    matrix, vector = (2 * torch.rand(shape, dtype=torch.float64) - 1 for shape in ((8, 8), (8,)))
    x, y = vector.repeat(engine.num_slots // 8), (matrix @ vector).repeat(engine.num_slots // 8)
    a, b, key = engine.encrypt_message(x), engine.encrypt_message(x), engine.rotation_key(1)
    for name, function, expected in [
        ("rotate", lambda a: engine.rotate_with_key(a, key), x.roll(1)),
        ("mul", lambda a: engine.multiply_relinearize_rescale(a, b), x * x),
        ("matvec8", matrix_product(engine, matrix), y),
    ]:
        with CudaGraphProgram.capture(function, example_inputs=[a]) as graph:
            times = [milliseconds(partial(run, a), calls) for run in (function, graph.replay)]
            error = (engine.decrypt_message(graph.replay(a)) - expected).abs().max()
        yield name, *times, float(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=50, help="in each batch")
    args = parser.parse_args()
    print("| Preset | Arithmetic | Work | Eager, ms | Replay, ms | Ratio | Error |")
    print("|---" * 7 + "|")
    for preset, arithmetic in SETS:
        backend = OperationBackend([ringloom_cuda.backend(arithmetic)])
        engine = fh.CkksEngine(preset, device="cuda", backend=backend)
        for name, eager, replay, error in measure(engine, args.calls):
            figures = f"{eager:.3f} | {replay:.3f} | {eager / replay:.1f} | {error:.0e}"
            print(f"| {preset} | {arithmetic} | {name} | {figures} |")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")


if __name__ == "__main__":
    main()
