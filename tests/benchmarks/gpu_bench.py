"""Time products, rotations, bootstraps and ResNet-20 on a GPU, eagerly and as graph replays.

A time is the median of five batches of back-to-back calls, each ended by one synchronisation. The
JSON file is written again after each result, so a run that is cut short keeps what it has.
"""

import argparse
import json
import statistics
import time
from functools import partial
from pathlib import Path

import gpu_workloads as workloads
import torch

import ringloom as fh
import ringloom_cuda
from ringloom.backend import OperationBackend
from ringloom.execution import CudaGraphProgram

PRESETS = [
    ("slots8192_scale40_depth7_int64", "doubles"),
    ("slots16384_scale40_depth14_int64", "doubles"),
    (workloads.S16, "doubles"),
    (workloads.S16, "integers"),
    ("slots32768_scale50_depth24_int32", "int32"),
]
ARITHMETICS = ("doubles", "integers", "int32")
BOOTSTRAPS = {"real_bootstrap": "real", "default_bootstrap": None}
BATCH_SECONDS = 0.05


def backend_for(arithmetic):
    return OperationBackend([ringloom_cuda.backend(None if arithmetic == "int32" else arithmetic)])


def milliseconds(call, device):
    def batch(calls):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize(device)
        return (time.perf_counter() - start) / calls

    calls = max(round(BATCH_SECONDS / batch(1)), 1)
    return 1e3 * statistics.median(batch(calls) for _ in range(5))


def measure(work):
    with CudaGraphProgram.capture(work.function, example_inputs=[work.x], warmup=1) as graph:
        eager, replayed = (
            milliseconds(partial(run, work.x), work.x.device)
            for run in (work.function, graph.replay)
        )
        error = work.error_of(graph.replay(work.x))
    return {"eager_ms": eager, "replayed_ms": replayed, "error": error}


def arithmetic(args):
    for preset, name in PRESETS:
        engine = fh.CkksEngine(preset, device="cuda", backend=backend_for(name))
        for work, workload in workloads.arithmetic(engine).items():
            yield {"work": work, "parameters": preset, "arithmetic": name} | measure(workload)


def bootstraps(args):
    """int32 has too few primes for a scale of 2^40, so its bootstraps are at 2^50."""
    for name in ARITHMETICS:
        word = {"word": "int32", "scale_bits": 50} if name == "int32" else {}
        for work, messages in BOOTSTRAPS.items():
            config = fh.CkksConfig.for_bootstrap(10, messages=messages, **word)
            engine = fh.CkksEngine(config, device="cuda", backend=backend_for(name))
            figures = measure(workloads.bootstrap(engine))
            yield {"work": work, "parameters": repr(config), "arithmetic": name} | figures


def resnet20(args):
    model, compilation, image = workloads.resnet20(args.data)
    figures = measure(workloads.network(model, compilation, image, backend_for(None), "cuda"))
    facts = {"work": "resnet20", "parameters": repr(compilation.interface.config)}
    bootstrap_count = compilation.reports[-1].stats["bootstraps"]
    yield facts | {"trained": bool(args.data), "bootstraps": bootstrap_count} | figures


ITEMS = {"arithmetic": arithmetic, "bootstraps": bootstraps, "resnet20": resnet20}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", nargs="+", choices=ITEMS, default=list(ITEMS))
    parser.add_argument("--output", type=Path, default=Path("gpu_bench.json"))
    workloads.add_data_argument(parser)
    args = parser.parse_args()
    report = {"device": torch.cuda.get_device_name(), "torch": torch.__version__, "results": []}
    for item in args.items:
        for result in ITEMS[item](args):
            print(json.dumps(result), flush=True)
            report["results"].append(result)
            args.output.write_text(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
