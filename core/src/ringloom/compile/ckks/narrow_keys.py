"""The pass that shrinks each evaluation key to the depths at which it is used."""

from dataclasses import dataclass

from ringloom.compile.materials import serving_part
from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Rewriter
from ringloom.ir import Compilation, Node, Report
from ringloom.ir.structure import leaves
from ringloom.ops.bootstrapping.operation import bootstrap, recipe_of
from ringloom.values import types

_NARROWABLE_KEY_TYPES = (
    types.RelinearizationKeyType,
    types.RotationKeyType,
    types.ConjugationKeyType,
)


@dataclass(frozen=True)
class NarrowKeys:
    """Shrinks each evaluation key to serve only from the smallest depth at which it is used.

    A key made for one depth serves that depth and all greater ones. A key for a greater depth has
    fewer limbs and may have fewer digits, so the client makes and sends less. If a key's tensor is
    already bound, it is replaced by a view of the limbs and digits that are still needed.

    The pass works on CKKS operations, and should follow every pass that changes where keys are
    used. The report's `keys` counts all the keys, and its `decisions` list those that shrank.
    """

    def __call__(self, compilation: Compilation) -> Outcome:
        program, config = compilation.program, compilation.program.config
        keys = {
            ref.index: ref
            for ref in program.materials.values()
            if isinstance(ref.type, _NARROWABLE_KEY_TYPES)
        }
        first_depths = {
            ref.index: ref.type.depth for ref in leaves(program.outputs) if ref.index in keys
        }
        for node in program.operations:
            for ref in (ref for ref in node.operands if ref.index in keys):
                depth = _first_depth(node, ref.type)
                first_depths[ref.index] = min(first_depths.get(ref.index, depth), depth)
        new, decisions = Rewriter(compilation), []
        for symbol, ref in program.materials.items():
            if ref.index in first_depths and first_depths[ref.index] > ref.type.depth:
                step = [ref.type.step] if isinstance(ref.type, types.RotationKeyType) else []
                narrow = ref.type.of(config, first_depths[ref.index], *step)
                if (data := compilation.material_bindings.get(symbol)) is not None:
                    if getattr(data, "shape", None) != ref.type.shape(config):
                        continue  # Linking reports a binding of the wrong shape.
                    new.bindings[symbol] = serving_part(data, narrow)
                new[ref] = new.builder.material(symbol, narrow)
                decisions.append(f"{symbol!r}: {narrow.describe()}")
        result = new.rewrite(lambda node: None) if decisions else compilation
        return result, Report(
            stats={"keys": len(program.required_keys)}, decisions=tuple(decisions)
        )


def _first_depth(node: Node, key: types.SwitchingKeyType) -> int:
    """Return the smallest depth at which `node` uses `key`.

    If that is unknown, return the key's own depth, so that the key does not shrink.
    """
    if node.operation is bootstrap:
        uses = (wanted.depth for wanted in recipe_of(node).required_keys if wanted.name == key.name)
        return next(uses, key.depth)
    x = node.operands[0].type
    is_known = node.name.startswith("ckks.") and isinstance(x, types.CiphertextType)
    return x.depth if is_known else key.depth
