"""The checks that linking makes on bound tensors."""

from dataclasses import dataclass

import torch

from ringloom.backend.schedule import with_unit_stride
from ringloom.config.arguments import as_device
from ringloom.errors import MaterialError, StateError
from ringloom.ir import Compilation
from ringloom.values.provenance import owner_of
from ringloom.values.value import check_tensor


@dataclass(frozen=True)
class Bindings:
    tensors: dict[str, torch.Tensor]
    device: torch.device
    key_id: str | None


def checked_bindings(compilation: Compilation) -> Bindings:
    program, bound = compilation.program, compilation.material_bindings
    if missing := [symbol for symbol in program.materials if symbol not in bound]:
        described = program.material_descriptions
        listed = "".join(f"\n  {symbol!r}: {described[symbol]}" for symbol in missing)
        raise MaterialError(
            f"link: these materials are not bound. Supply them with prepare_material_bindings, "
            f"or assign them in material_bindings:{listed}"
        )
    devices: dict[torch.device, str] = {}
    for symbol, ref in program.materials.items():
        try:
            check_tensor(program.config, ref.type, bound[symbol], f"link: material {symbol!r}")
        except StateError as error:
            raise MaterialError(f"{error}. It is the `.data` of {ref.type.describe()}") from None
        if not ref.type.on_host:
            devices.setdefault(bound[symbol].device, symbol)
    if len(devices) > 1:
        listed = " and ".join(f"{symbol!r} on {device}" for device, symbol in devices.items())
        raise MaterialError(f"link: materials must share a device, found {listed}")
    return Bindings(
        {symbol: with_unit_stride(bound[symbol]) for symbol in program.materials},
        next(iter(devices), None) or as_device(compilation.device),
        single_owner({symbol: bound[symbol] for symbol in program.materials}, "link"),
    )


def single_owner(tensors: dict[str, torch.Tensor], context: str) -> str | None:
    """Return the identifier of the one secret key that these bindings come from, if known."""
    owners = {owner: symbol for symbol, data in tensors.items() if (owner := owner_of(data))}
    if len(owners) > 1:
        listed = " and ".join(f"{symbol!r} from {owner}" for owner, symbol in owners.items())
        raise MaterialError(
            f"{context}: materials must come from one secret key, found {listed}. Start each "
            "client from compilation.without_keys()"
        )
    return next(iter(owners), None)
