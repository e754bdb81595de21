"""Paths as callers hold them: strings, bytes and path objects."""

import os
from pathlib import Path

from ringloom.errors import ParameterError

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def as_given_path(path: PathLike) -> Path:
    """Leave links unresolved, since one such as /dev/stdin may lead to a pipe with no name."""
    try:
        text = os.fsdecode(path)
    except TypeError as error:
        raise ParameterError(f"expected a path, found {type(path).__name__}: {error}") from None
    if "\0" in text:
        raise ParameterError(f"expected a path, found {text!r}, which has a null character")
    return Path(text)


def as_path(path: PathLike) -> Path:
    """Resolve links, so that a write replaces the file that a link leads to."""
    return Path(os.path.realpath(as_given_path(path)))
