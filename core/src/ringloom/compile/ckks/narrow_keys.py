"""Asks for each key only from the first depth at which it is used, which makes it smaller."""

from dataclasses import dataclass

from ringloom.compile.materials import serving_part
from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Rewriter
from ringloom.ir import Compilation, Node, Report
from ringloom.ir.structure import leaves
from ringloom.ops.bootstrapping.operation import bootstrap, recipe_of
from ringloom.values import types

_NARROWED = (types.RelinearizationKeyType, types.RotationKeyType, types.ConjugationKeyType)


@dataclass(frozen=True)
class NarrowKeys:
    def __call__(self, compilation: Compilation) -> Outcome:
        program, config = compilation.program, compilation.program.config
        keys = {
            ref.index: ref for ref in program.materials.values() if isinstance(ref.type, _NARROWED)
        }
        first = {ref.index: ref.type.depth for ref in leaves(program.outputs) if ref.index in keys}
        for node in program.operations:
            for ref in (ref for ref in node.operands if ref.index in keys):
                depth = _first_depth(node, ref.type)
                first[ref.index] = min(first.get(ref.index, depth), depth)
        new, decisions = Rewriter(compilation), []
        for symbol, ref in program.materials.items():
            if ref.index in first and first[ref.index] > ref.type.depth:
                step = [ref.type.step] if isinstance(ref.type, types.RotationKeyType) else []
                narrow = ref.type.of(config, first[ref.index], *step)
                if (data := compilation.material_bindings.get(symbol)) is not None:
                    if getattr(data, "shape", None) != ref.type.shape(config):
                        continue  # for linking to report
                    new.bindings[symbol] = serving_part(data, narrow)
                new[ref] = new.builder.material(symbol, narrow)
                decisions.append(f"{symbol!r}: {narrow.describe()}")
        result = new.rewrite(lambda node: None) if decisions else compilation
        return result, Report(
            stats={"keys": len(program.required_keys)}, decisions=tuple(decisions)
        )


def _first_depth(node: Node, key: types.SwitchingKeyType) -> int:
    """Return the earliest depth at which a node uses a key."""
    if node.operation is bootstrap:
        uses = (wanted.depth for wanted in recipe_of(node).required_keys if wanted.name == key.name)
        return next(uses, key.depth)
    x = node.operands[0].type
    is_known = node.name.startswith("ckks.") and isinstance(x, types.CiphertextType)
    return x.depth if is_known else key.depth
