"""Binds the caller's keys to a Compilation.

A Program refers to each key and weight by a name, its symbol. These are its materials, and
`Compilation.material_bindings` maps each symbol to a tensor. Lowering binds the weights, but leaves
the keys unbound, because they belong to a client.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from ringloom.backend.bindings import single_owner
from ringloom.backend.ckks import WORKSPACE_KEY, CkksDeviceResources
from ringloom.config.arguments import as_items
from ringloom.errors import MaterialError, advice
from ringloom.ir import Compilation, Program
from ringloom.values.keys import EvaluationKeys
from ringloom.values.provenance import key_id_of, mark_origin, seeds_of, stand_in, storage_of
from ringloom.values.types import SwitchingKeyType, ValueType
from ringloom.values.value import Value, binding_of

_HOST = torch.device("cpu")


def prepare_material_bindings(
    compilation: Compilation,
    *,
    resources: CkksDeviceResources | None = None,
    keys: Mapping[str, Any] | Iterable[Value[Any]] = (),
) -> list[str]:
    """Bind keys to a Compilation in place, and return the symbols that are still unbound.

    A symbol is the name by which the Program refers to a key or a weight. `keys` takes two forms:

    - A mapping from symbols to keys, other values or tensors. Symbols that the Program lacks are
      ignored.
    - An iterable of keys, such as `EvaluationKeys`. Each is matched by its kind, its rotation step
      and the depths that it serves. A symbol that several of the keys fit stays unbound.

    `resources` is a `CkksDeviceResources` through which several Compilations share their encoded
    weights. It also sets the Compilation's device.

    No existing binding is overwritten and no key is generated. A `MaterialError` is raised if the
    bindings would come from two secret keys, or if keys are already bound and the new ones all come
    from other secret keys. After any error, nothing has changed.
    """
    if not isinstance(compilation, Compilation):
        raise MaterialError(f"expected a Compilation, found {type(compilation).__name__}")
    program, bound = compilation.program, compilation.material_bindings
    if resources is not None and not (
        isinstance(resources, CkksDeviceResources) and resources.config == program.config
    ):
        raise MaterialError(f"expected CkksDeviceResources for {program.config}, found {resources}")
    if isinstance(keys, Mapping):
        offered = list(keys.values())
        found = _match_by_symbol(program, keys)
    else:
        offered = [keys] if isinstance(keys, Value) else as_items(keys, "keys")
        found = _match_by_purpose(program, offered)
    added = {symbol: data for symbol, data in found.items() if symbol not in bound}
    key_id = single_owner(bound | added, "prepare_material_bindings")
    # Check even the keys that fill no symbol, or the caller would believe that they are in use.
    owners = {key_id_of(item) if torch.is_tensor(item) else item.key_id for item in offered}
    if key_id and owners - {None} and key_id not in owners:
        remedy = advice(
            python="Start each client from compilation.without_keys()",
            command="Use a model that was saved with no keys",
        )
        raise MaterialError(
            f"the Compilation is bound to secret key {key_id}, and these keys come from another. "
            f"{remedy}"
        )
    bound.update(added)
    if isinstance(keys, EvaluationKeys) and not keys and keys.requested_device not in (None, _HOST):
        # Linking normally takes the device from the bound keys, and an empty key set binds none.
        compilation.device = keys.requested_device
    if resources is not None:
        compilation.workspace[WORKSPACE_KEY] = resources
        compilation.device = resources.device
    return [symbol for symbol in program.materials if symbol not in bound]


def _match_by_symbol(program: Program, named: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """Return a tensor for each Program symbol in `named`. A bare tensor is not type-checked."""
    found = {}
    for symbol, item in named.items():
        if not isinstance(item, torch.Tensor):
            _check_usable(program, item)
        if symbol not in program.materials:
            continue
        wanted = program.materials[symbol].type
        if isinstance(item, Value) and not _serves(item.type, wanted):
            raise MaterialError(
                f"material {symbol!r} must be {wanted.describe()}, found {item.type.describe()}"
            )
        found[symbol] = _binding_for(item, wanted) if isinstance(item, Value) else item
    return found


def _match_by_purpose(program: Program, keys: list[Any]) -> dict[str, torch.Tensor]:
    """Return a tensor for each key symbol that exactly one of `keys` can serve."""
    purposes: dict[str, list[Value[SwitchingKeyType]]] = defaultdict(list)
    for key in {id(key): key for key in keys}.values():
        _check_usable(program, key)
        if isinstance(key.type, SwitchingKeyType):
            purposes[key.type.name].append(key)
    found = {}
    for symbol, ref in program.materials.items():
        if isinstance(ref.type, SwitchingKeyType):
            fitting = [key for key in purposes[ref.type.name] if key.type.serves(ref.type)]
            if len(fitting) == 1:
                found[symbol] = _binding_for(fitting[0], ref.type)
    return found


def _check_usable(program: Program, value: Any) -> None:
    """Refuse anything but a non-secret value with the Program's parameters."""
    if not isinstance(value, Value):
        raise MaterialError(
            f"expected a key or another CKKS value, found {type(value).__name__}. A torch tensor "
            "is accepted too, but only in a mapping, under its symbol"
        )
    if value.type.is_secret:
        raise MaterialError("a secret key is never a material. Pass only evaluation keys")
    if value.config != program.config:
        raise MaterialError(
            f"the Program has parameters {program.config}, but {value} has {value.config}. Make "
            "the keys for this Program, from its interface or with its config"
        )


def _serves(found: ValueType, wanted: ValueType) -> bool:
    """Tell whether `found` can be bound as `wanted`. A key serves its own and later depths."""
    return found.serves(wanted) if isinstance(found, SwitchingKeyType) else found == wanted


def _binding_for(value: Value[Any], wanted: ValueType) -> torch.Tensor:
    """Return the tensor to bind for `value`. A key for an earlier depth is cut down to `wanted`."""
    data = binding_of(value)
    narrower = isinstance(wanted, SwitchingKeyType) and value.type != wanted
    return serving_part(data, wanted) if narrower else data


def serving_part(key: torch.Tensor, wanted: Any) -> torch.Tensor:
    """Return the part of a switching key's tensor that is the same key for a later depth.

    `wanted` is the type of that smaller key. Such a key has a prefix of the digits and of the
    limbs, so the result is a view that copies nothing. The view keeps the identifier of the secret
    key, and the seeds of its digits' uniform polynomials.
    """
    digits = len(wanted.digits)
    part = stand_in(key[:, :digits, : len(wanted.primes)], storage_of(key))
    return mark_origin(part, key_id_of(key), seeds_of(key)[:digits])
