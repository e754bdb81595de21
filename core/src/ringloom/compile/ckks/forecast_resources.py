"""The pass that reports what a Program will need, before any key is made."""

from dataclasses import dataclass

from ringloom.compile.ckks.footprints import (
    Footprint,
    Footprints,
    input_bytes,
    live_bytes,
    peak_with_scratch,
    shared_transforms,
)
from ringloom.compile.pipeline import Outcome
from ringloom.errors import printable
from ringloom.ir import Compilation, Node, Program, Ref, Report
from ringloom.values.types import CiphertextType, SwitchingKeyType

_HEADINGS = ("work", "bootstraps", "depth in", "depth out", "weight bytes", "layer")


@dataclass(frozen=True)
class ForecastResources:
    """Reports the error, bootstraps, work and peak memory of one run, and changes nothing.

    It runs last, on CKKS operations. The report's `stats` has:

    - `error`: the bound on the error of any element of a result, copied from the Interface. It is
      None if the Program has no Interface, or its Interface states no bound.
    - `bootstraps`: the number of ciphertexts that one run bootstraps.
    - `work`: the estimated time in units of one modular multiply-add, for comparing Programs.
    - `keys` and `key_bytes`: the number of evaluation keys, and their size in memory.
    - `weight_bytes`: the size of the encoded weights.
    - `material_bytes`: the size of the materials other than keys, such as the unencoded weights.
    - `bootstrap_bytes`: the size of the encoded linear transforms that the bootstraps share.
    - `ciphertext_bytes`: the peak size of the ciphertexts that are alive at once.
    - `scratch_bytes`: what the intermediates of composite operations add to that peak.
    - `memory_bytes`: the sum of those six sizes. The process itself, and a backend's tables and
      memory pool, come on top.

    The report's `decisions` are the lines of a text table with a row for each layer of the model. A
    layer is all the operations with one source location, which is the place in the model's code
    that they came from.
    """

    def __call__(self, compilation: Compilation) -> Outcome:
        program = compilation.program
        footprints = Footprints().of_program(program)
        held = live_bytes(program, count_inputs=True)
        ciphertexts = max(held, default=sum(input_bytes(program).values()))
        materials = [ref.type for ref in program.materials.values()]
        sizes = {
            "key_bytes": sum(key.nbytes(program.config) for key in program.required_keys),
            "weight_bytes": sum(item.weight_bytes for item in footprints),
            "material_bytes": sum(
                x.nbytes(program.config) for x in materials if not isinstance(x, SwitchingKeyType)
            ),
            "bootstrap_bytes": sum(shared_transforms(footprints).values()),
            "ciphertext_bytes": ciphertexts,
            "scratch_bytes": max(peak_with_scratch(held, footprints) - ciphertexts, 0),
        }
        stats = {
            "error": compilation.interface and compilation.interface.error_bound,
            "bootstraps": sum(item.bootstraps for item in footprints),
            "work": round(sum(item.work for item in footprints)),
            "keys": len(program.required_keys),
            **sizes,
            "memory_bytes": sum(sizes.values()),
        }
        return compilation, Report(stats=stats, decisions=_table(_layers(program, footprints)))


@dataclass
class _Layer:
    """The totals of one source location's operations, and the depths before and after them."""

    work: float = 0.0
    bootstraps: int = 0
    weight_bytes: int = 0
    depth_in: int | None = None
    depth_out: int | None = None

    def add(self, node: Node, footprint: Footprint) -> None:
        self.work += footprint.work
        self.bootstraps += footprint.bootstraps
        self.weight_bytes += footprint.weight_bytes
        if self.depth_in is None:
            self.depth_in = max(_depths(node.operands), default=None)
        self.depth_out = max(_depths(node.results), default=self.depth_out)


def _depths(refs: tuple[Ref, ...]) -> list[int]:
    return [ref.type.depth for ref in refs if isinstance(ref.type, CiphertextType)]


def _layers(program: Program, footprints: list[Footprint]) -> dict[str | None, _Layer]:
    """Return the totals by source location, leaving out those with no cost and no ciphertext."""
    layers: dict[str | None, _Layer] = {}
    for node, footprint in zip(program.operations, footprints, strict=True):
        if node.source not in layers:
            layers[node.source] = _Layer()
        layers[node.source].add(node, footprint)
    return {source: layer for source, layer in layers.items() if layer != _Layer()}


def _table(layers: dict[str | None, _Layer]) -> tuple[str, ...]:
    """Return the aligned lines of the report's table, with its headings first."""
    if not layers:
        return ()
    total = sum(layer.work for layer in layers.values()) or 1.0
    rows = [_HEADINGS]
    for source, layer in layers.items():
        rows.append(
            (
                f"{layer.work / total:.1%}",
                str(layer.bootstraps),
                "-" if layer.depth_in is None else str(layer.depth_in),
                "-" if layer.depth_out is None else str(layer.depth_out),
                f"{layer.weight_bytes:,}",
                printable(source) if source else "(no source)",
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[-1] = 0  # The layer comes last, and needs no padding.
    return tuple("  ".join(map(str.rjust, row, widths)) for row in rows)
