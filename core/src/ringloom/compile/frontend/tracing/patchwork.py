"""Records the contents of a tensor that is written in parts, as by `out[i] = y`."""

import torch

from ringloom.compile.frontend.tracing.trace import Trace
from ringloom.ir import Ref

Piece = Ref | torch.Tensor


class Patchwork:
    """The contents of a block of memory, as a patchwork of the pieces that were written to it.

    A piece is a value of the Program or a constant tensor, and a place is an offset into the block,
    counted in elements. For each place, two tables store which piece was written there last, and
    which element of that flattened piece it was. The constructor makes the first write: `whole` is
    the tensor's initial value, and `places` has the place of each of its elements.

    A write only updates those tables. A read emits operations, and only for the pieces that it
    touches. So a loop that fills a tensor costs no more than `torch.cat` of its parts.
    """

    def __init__(self, places: torch.Tensor, whole: Piece) -> None:
        size = int(places.max()) + 1
        self._pieces: list[Piece] = []
        self._piece_at = torch.zeros(size, dtype=torch.long)
        self._position_at = torch.zeros(size, dtype=torch.long)
        self.write(places, whole)

    def write(self, places: torch.Tensor, piece: Piece) -> None:
        """Record that the elements of `piece` are written to these places, in order."""
        self._piece_at[places.flatten()] = len(self._pieces)
        self._position_at[places.flatten()] = torch.arange(places.numel())
        self._pieces.append(piece)

    def read(self, trace: Trace, places: torch.Tensor) -> Ref:
        """Emit and return a value that holds the contents of `places`, and has their shape.

        The elements are gathered from each piece, concatenated, and then put in the order of
        `places`. `Trace.gather` counts positions from 1, so 1 is added to those that it is given.
        """
        piece_numbers, order = self._piece_at[places.flatten()].sort(stable=True)
        numbers, counts = torch.unique_consecutive(piece_numbers, return_counts=True)
        if len(numbers) == 1:
            return trace.operand(
                _elements_of(trace, self._pieces[int(numbers)], self._position_at[places])
            )
        positions = torch.split(self._position_at[places.flatten()[order]], counts.tolist())
        parts = (
            _elements_of(trace, self._pieces[number], at)
            for number, at in zip(numbers.tolist(), positions, strict=True)
        )
        joined = trace.emit("cat", *parts, axis=0)
        return trace.gather(joined, order.argsort().view(places.shape).double() + 1)


def _elements_of(trace: Trace, piece: Piece, positions: torch.Tensor) -> Piece:
    """Return the elements of a flattened piece at these positions, which count from 0."""
    if isinstance(piece, Ref):
        return trace.gather(piece, positions.double() + 1)
    return piece.flatten()[positions]
