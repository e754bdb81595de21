"""Saves and loads a Compilation: its Program, its interface and the tensors bound to it.

A Program refers to its weights and keys, which are called materials, by names called symbols. A
binding maps a symbol to a tensor. The Program is stored as text. Each bound tensor is stored as a
view of a storage (a block of memory, as in torch), so tensors that shared memory still do after
loading. A tensor of polynomials with no broadcast axis has its residues bit-packed, and any other
tensor is stored as raw elements.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch

from ringloom.config.arguments import as_device, as_items
from ringloom.errors import FormatError, MaterialError, ParameterError, RingloomError, advice
from ringloom.ir import Compilation, Interface, Program
from ringloom.ir.interface_checks import MAX_CLIENT_BYTES
from ringloom.serialization import polynomials
from ringloom.serialization.atomic import write_atomically
from ringloom.serialization.container import Reader, Writer, reading
from ringloom.serialization.interfaces import check_fit, read_interface, write_interface
from ringloom.serialization.paths import PathLike, as_path
from ringloom.serialization.records import Record, check_count
from ringloom.serialization.sources import Origin
from ringloom.serialization.values import (
    Device,
    as_byte_limit,
    read_value,
    refuse_secret,
    stored_key_id,
)
from ringloom.serialization.views import (
    DTYPES,
    MAX_AXES,
    View,
    describe_views,
    too_sparse,
    without_repeats,
)
from ringloom.values.provenance import key_id_of, mark_origin, resolved, seeds_of
from ringloom.values.types import PolyType

# A function that reads a tensor's elements from the file into the CPU tensor that it is given.
Fill = Callable[[torch.Tensor], object]


def save_compilation(
    compilation: Compilation,
    path: PathLike,
    *,
    include_materials: bool | Collection[str] = False,
    overwrite: bool = False,
) -> None:
    """Save a Compilation to the file `path`, atomically.

    The file holds the Program, and its interface if it has one. `include_materials` chooses which
    bound weights and keys are saved with it: none (`False`), all (`True`), or those of the listed
    symbols. Saved tensors keep their strides, and tensors that are the same object or share storage
    still do after loading. The workspace, the reports and the devices are not saved.

    An existing file raises `FileExistsError`, unless `overwrite` is set. A binding that shares
    memory with a secret key raises `MaterialError`. The file is not encrypted.
    """
    if not isinstance(compilation, Compilation):
        raise ParameterError(f"expected a Compilation, found {type(compilation).__name__}")
    target, program, writer = as_path(path), compilation.program, Writer()
    chosen = _bindings_to_save(compilation, include_materials)
    _check_ranges(program, chosen, MaterialError)
    # A tensor object that is bound to several symbols gets one entry, under its first symbol.
    # Entries that describe the same view share one copy of the elements.
    first_symbols = {id(data): symbol for symbol, data in reversed(chosen.items())}
    symbols = [symbol for symbol, data in chosen.items() if first_symbols[id(data)] == symbol]
    views, storages = describe_views([chosen[symbol] for symbol in symbols])
    tensors, written_views = [], set()
    for symbol, view in zip(symbols, views, strict=True):
        entry = view.fields() | {"key_id": key_id_of(chosen[symbol])}
        if view not in written_views:
            entry |= _write_elements(writer, program, symbol, view, chosen[symbol])
        written_views.add(view)
        tensors.append(entry)
    numbers = {id(chosen[symbol]): number for number, symbol in enumerate(symbols)}
    record: dict[str, Any] = {
        "kind": "compilation",
        "program": program.to_text(),
        "storages": storages,
        "tensors": tensors,
        "bindings": [{"symbol": s, "tensor": numbers[id(data)]} for s, data in chosen.items()],
    }
    if compilation.interface:
        record["interface"] = write_interface(writer, compilation.interface)
    write_atomically(target, writer.finish(record).write, overwrite=overwrite)


def save_model(compilation: Compilation, path: PathLike, *, overwrite: bool = False) -> None:
    """Save a compiled model to the file `path`, with its weights and interface but without keys.

    The file can therefore serve any client. `load_compilation`, `ringloom run` and `ringloom serve`
    read it. The write is atomic, and an existing file raises `FileExistsError` unless `overwrite`
    is set.
    """
    model = compilation.without_keys() if isinstance(compilation, Compilation) else compilation
    save_compilation(model, path, include_materials=True, overwrite=overwrite)


def load_compilation(
    path: Origin,
    *,
    device: Device = "cpu",
    security_bits: int | None = 128,
    max_client_bytes: int | None = MAX_CLIENT_BYTES,
) -> Compilation:
    """Return the Compilation in the file `path`, which `save_compilation` or `save_model` wrote.

    The saved weights and keys are placed on `device`. Loading neither links nor runs the Program,
    and needs no backend. `security_bits` and `max_client_bytes` limit the parameters and the
    interface that are accepted, as in `load_value`. A file that is damaged or exceeds a limit
    raises `FormatError`.
    """
    target_device, limit = as_device(device), as_byte_limit(max_client_bytes)
    with reading(path) as reader:
        program = stored_program(reader, security_bits)
        interface = stored_interface(reader, program, limit)
        bindings = _read_bindings(reader, program, target_device)
        return Compilation(program, bindings, device=target_device, interface=interface)


def load_interface(origin: Origin, max_client_bytes: int | None) -> Interface:
    """Return the Interface in a saved interface or model, which needs 128-bit security or more."""
    with reading(origin) as reader:
        kind, found = reader.record.get("kind", str), None
        if kind == "compilation":
            found = stored_interface(reader, stored_program(reader, 128), max_client_bytes)
        elif kind == "interface":
            found = read_value(reader, torch.device("cpu"), 128, max_client_bytes)
        if not isinstance(found, Interface):
            raise FormatError("the file has no interface. Give a saved interface or compiled model")
        return found


def stored_program(reader: Reader, security_bits: int | None) -> Program:
    """Return the Program in an open file, which must hold a Compilation."""
    if reader.record.get("kind", str) != "compilation":
        remedy = advice(python="Use load_value", command="Give the saved model")
        raise FormatError(f"the file holds no Compilation. {remedy}")
    return Program.parse(reader.record.get("program", str), security_bits=security_bits)


def stored_interface(
    reader: Reader, program: Program, max_client_bytes: int | None
) -> Interface | None:
    """Return the Interface that was saved with `program`, or None if the file has none.

    The Interface is checked against the Program's inputs and results.
    """
    if reader.record.optional("interface", dict) is None:
        return None
    interface = read_interface(reader, program.config, max_client_bytes)
    check_fit(interface, program)
    return interface


def stored_symbols(reader: Reader) -> dict[str, int]:
    """Return, for each bound symbol, the index of its tensor in the record's list `tensors`."""
    bindings = reader.record.records("bindings")
    return {entry.get("symbol", str): entry.get("tensor", int) for entry in bindings}


