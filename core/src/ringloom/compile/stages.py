"""Labels an error with the stage that it came from."""

import contextlib
from collections.abc import Iterator

from ringloom.errors import RingloomError
from ringloom.ir import Compilation


@contextlib.contextmanager
def stage(name: str, last_good: Compilation | None = None) -> Iterator[None]:
    """The innermost stage is the one that an error keeps."""
    try:
        yield
    except RingloomError as error:
        if error.stage is None:
            error.stage, error.compilation = name, last_good
            error.args = (str(error) if str(error).startswith(name) else f"{name}: {error}",)
        raise
