"""The contents of a block of memory that is written in parts, as by `out[i] = y`."""

import torch

from ringloom.compile.frontend.tracing.trace import Trace
from ringloom.ir import Ref

Piece = Ref | torch.Tensor


class Patchwork:
    """Knows which element of which piece each place holds. Places are those of a `Layout`.

    Only a read emits operations, and only on the pieces that it meets. A loop that fills a tensor
    therefore costs no more than `torch.cat` of its parts.
    """

    def __init__(self, places: torch.Tensor, whole: Piece) -> None:
        size = int(places.max()) + 1
        self._pieces: list[Piece] = []
        self._owners = torch.zeros(size, dtype=torch.long)
        self._positions = torch.zeros(size, dtype=torch.long)
        self.write(places, whole)

    def write(self, places: torch.Tensor, piece: Piece) -> None:
        self._owners[places.flatten()] = len(self._pieces)
        self._positions[places.flatten()] = torch.arange(places.numel())
        self._pieces.append(piece)

    def read(self, t: Trace, places: torch.Tensor) -> Ref:
        owners, order = self._owners[places.flatten()].sort(stable=True)
        numbers, counts = torch.unique_consecutive(owners, return_counts=True)
        if len(numbers) == 1:
            return t.operand(_part(t, self._pieces[int(numbers)], self._positions[places]))
        positions = torch.split(self._positions[places.flatten()[order]], counts.tolist())
        parts = (
            _part(t, self._pieces[number], at)
            for number, at in zip(numbers.tolist(), positions, strict=True)
        )
        joined = t.emit("cat", *parts, axis=0)
        return t.gather(joined, order.argsort().view(places.shape).double() + 1)


def _part(t: Trace, piece: Piece, positions: torch.Tensor) -> Piece:
    if isinstance(piece, Ref):
        return t.gather(piece, positions.double() + 1)
    return piece.flatten()[positions]
