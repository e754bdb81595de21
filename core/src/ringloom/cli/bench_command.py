"""The command `bench`, which times the operations in `workloads` on this machine."""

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
@click.option(
    "--backend",
    "backend_names",
    multiple=True,
    metavar="NAME",
    help="A backend to use. May be repeated. By default, the best installed one is used.",
)
@click.option(
    "--device",
    help="The device to run on. By default, the first --backend's device, or else the CPU.",
)
@click.option(
    "--work",
    multiple=True,
    type=click.Choice(_NAMES),
    help="A workload to time. May be repeated. By default, all that PRESET can run.",
)
@click.option(
    "--bootstrap",
    is_flag=True,
    help="Use parameters with PRESET's depth, scale and slots that can also bootstrap.",
)
@click.option(
    "--threads",
    type=click.IntRange(1, 1024),
    help="The number of CPU threads. By default, as many as PyTorch uses.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0, 3600),
    default=1.0,
    show_default=True,
    help="How long to repeat each workload. It runs at least 3 times and at most 200.",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object instead of a table.")
def bench(
    preset: str,
    backend_names: tuple[str, ...],
    device: str | None,
    work: tuple[str, ...],
    bootstrap: bool,
    threads: int | None,
    seconds: float,
    as_json: bool,
) -> None:
    """Time the main CKKS operations on this machine.

    PRESET names a parameter set, and is slots8192_scale40_depth7_int64 by default. For each
    workload, the output has the median, shortest and longest time, and the largest error in the
    decrypted result.
    """
    config, backend = _config_for(preset, bootstrap), OperationBackend(backend_names)
    if backend.registry.runners:
        raise click.UsageError(
            "--backend names a runner, which runs a whole linked Program, as a CUDA graph does. "
            "bench times single eager calls, so name only backends"
        )
    torch_device = as_device(
        device or (backend.registry.backends[0].device_type if backend_names else "cpu")
    )
    torch.set_num_threads(threads or torch.get_num_threads())
    contender = Ringloom(config, backend, torch_device)
    first_backend = backend.registry.serving(torch_device)[0]
    if unsupported := [name for name in work if name in contender.lacks]:
        lacking = "--bootstrap" if unsupported[0] == "bootstrap" else "the depth or slots"
        raise click.UsageError(f"{config} lacks {lacking} for {unsupported[0]}")
    report = {
        "backend": first_backend.name,
        **first_backend.details,
        "threads": torch.get_num_threads(),
    }
    show = (lambda line: None) if as_json else click.echo
    show(f"{config} on {first_backend.name}, {torch_device}, {torch.get_num_threads()} threads")
    show(f"{'work':16} {'median ms':>10} {'least':>10} {'most':>10} {'error':>8}")
    results = {}
    for name in work or [name for name in _NAMES if name not in contender.lacks]:
        results[name] = result = workloads.measure(contender.job(name), seconds)
        times = " ".join(f"{result[f'{kind}_ms']:10.2f}" for kind in ("median", "min", "max"))
        show(f"{name:16} {times} {result['max_abs_error']:8.0e}")
    if as_json:
        click.echo(json.dumps({**report, "ops": results}))


def _config_for(preset: str, bootstrap: bool) -> CkksConfig:
    """Return the preset's parameters or, with `bootstrap`, ones like them that can bootstrap."""
    config = CkksConfig.parse(preset)
    if not bootstrap:
        return config
    return CkksConfig.for_bootstrap(
        config.max_depth, scale_bits=config.scale_bits, slots=config.num_slots, word=config.word
    )


COMMANDS = (bench,)
