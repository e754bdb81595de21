"""Options, timing and tables that the examples share."""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

import ringloom as fh
from ringloom.errors import RingloomError

T = TypeVar("T")


def add_engine_args(
    parser: argparse.ArgumentParser,
    *,
    default_preset: str = "slots8192_scale40_depth7_int64",
    default_device: str = "cpu",
) -> None:
    parser.add_argument("--preset", default=default_preset, help="default: %(default)s")
    parser.add_argument("--device", default=default_device, help="default: %(default)s")


def make_engine(args: argparse.Namespace) -> fh.CkksEngine:
    """Return the Engine for `--preset` and `--device`, or exit with the reason."""
    try:
        return fh.CkksEngine(args.preset, device=args.device)
    except RingloomError as error:
        raise SystemExit(f"error: {error}") from None


def add_secure_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--secure", action="store_true", help="128-bit parameters, not a toy ring")


def ring_options(args: argparse.Namespace) -> dict[str, Any]:
    return {} if args.secure else {"slots": 512, "security_bits": None}


def show_ring(config: fh.CkksConfig) -> fh.CkksConfig:
    toy = "a TOY ring with no security; pass --secure for a real one"
    print(
        f"N={config.N}: {f'{config.security_bits}-bit security' if config.security_bits else toy}"
    )
    return config


def error_stats(actual: torch.Tensor, expected: torch.Tensor) -> dict[str, float]:
    errors = (actual.cpu() - expected.cpu()).abs()
    return {"max_abs": float(errors.max()), "mean_abs": float(errors.mean())}


def time_ms(
    function: Callable[[], T], *, warmup: int, runs: int, device: torch.device
) -> tuple[dict[str, float], T]:
    """Return the latency of `function`, until its device is done, and its last result."""
    times = []
    for _ in range(warmup + runs):
        _wait_for(device)
        start = time.perf_counter()
        result = function()
        _wait_for(device)
        times.append(1e3 * (time.perf_counter() - start))
    timed = times[warmup:]
    return {"mean_ms": statistics.mean(timed), "median_ms": statistics.median(timed)}, result


def print_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [list(map(str, line)) for line in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
