"""The command that times the benchmark's workloads."""

import json

import click
import torch

from ringloom.backend import OperationBackend
from ringloom.cli import workloads
from ringloom.cli.contender import Ringloom
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_device

_NAMES = (*workloads.NAMES, "bootstrap")


@click.command()
@click.argument("preset", default="slots8192_scale40_depth7_int64")
@click.option("--backend", "names", multiple=True, help="By default, all that are installed.")
@click.option("--device", help="By default, that of the first named backend, or the CPU.")
@click.option("--work", multiple=True, type=click.Choice(_NAMES), help="By default, all that fit.")
@click.option("--bootstrap", is_flag=True, help="Add a bootstrap's primes to the preset's depth.")
@click.option("--threads", type=click.IntRange(1, 1024), help="By default, torch's number.")
@click.option("--seconds", type=click.FloatRange(0, 3600), default=1.0, help="For each workload.")
@click.option("--json", "as_json", is_flag=True, help="Print one object, and no table.")
def bench(
    preset: str,
    names: tuple[str, ...],
    device: str | None,
    work: tuple[str, ...],
    bootstrap: bool,
    threads: int | None,
    seconds: float,
    as_json: bool,
) -> None:
    """Time the main operations on PRESET, and show their largest errors."""
    config, backend = _parameters(preset, bootstrap), OperationBackend(names)
    if backend.registry.runners:
        raise click.UsageError("a runner wraps linked Programs, and these calls are eager")
    place = as_device(device or (backend.registry.backends[0].device_type if names else "cpu"))
    torch.set_num_threads(threads or torch.get_num_threads())
    ours, first = Ringloom(config, backend, place), backend.registry.serving(place)[0]
    if unfit := [name for name in work if name in ours.lacks]:
        raise click.UsageError(f"{config} lacks the depth, slots or --bootstrap for {unfit[0]}")
    report = {"backend": first.name, **first.details, "threads": torch.get_num_threads()}
    show = (lambda line: None) if as_json else click.echo
    show(f"{config} on {first.name}, {place}, {torch.get_num_threads()} threads")
    show(f"{'work':16} {'median ms':>10} {'least':>10} {'most':>10} {'error':>8}")
    results = {}
    for name in work or [name for name in _NAMES if name not in ours.lacks]:
        results[name] = result = workloads.measure(ours.job(name), seconds)
        times = " ".join(f"{result[f'{kind}_ms']:10.2f}" for kind in ("median", "min", "max"))
        show(f"{name:16} {times} {result['max_abs_error']:8.0e}")
    if as_json:
        click.echo(json.dumps({**report, "ops": results}))


def _parameters(preset: str, bootstrap: bool) -> CkksConfig:
    config = CkksConfig.parse(preset)
    if not bootstrap:
        return config
    return CkksConfig.for_bootstrap(
        config.max_depth, scale_bits=config.scale_bits, slots=config.num_slots, word=config.word
    )


COMMANDS = (bench,)
