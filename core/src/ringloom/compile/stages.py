"""Labels an error with the stage of compilation that raised it, such as capture or one pass."""

import contextlib
from collections.abc import Iterator

from ringloom.errors import RingloomError
from ringloom.ir import Compilation


@contextlib.contextmanager
def stage(
    name: str,
    last_good: Compilation | None = None,
    *,
    already_named: tuple[type[RingloomError], ...] = (),
) -> Iterator[None]:
    """Label any RingloomError from the `with` block as coming from the stage `name`.

    The error gets `name` as its `stage` and `last_good` as its `compilation`, and its message gets
    the prefix `name: `. Errors of the classes in `already_named` get no prefix, because the code in
    the block writes it for them. If stages are nested, only the innermost one labels the error.
    """
    try:
        yield
    except RingloomError as error:
        if error.stage is None:
            error.stage, error.compilation = name, last_good
            if not isinstance(error, already_named):
                error.args = (f"{name}: {error}",)
        raise
