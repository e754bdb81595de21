"""Writes that leave the old file or the new one, whatever happens on the way."""

import errno
import os
import secrets
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ringloom.errors import ParameterError

PathLike = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def as_path(path: PathLike) -> Path:
    try:
        return Path(os.path.realpath(os.fsdecode(path)))
    except (TypeError, ValueError) as error:
        raise ParameterError(f"expected a path, found {type(path).__name__}: {error}") from None


def write_atomically(path: Path, parts: Iterable[Any], *, secret: bool, overwrite: bool) -> None:
    """Write and sync a temporary file beside `path`, and only then give it that name."""
    temporary = path.with_name(f".ringloom-{secrets.token_hex(8)}.tmp")
    try:
        kept = _mode_to_keep(path)
        mode = 0o600 if secret else kept
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        if overwrite:
            os.replace(temporary, path)
        else:
            _claim(temporary, path)
    except OSError as error:
        remedy = "; pass overwrite=True to replace it" * (error.errno == errno.EEXIST)
        raise OSError(error.errno, f"{error.strerror}{remedy}", str(path)) from None
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _mode_to_keep(path: Path) -> int:
    if not path.exists():
        return 0o666
    if not path.is_file():  # which a rename would destroy, be it a device or a pipe
        raise OSError(errno.EISDIR if path.is_dir() else errno.EINVAL, "Not a regular file")
    return stat.S_IMODE(path.stat().st_mode)


def _claim(temporary: Path, path: Path) -> None:
    """Unlike a rename, a link fails if the name is taken."""
    try:
        os.link(temporary, path)
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOTSUP):  # a file system without links
            raise
        if path.exists():
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        os.replace(temporary, path)
