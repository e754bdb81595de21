"""`UNCHOSEN`, the placeholder in `Program.config` until the compiler has chosen parameters.

A Program that was captured from PyTorch has no CKKS parameters yet. Test for that with
`if program.config`. Unlike None, the placeholder gives a helpful error to code that omits the test.
"""

from typing import NoReturn, cast

from ringloom.config.parameters import CkksConfig
from ringloom.errors import StateError


class _Unchosen:
    """An object that tests false. Reading any public attribute of it raises a `StateError`."""

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise StateError("the Program has no CKKS parameters yet. fc.lower chooses them")

    def __reduce__(self) -> str:
        # A string makes pickle and copy keep the one global object of that name.
        return "UNCHOSEN"

    def __repr__(self) -> str:
        return "no parameters yet"


UNCHOSEN = cast(CkksConfig, _Unchosen())