def _bindings_to_save(compilation: Compilation, include: Any) -> dict[str, torch.Tensor]:
    """Return the bindings that the argument `include_materials` selects, after validating them."""
    bound = compilation.material_bindings
    if isinstance(include, bool | np.bool_):
        include = bound if include else ()
    elif isinstance(include, str):
        include = [include]
    symbols = as_items([*include] if isinstance(include, dict) else include, "include_materials")
    if missing := [s for s in symbols if not isinstance(s, str) or s not in bound]:
        raise MaterialError(f"include_materials names {missing}, but only {list(bound)} are bound")
    wanted = set(symbols)
    check_count(len(wanted), "materials")
    chosen = {symbol: resolved(data) for symbol, data in bound.items() if symbol in wanted}
    for symbol, data in chosen.items():
        is_dense = (
            isinstance(data, torch.Tensor) and data.layout == torch.strided and not data.is_meta
        )
        if not is_dense or data.dtype not in DTYPES.values() or data.ndim > MAX_AXES:
            found = type(data).__name__
            if isinstance(data, torch.Tensor):
                found += f" of {data.dtype} and {data.layout}, {data.ndim} axes, on {data.device}"
            raise MaterialError(
                f"material {symbol!r} must be a dense tensor of a standard dtype, with at most "
                f"{MAX_AXES} axes; found {found}"
            )
        refuse_secret(data, f"material {symbol!r}")
    # torch can mark a tensor as conjugated or negated without changing its storage. Such a tensor
    # is saved as a copy to which the conjugation or negation has been applied.
    return {s: x.resolve_conj().resolve_neg() for s, x in chosen.items()}


def _polynomial_type(
    program: Program, symbol: str, shape: tuple[int, ...], dtype: torch.dtype
) -> PolyType | None:
    """Return the polynomial type that the Program declares for a symbol.

    The result is None if the symbol is not declared as polynomials, or if a tensor of this `shape`
    and `dtype` does not match the declaration.
    """
    declared = program.materials[symbol].type if symbol in program.materials else None
    if not isinstance(declared, PolyType):
        return None
    fits = (shape, dtype) == (declared.shape(program.config), program.config.dtype)
    return declared if fits else None


