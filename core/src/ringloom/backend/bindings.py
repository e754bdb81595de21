"""The checks that linking makes on bound tensors."""

from collections.abc import Container
from dataclasses import dataclass

import torch

from ringloom.config.arguments import as_device
from ringloom.errors import MaterialError, StateError, advice
from ringloom.ir import Compilation, Program
from ringloom.values.provenance import device_of, owner_of
from ringloom.values.value import check_tensor


@dataclass(frozen=True)
class Bindings:
    tensors: dict[str, torch.Tensor]
    device: torch.device
    key_id: str | None


def checked_bindings(compilation: Compilation) -> Bindings:
    program, tensors = compilation.program, checked_tensors(compilation)
    require_bound(program, tensors)
    placed = (symbol for symbol, ref in program.materials.items() if not ref.type.on_host)
    devices = {device_of(tensors[symbol]): symbol for symbol in reversed(list(placed))}
    if len(devices) > 1:
        listed = " and ".join(
            f"{symbol!r} on {device}" for device, symbol in reversed(devices.items())
        )
        raise MaterialError(f"link: materials must share a device, found {listed}")
    device = next(iter(devices), None) or as_device(compilation.device)
    return Bindings(tensors, device, single_owner(tensors, "link"))


def checked_tensors(compilation: Compilation) -> dict[str, torch.Tensor]:
    """Return the bindings of those of the Program's materials that have one."""
    program, bound = compilation.program, compilation.material_bindings
    tensors = {symbol: bound[symbol] for symbol in program.materials if symbol in bound}
    for symbol, data in tensors.items():
        wanted = program.materials[symbol].type
        try:
            check_tensor(program.config, wanted, data, f"link: material {symbol!r}")
        except StateError as error:
            raise MaterialError(f"{error}. It is the `.data` of {wanted.describe()}") from None
    return tensors


def require_bound(program: Program, symbols: Container[str]) -> None:
    if missing := [symbol for symbol in program.materials if symbol not in symbols]:
        described = program.material_descriptions
        listed = "".join(f"\n  {symbol!r}: {described[symbol]}" for symbol in missing)
        raise MaterialError(
            f"link: these materials are not bound. Supply them with prepare_material_bindings, "
            f"or assign them in material_bindings:{listed}"
        )


def single_owner(tensors: dict[str, torch.Tensor], context: str) -> str | None:
    """Return the identifier of the one secret key that these bindings come from, if known."""
    owners = {owner: symbol for symbol, data in tensors.items() if (owner := owner_of(data))}
    if len(owners) > 1:
        listed = " and ".join(f"{symbol!r} from {owner}" for owner, symbol in owners.items())
        remedy = advice(
            python="Start each client from compilation.without_keys()",
            command="Use a model that was saved with no keys",
        )
        raise MaterialError(
            f"{context}: materials must come from one secret key, found {listed}. {remedy}"
        )
    return next(iter(owners), None)
