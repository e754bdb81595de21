"""The parameters of a Program that has none yet."""

from typing import NoReturn, cast

from ringloom.config.parameters import CkksConfig
from ringloom.errors import StateError


class _Unchosen:
    """Is false, and refuses every question with the remedy."""

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise StateError("the Program has no CKKS parameters yet. fc.lower chooses them")

    def __reduce__(self) -> str:
        return "UNCHOSEN"

    def __repr__(self) -> str:
        return "no parameters yet"


UNCHOSEN = cast(CkksConfig, _Unchosen())