def _check_ranges(
    program: Program, bound: dict[str, torch.Tensor], error: type[RingloomError]
) -> None:
    """Raise `error` if a bound tensor of polynomials has a residue that is not below its prime."""
    # The maxima are cached, so that a tensor is scanned once however many symbols it has.
    maxima: dict[int, list[int]] = {}
    for symbol, data in bound.items():
        if poly := _polynomial_type(program, symbol, data.shape, data.dtype):
            if id(data) not in maxima:
                maxima[id(data)] = polynomials.row_maxima(data)
            polynomials.check_range(maxima[id(data)], poly, f"material {symbol!r}", error)


def _write_elements(
    writer: Writer, program: Program, symbol: str, view: View, data: torch.Tensor
) -> dict[str, Any]:
    """Add a tensor's data to the file, and return the record's fields that refer to it."""
    poly = _polynomial_type(program, symbol, view.shape, DTYPES[view.dtype])
    if poly and view.distinct_shape == view.shape:
        residues = polynomials.write_residues(writer, program.config, poly, data, seeds_of(data))
        return residues | {"packed_as": symbol}
    elements = without_repeats(data.detach()).cpu()
    flat = elements.clone(memory_format=torch.contiguous_format).view(-1)
    return {"elements": writer.add(flat.view(torch.uint8).numpy())}


def _read_bindings(
    reader: Reader, program: Program, device: torch.device
) -> dict[str, torch.Tensor]:
    """Return the tensor that the file binds to each symbol, on `device`."""
    sizes, entries = reader.record.counts("storages"), reader.record.records("tensors")
    views, symbols = [View.read(entry, sizes) for entry in entries], stored_symbols(reader)
    if max(symbols.values(), default=-1) >= len(views):
        raise FormatError(
            f"a binding names a tensor that the file lacks: index {max(symbols.values())}, among "
            f"{len(views)} tensors"
        )
    # Every size in the record is compared with the file's blobs before any memory is allocated.
    sources: dict[View, tuple[Fill, polynomials.Seeds]] = {}
    for view, entry in zip(views, entries, strict=True):
        if view not in sources:
            sources[view] = _read_elements(reader, program, view, entry)
    if too_sparse(views, sizes):
        raise FormatError(f"the storages claim {sum(sizes)} bytes, far more than their views cover")

    storages = [torch.from_numpy(np.zeros(size, np.uint8)) for size in sizes]
    seeds = {view: found for view, (_, found) in sources.items()}
    for view in seeds:
        fill, _ = sources.pop(view)
        fill(without_repeats(view.as_tensor(storages[view.storage])))
    on_host = {view: view.as_tensor(storages[view.storage]) for view in seeds}
    # Residues are checked after all views are filled, since one view can overwrite part of another.
    _check_ranges(program, {s: on_host[views[n]] for s, n in symbols.items()}, FormatError)
    storages = [storage.to(device) for storage in storages]
    tensors = [
        mark_origin(view.as_tensor(storages[view.storage]), stored_key_id(entry), seeds[view])
        for view, entry in zip(views, entries, strict=True)
    ]
    return {symbol: tensors[number] for symbol, number in symbols.items()}


def _read_elements(
    reader: Reader, program: Program, view: View, entry: Record
) -> tuple[Fill, polynomials.Seeds]:
    """Check the size of a tensor's blob, and return `(fill, seeds)`.

    `fill` reads the tensor. `seeds` is as in `polynomials.read_residues`, and is empty for a tensor
    that is stored as raw elements.
    """
    if (symbol := entry.optional("packed_as", str)) is not None:
        poly = _polynomial_type(program, symbol, view.shape, DTYPES[view.dtype])
        if not poly or view.distinct_shape != view.shape:
            raise FormatError(
                f"a packed tensor does not have the layout of material {symbol[:80]!r}: it needs "
                "the shape and dtype that the Program declares for it, and no broadcast axis"
            )
        return polynomials.read_residues(reader, program.config, poly, entry)
    read = reader.take(entry.get("elements", str), view.covered_bytes)

    def fill(data: torch.Tensor) -> None:
        if view.covered_bytes:
            data.copy_(torch.from_numpy(read().copy()).view(data.dtype).view(view.distinct_shape))

    return fill, ()
