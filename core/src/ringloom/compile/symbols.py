"""Names for the materials that a front end or a pass adds."""

from collections import Counter
from collections.abc import Iterable


class Symbols:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken, self._counts = set(taken), Counter[str]()

    def new(self, stem: str) -> str:
        """Take the first of `stem`, `stem.1`, `stem.2` and so on that is free."""
        symbol = stem
        while symbol in self._taken:
            self._counts[stem] += 1
            symbol = f"{stem}.{self._counts[stem]}"
        self._taken.add(symbol)
        return symbol
