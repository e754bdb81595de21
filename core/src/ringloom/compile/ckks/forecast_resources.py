"""Reports what a Program will need, before any key is made."""

from dataclasses import dataclass

from ringloom.backend.constants import ENCODINGS
from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import last_uses
from ringloom.ir import Compilation, Report


@dataclass(frozen=True)
class ForecastResources:
    """Bytes are those in memory. A backend's scratch, and a composite's parts, come on top."""

    def __call__(self, compilation: Compilation) -> Outcome:
        program, config = compilation.program, compilation.program.config
        live = {ref.index: ref.type.nbytes(config) for ref in program.input_refs}
        encoded, held, dying = 0, sum(live.values()), last_uses(program)
        peak = held
        for at, node in enumerate(program.operations):
            sizes = {ref.index: ref.type.nbytes(config) for ref in node.results}
            if node.operation in ENCODINGS:
                encoded += sum(sizes.values())
            else:
                live |= sizes
                held += sum(sizes.values())
            peak = max(peak, held)
            held -= sum(live.pop(index, 0) for index in dying.get(at, ()))
        keys = sum(key.nbytes(config) for key in program.required_keys)
        stats = {
            "error": compilation.interface and compilation.interface.error_bound,
            "keys": len(program.required_keys),
            "key_bytes": keys,
            "weight_bytes": encoded,
            "ciphertext_bytes": peak,
            "memory_bytes": keys + encoded + peak,
        }
        return compilation, Report(stats=stats)
