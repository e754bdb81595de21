"""Converts a path argument, which may be a string, bytes or a path object, to a `Path`."""

import os
from pathlib import Path

from ringloom.errors import ParameterError

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def as_given_path(path: PathLike) -> Path:
    """Return a path argument as a `Path`, without resolving symbolic links.

    Use this for reading, since a link such as `/dev/stdin` may lead to a pipe that has no path.
    """
    try:
        text = os.fsdecode(path)
    except TypeError as error:
        raise ParameterError(f"expected a path, found {type(path).__name__}: {error}") from None
    if "\0" in text:
        raise ParameterError(f"expected a path, found {text!r}, which has a null character")
    return Path(text)


def as_path(path: PathLike) -> Path:
    """Return a path argument as an absolute `Path`, with symbolic links resolved.

    Use this for writing, so that the file behind a link is replaced and the link is kept.
    """
    return Path(os.path.realpath(as_given_path(path)))
