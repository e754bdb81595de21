"""Lowers and runs a model for network_bench.py, and gives the figures of each stage."""

import functools
import gc
import resource
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from compile_bench import EXAMPLES
from scaling_bench import at_once, on_threads

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.ir.structure import leaves

sys.path.append(str(EXAMPLES))
from classifying import saved_sizes


def timed(function, *arguments, **options):
    """Return the function's result, and the seconds that it took."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def peak_rss():
    unit = 1 if sys.platform == "darwin" else 1024
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30:.2f} GiB"


def note(text):
    """Report progress on stderr, so that stdout holds only the table."""
    print(text, file=sys.stderr, flush=True)


def rows_like(samples, bound):
    """Describe an encrypted input that is a batch of one of the samples."""
    return fc.encrypted((1, *samples.shape[1:]), bound=bound, samples=samples[:, None])


def lower(function, inputs, **goal):
    """Return the lowered Compilation, and the figures of its lowering."""
    captured = fc.capture(function, inputs=inputs)
    compilation, seconds = timed(fc.lower, captured, **goal)
    return compilation, lowering_figures(compilation, seconds)


def lowering_figures(compilation, seconds):
    config, forecast = compilation.interface.config, compilation.reports[-1]
    figures = {
        "lowering": f"{seconds:.1f} s",
        "peak RSS after lowering": peak_rss(),
        "parameters": f"N=2^{config.log_n}, scale 2^{config.scale_bits}, depth {config.max_depth}",
        "bootstraps": forecast.stats["bootstraps"],
        "forecast error": f"{compilation.interface.error_bound:.1e}",
        "keys": forecast.stats["keys"],
        "encoded weights": f"{forecast.stats['weight_bytes']:,} bytes",
        "forecast memory": f"{forecast.stats['memory_bytes'] / 2**30:.2f} GiB",
    }
    note(f"{forecast}\n{figures}")
    return figures


def run_encrypted(compilation, requests, yardstick, thread_rounds=0):
    """Run each tuple of inputs. Return the decrypted results, and the figures of these runs.

    The encrypted inputs come before the public ones. With `thread_rounds`, the last request then
    runs that often on two threads.
    """
    count = sum(port.type is not None for port in compilation.interface.inputs.values())
    client = fh.Client(compilation.interface)
    keys = client.evaluation_keys()
    fc.prepare_material_bindings(compilation, keys=keys)
    executable, link_seconds = timed(OperationBackend().link, compilation)
    note(f"linked in {link_seconds:.1f} s, peak RSS {peak_rss()}")
    results, times, units = [], [], []
    for number, inputs in enumerate(requests, 1):
        encrypted = leaves(client.encrypt(*inputs[:count]))
        run = functools.partial(executable.run, *encrypted, *inputs[count:])
        (reply, seconds), unit = yardstick.around(timed, run)
        units.append(unit)
        results.append(client.decrypt(reply))
        times.append(seconds)
        note(f"run {number} of {len(requests)}: {seconds:.2f} s, {seconds / unit:.3f} B")
    median = statistics.median(times)
    in_b = sorted(seconds / unit for seconds, unit in zip(times, units, strict=True))
    figures = {
        "keys in memory": f"{keys.nbytes:,} bytes",
        "last encrypted input": f"{encrypted[-1].nbytes:,} bytes",
        "linking": f"{link_seconds:.1f} s",
        "median run": f"{median:.2f} s, {statistics.median(in_b):.3f} B",
        "range of the runs": f"{in_b[0]:.3f} to {in_b[-1]:.3f} B",
        "B": f"{statistics.median(units):.2f} s",
        "peak RSS with client and server": peak_rss(),
    }
    if thread_rounds:
        figures |= two_thread_figures(run, median, thread_rounds)
    return torch.stack(results), figures


def two_thread_figures(run, seconds_on_one, rounds):
    """Time one run on two threads in turn with two runs at once, which need no coordination."""
    with ThreadPoolExecutor(1) as pool:
        pairs = [
            (timed(on_threads, 2, run)[1], timed(at_once, pool, run)[1]) for _ in range(rounds)
        ]
    shared, independent = map(statistics.median, zip(*pairs, strict=True))
    shares = ", ".join(f"{two_runs / (2 * one_run):.2f}" for one_run, two_runs in pairs)
    return {
        "on two threads": f"{shared:.1f} s, a gain of {seconds_on_one / shared:.2f}",
        "two at once": f"{independent:.1f} s, a gain of {2 * seconds_on_one / independent:.2f}",
        "share of that gain in each round": shares,
    }


def file_figures(compilation):
    """Save the model and the keys. Call it last, as saving would add to the peak RSS."""
    gc.collect()  # The executable must be gone first, even if it is part of a cycle.
    model_bytes, key_bytes = saved_sizes(compilation)
    return {"saved model": f"{model_bytes:,} bytes", "saved keys": f"{key_bytes:,} bytes"}
