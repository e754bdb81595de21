"""Checks of the tensors that are bound to a Program's materials.

A material is a key, weight or other constant that a Program refers to by a symbol. A Compilation
binds a tensor to each symbol.
"""

from collections.abc import Container
from dataclasses import dataclass

import torch

from ringloom.config.arguments import as_device
from ringloom.errors import MaterialError, StateError, advice
from ringloom.ir import Compilation, Program
from ringloom.values.provenance import device_of, key_id_of
from ringloom.values.value import check_tensor


@dataclass(frozen=True)
class Bindings:
    """The checked tensors of all of a Program's materials.

    `tensors` is indexed by symbol, and `device` is where the Program will run. `key_id` identifies
    the secret key that the bound keys and ciphertexts belong to, or is None if none of them records
    it.
    """

    tensors: dict[str, torch.Tensor]
    device: torch.device
    key_id: str | None


def checked_bindings(compilation: Compilation) -> Bindings:
    """Check that every material is bound, on one device and under one secret key.

    The device is that of the bound keys, plaintexts and ciphertexts. Clear tensors do not count,
    because they are read on the host. If all the materials are clear tensors, or there are none,
    the device is `compilation.device`.
    """
    program = compilation.program
    tensors = checked_tensors(compilation)
    require_bound(program, tensors)
    first_symbol_on: dict[torch.device, str] = {}
    for symbol, ref in program.materials.items():
        if not ref.type.on_host:
            first_symbol_on.setdefault(device_of(tensors[symbol]), symbol)
    if len(first_symbol_on) > 1:
        listed = " and ".join(
            f"{symbol!r} on {device}" for device, symbol in first_symbol_on.items()
        )
        raise MaterialError(
            f"link: materials must share a device, found {listed}. Move them with .to()"
        )
    device = next(iter(first_symbol_on), None) or as_device(compilation.device)
    return Bindings(tensors, device, single_owner(tensors, "link"))


def checked_tensors(compilation: Compilation) -> dict[str, torch.Tensor]:
    """Return the bound tensors by symbol, after checking each against its material's type.

    Materials that are not bound are left out, and so are bindings that the Program does not
    declare.
    """
    program, bound = compilation.program, compilation.material_bindings
    tensors = {symbol: bound[symbol] for symbol in program.materials if symbol in bound}
    for symbol, data in tensors.items():
        wanted = program.materials[symbol].type
        try:
            check_tensor(program.config, wanted, data, f"link: material {symbol!r}")
        except StateError as error:
            raise MaterialError(f"{error}. Bind the `.data` of {wanted.describe()}") from None
    return tensors


def require_bound(program: Program, symbols: Container[str]) -> None:
    """Raise a MaterialError that lists the Program's materials that are not among `symbols`."""
    if missing := [symbol for symbol in program.materials if symbol not in symbols]:
        described = program.material_descriptions
        listed = "".join(f"\n  {symbol!r}: {described[symbol]}" for symbol in missing)
        raise MaterialError(
            f"link: these materials are not bound. Supply them with prepare_material_bindings, "
            f"or assign them in material_bindings:{listed}"
        )


def single_owner(tensors: dict[str, torch.Tensor], context: str) -> str | None:
    """Return the identifier of the secret key that the tensors belong to, or None if it is unknown.

    If they belong to several secret keys, raise a MaterialError whose message starts with
    `context`.
    """
    owners = {owner: symbol for symbol, data in tensors.items() if (owner := key_id_of(data))}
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
