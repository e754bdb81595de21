"""Running a model whose inputs are tables, which have any number of rows.

The rows are processed in blocks of a fixed size. A model may be compiled for several kinds of
block, each with its own size and packing, and the number of rows decides which kind is used. An
encrypted table is one Ciphertext, whose first batch axis counts its blocks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch

from ringloom.backend.executable import Executable
from ringloom.errors import StateError, advice, printable
from ringloom.ir import Compilation, Interface
from ringloom.ir.blocks import Block
from ringloom.ir.ciphertext_types import block_for, input_tag, input_type
from ringloom.ir.extraction import extracted
from ringloom.ir.structure import leaves, map_leaves
from ringloom.progress import with_progress
from ringloom.values.purpose import OnMismatch
from ringloom.values.slots import Ciphertext
from ringloom.values.storage import Resident
from ringloom.values.value import check_tensor, common_key_id


def block_compilations(compilation: Compilation) -> list[Compilation]:
    """Return a Compilation for each kind of block, or just `[compilation]` if it takes no table.

    The Program of a model of tables holds all the kinds side by side: each of its inputs is a tuple
    with an item for each kind, and so is its output.
    """
    program, interface = compilation.program, compilation.interface
    if not (interface and interface.blocks):
        return [compilation]
    parts = []
    for number, outputs in enumerate(program.outputs):
        inputs = {name: refs[number] for name, refs in program.inputs.items()}
        part = extracted(program, inputs, outputs)
        parts.append(replace(compilation, program=part, interface=None))
    return parts


@dataclass(frozen=True, eq=False, repr=False)
class TableExecutable(Executable):
    """An Executable that loops over the blocks of its tables.

    `parts` has an Executable for each kind of block, in the order of `interface.blocks`. A
    ciphertext that was encrypted for another input is refused, even if `link` had `strict=False`.
    """

    parts: tuple[Executable, ...] = ()

    @classmethod
    def of(cls, compilation: Compilation, parts: Sequence[Executable]) -> "TableExecutable":
        """Combine the linked results of `block_compilations(compilation)`."""
        manifest = replace(
            parts[0].manifest,
            choices=tuple(choice for part in parts for choice in part.manifest.choices),
            peak_bytes=max(part.manifest.peak_bytes for part in parts),
        )
        key_id = next(filter(None, (part.key_id for part in parts)), None)
        # A part that uses no key has no `key_id` of its own. It gets the other parts' `key_id`, so
        # that every part refuses inputs under another secret key.
        keyed_parts = tuple(replace(part, key_id=key_id) for part in parts)
        program, interface = compilation.program, compilation.interface
        return cls(program, manifest, _refuse_tensor_call, key_id, interface, parts=keyed_parts)

    def run(self, /, *inputs: Any, **named: Any) -> Any:
        """Run each block in turn, and return results with as many rows as the input tables."""
        interface, config = self._table_interface, self.program.config
        given, rows = self._checked_tables(inputs, named)
        block = block_for(interface, rows)
        part = self.parts[interface.blocks.index(block)]
        results: list[Ciphertext] = []
        for number in with_progress(range(block.count(rows)), "running"):
            operands = (self._block_operand(name, given[name], block, number) for name in given)
            made = leaves(part.run(*operands))
            if not results:
                results = [self._empty_result(at, x, rows) for at, x in enumerate(made)]
            for result, value in zip(results, made, strict=True):
                result.data[:, number] = value.data
        for result, port in zip(results, leaves(interface.outputs), strict=True):
            result.packing = port.tag(config.num_slots)
        remaining = iter(results)
        return map_leaves(lambda _: next(remaining), interface.outputs)

    def unpack(self, /, *inputs: Any, **named: Any) -> NoReturn:
        _refuse_tensor_call()

    def pack(self, tensors: Sequence[torch.Tensor], key_id: str | None) -> NoReturn:
        _refuse_tensor_call()

    def check_inputs(self, inputs: Sequence[Any]) -> None:
        self._checked_tables(inputs, {})

    @property
    def _table_interface(self) -> Interface:
        assert self.interface is not None
        return self.interface

    def _checked_tables(
        self, inputs: Sequence[Any], named: dict[str, Any]
    ) -> tuple[dict[str, Any], int]:
        """Return the checked inputs by name, in the Interface's order, and the number of rows."""
        ports = self._table_interface.inputs
        found = self._inputs_by_name(list(ports), inputs, named)
        encrypted = (found[name] for name, port in ports.items() if port.is_encrypted)
        common_key_id(self.program.config, encrypted, "run")
        given: dict[str, Any] = {}
        for name, port in ports.items():
            path = f"run: input {printable(name)}"
            if port.is_encrypted:
                given[name] = self._checked_ciphertext(name, found[name], path)
            else:
                given[name] = port.admit(found[name], path)
        rows = {name: given[name].rows for name, port in ports.items() if port.is_table}
        if len(set(rows.values())) > 1:
            raise StateError(f"run: the tables need equally many rows, found {rows}")
        return given, next(iter(rows.values()))

    def _checked_ciphertext(self, name: str, value: Ciphertext, path: str) -> Ciphertext:
        """Check the encrypted input `name`, and return it with its tensor loaded."""
        interface = self._table_interface
        OnMismatch.REFUSE.check("run", value.purpose, interface.input_purposes[name])
        lacks_rows = interface.inputs[name].is_table and not value.rows
        if lacks_rows or value.packing != input_tag(interface, name):
            remedy = advice(python="Client(interface).encrypt", command="`ringloom encrypt`")
            raise StateError(
                f"{path} is not packed into its slots as this model of tables reads them. Encrypt "
                f"it with {remedy}"
            )
        if value.type != (expected := input_type(interface, name, value.rows)):
            raise StateError(f"{path} must be {expected.describe()}, found {value.type.describe()}")
        # A sharded or evicted value is loaded once here, and not again for each block.
        data = value.data
        check_tensor(value.config, value.type, data, path)
        return Ciphertext(value.config, value.type, Resident(data), value.key_id, rows=value.rows)

    def _block_operand(self, name: str, value: Any, block: Block, number: int) -> Any:
        """Return block `number` of a table. Any other input is the same for every block."""
        if not self._table_interface.inputs[name].is_table:
            return value
        part = Resident(value.data[:, number])
        return Ciphertext(value.config, block.inputs[name], part, value.key_id)

    def _empty_result(self, number: int, first: Ciphertext, rows: int) -> Ciphertext:
        """Allocate result `number` for all `rows`, given the first block's result as a pattern."""
        interface, config = self._table_interface, first.config
        state = block_for(interface, rows).table_type(first.type, rows)
        data = torch.empty(state.shape(config), dtype=config.dtype, device=first.device)
        purpose = interface.result_purposes[number]
        return Ciphertext(config, state, Resident(data), first.key_id, purpose=purpose, rows=rows)


def _refuse_tensor_call(*tensors: Any) -> NoReturn:
    raise StateError(
        "a model of tables takes any number of rows, so its tensors have no fixed shapes. Use "
        "`run`. For CUDA graphs, link it with the runner 'cudagraph'"
    )
