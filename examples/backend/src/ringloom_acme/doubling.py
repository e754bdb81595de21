"""An operation of the plugin's own, and a pass that brings it into Programs."""

from ringloom.plugin import (
    Builder,
    CiphertextType,
    CkksConfig,
    Compilation,
    Node,
    Ref,
    Rewriter,
    operation,
)


@operation("acme.double", in_place=True)
def double(config: CkksConfig, x: CiphertextType) -> CiphertextType:
    """x + x."""
    return x


@double.expands
def _(b: Builder, x: Ref) -> tuple[Ref, ...]:
    return b.emit("rns.add", [x, x])


def find_doubles(compilation: Compilation) -> Compilation:
    new = Rewriter(compilation)

    def rule(node: Node) -> Ref | None:
        if node.name == "ckks.add" and node.operands[0] is node.operands[1]:
            return double(new.builder, new[node.operands[0]])
        return None

    return new.rewrite(rule)
