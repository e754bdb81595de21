"""Count the CUDA plugin's launches, and their bytes as if L2 held nothing. This needs no GPU.

It is a model, and no measurement. tests/support/emulator/traffic.py gives the method. The last line
of the output is one JSON object.
"""

import argparse
import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from support import emulator

emulator.install(2)

import gpu_workloads as workloads  # noqa: E402

import ringloom as fh  # noqa: E402
import ringloom_cuda  # noqa: E402
from ringloom.backend import OperationBackend  # noqa: E402
from ringloom.distributed import ByLimb  # noqa: E402
from ringloom.errors import ParameterError  # noqa: E402
from support.emulator import traffic  # noqa: E402


def count(work):
    work.function(work.x)  # which links
    with traffic.counted(work.x.config.N) as found:
        work.function(work.x)
    by_kernel = {
        name: {"launches": found.launches[name], "gigabytes": round(nbytes / 1e9, 3)}
        for name, nbytes in found.bytes.most_common()
    }
    totals = {"launches": found.launches.total(), "gigabytes": round(found.bytes.total() / 1e9, 3)}
    return totals | {"parameters": repr(work.x.config), "by_kernel": by_kernel}


def engine_for(config, **workspace):
    backend = OperationBackend([ringloom_cuda.backend()], workspace=workspace)
    return fh.CkksEngine(config, device="cuda:0", backend=backend)


def bootstrap(messages):
    """Return the count in the word type that moves fewer bytes, of those that have the primes."""
    counts, refusals = [], {}
    for word in ("int64", "int32"):
        try:
            config = fh.CkksConfig.for_bootstrap(10, messages=messages, word=word)
        except ParameterError as error:
            refusals[word] = str(error)
        else:
            counts.append(count(workloads.bootstrap(engine_for(config))) | {"word": word})
    return min(counts, key=lambda found: found["gigabytes"]) | {"other_words": refusals}


def two_shards(args):
    """The count covers both shards, with the copies that exchange rows between them."""
    config, sharding = fh.CkksConfig.for_bootstrap(10, messages="real"), ByLimb([0, 1])
    work = workloads.bootstrap(engine_for(config, sharding=sharding))
    return count(work)


def resnet20(args):
    model, compilation, image = workloads.resnet20(args.data)
    backend = OperationBackend([ringloom_cuda.backend()])
    work = workloads.network(model, compilation, image, backend, "cuda:0")
    bootstraps = compilation.reports[-1].stats["bootstraps"]
    return count(work) | {"trained": bool(args.data), "bootstraps": bootstraps}


ITEMS = {
    "rotation": lambda args: count(workloads.arithmetic(engine_for(workloads.S16))["rotation"]),
    "product": lambda args: count(workloads.arithmetic(engine_for(workloads.S16))["product"]),
    "real_bootstrap": lambda args: bootstrap("real"),
    "default_bootstrap": lambda args: bootstrap(None),
    "two_shards": two_shards,
    "resnet20": resnet20,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", nargs="+", choices=ITEMS, default=list(ITEMS))
    workloads.add_data_argument(parser)
    args, counts = parser.parse_args(), {}
    for item in args.items:
        with traffic.without_kernels():
            found = counts[item] = ITEMS[item](args)
        print(f"{item}: {found['launches']} launches, {found['gigabytes']} GB", file=sys.stderr)
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
