"""Unique names, called symbols, for the materials (weights and keys) of a Program."""

from collections import Counter
from collections.abc import Iterable


class Symbols:
    """Hands out symbols that differ from each other and from those in `taken`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken, self._counts = set(taken), Counter[str]()

    def new(self, stem: str) -> str:
        """Reserve and return the first unused one of `stem`, `stem.1`, `stem.2` and so on."""
        symbol = stem
        while symbol in self._taken:
            self._counts[stem] += 1
            symbol = f"{stem}.{self._counts[stem]}"
        self._taken.add(symbol)
        return symbol
