"""Writes files atomically, so that a path holds either its old contents or all of the new ones.

A file is first written into a private temporary folder beside its destination and synced to disk.
Only then is it moved to the destination, where a full disk or a killed process thus never leaves a
partial file.
"""

import contextlib
import errno
import functools
import os
import secrets
import shutil
import signal
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ringloom.errors import advice

T = TypeVar("T")

_TERMINATION_SIGNALS = [item for item in signal.Signals if item.name in ("SIGTERM", "SIGHUP")]


@dataclass(frozen=True)
class NewFile:
    """A file that is to be written at `path`.

    `fill(temporary)` must write the contents to the temporary path that it is given. A `secret`
    file is readable only by its owner.
    """

    path: Path
    fill: Callable[[Path], object]
    secret: bool = False


def filling_with(data: bytes) -> Callable[[Path], int]:
    """Return a `fill` function for `NewFile` or `write_atomically` that writes `data`."""
    return functools.partial(Path.write_bytes, data=data)


def write_atomically(
    path: Path, fill: Callable[[Path], T], *, secret: bool = False, overwrite: bool = False
) -> T:
    """Write one file atomically, and return what `fill` returned.

    `fill` and `secret` are as in `NewFile`. An existing file raises `FileExistsError`, unless
    `overwrite` is set.
    """
    results: list[T] = []
    file = NewFile(path, lambda temporary: results.append(fill(temporary)), secret)
    write_together([file], overwrite=overwrite)
    return results[0]


def write_together(files: Sequence[NewFile], *, overwrite: bool) -> None:
    """Write several files, and move them into place only when all of them are on disk.

    A failure while writing therefore changes no destination. Without `overwrite`, a destination
    that already exists raises `FileExistsError`, and the files that this call has already moved
    into place are removed again.
    """
    move = os.replace if overwrite else _move_unless_exists
    with termination_deferred(), contextlib.ExitStack() as cleanup:
        temporaries = [_write_temporary(file, cleanup) for file in files]
        try:
            for file, temporary in zip(files, temporaries, strict=True):
                with _errors_naming(file.path):
                    move(temporary, file.path)
        except OSError:
            if not overwrite:
                for moved in files[: files.index(file)]:
                    moved.path.unlink()
            raise
        cleanup.close()
        for folder in {file.path.parent for file in files}:
            sync_folder(folder)


def sync_folder(folder: Path) -> None:
    """Flush a folder's entries to disk, so that files just added to it survive a power cut.

    A folder with write permission but no read permission cannot be opened, and is skipped.
    """
    with contextlib.suppress(PermissionError):
        _sync(folder)


def _write_temporary(file: NewFile, cleanup: contextlib.ExitStack) -> Path:
    """Write and sync `file` in a temporary folder beside `file.path`, and return the path written.

    Closing `cleanup` removes the temporary folder.
    """
    folder = file.path.with_name(f".ringloom-{secrets.token_hex(8)}.tmp")
    temporary = folder / "contents"
    with _errors_naming(file.path):
        permissions = _mode_for_replacing(file.path)
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.mkdir(0o700)
        temporary.touch(0o600 if file.secret else permissions)
        # The umask may have removed permissions, even the owner's permission to write. If so, that
        # permission is added while the file is filled, and `_sync` removes it again.
        mode = _mode_of(temporary)
        if not mode & stat.S_IWUSR:
            temporary.chmod(mode | stat.S_IWUSR)
        file.fill(temporary)
        _sync(temporary, mode)
    return temporary


def _sync(path: Path, mode: int | None = None) -> None:
    """Flush a file or folder to disk, after setting its permissions to `mode` if that is given."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if mode is not None and mode != _mode_of(path):
            path.chmod(mode)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _mode_of(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def _mode_for_replacing(path: Path) -> int:
    """Return the permissions for a new file at `path`: those of the file it replaces, or 0o666.

    The umask is not applied yet. Raises `OSError` if `path` exists but is not a regular file.
    """
    if not path.exists():
        return 0o666
    # Renaming a file onto a device or a pipe would destroy that device or pipe.
    if not path.is_file():
        raise OSError(errno.EISDIR if path.is_dir() else errno.EINVAL, "Not a regular file")
    return _mode_of(path)


def _move_unless_exists(temporary: Path, path: Path) -> None:
    """Give the temporary file the name `path`, or raise `FileExistsError` if that name is taken.

    This makes a hard link, which fails atomically where a rename would replace the existing file.
    Without hard links, it checks that the name is free and then renames, which is not atomic.
    """
    try:
        os.link(temporary, path)
    except OSError as error:
        # These two codes mean that the file system has no hard links.
        if error.errno not in (errno.EPERM, errno.ENOTSUP):
            raise
        if path.exists():
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        os.replace(temporary, path)


@contextlib.contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    """Make each `OSError` from the block name `path`, rather than the temporary file."""
    try:
        yield
    except FileExistsError as error:
        remedy = advice(python="pass overwrite=True to replace it", command="choose another name")
        raise FileExistsError(error.errno, f"{error.strerror}; {remedy}", str(path)) from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextlib.contextmanager
def termination_deferred() -> Iterator[None]:
    """Delay Ctrl-C, SIGTERM and SIGHUP until the block has ended, and then deliver them.

    This lets a write finish and remove its temporary files. A signal that the program ignores, or
    handles itself, is not delayed. Nothing is delayed outside the main thread, since only that
    thread can install handlers.
    """
    received_signals: list[int] = []
    default_handlers = dict.fromkeys(_TERMINATION_SIGNALS, signal.SIG_DFL) | {
        signal.SIGINT: signal.default_int_handler
    }
    in_main_thread = threading.current_thread() is threading.main_thread()
    delayed_signals = [
        item
        for item in default_handlers
        if in_main_thread and signal.getsignal(item) is default_handlers[item]
    ]
    try:
        for item in delayed_signals:
            signal.signal(item, lambda number, frame: received_signals.append(number))
        yield
    finally:
        for item in delayed_signals:
            signal.signal(item, default_handlers[item])
        for number in received_signals:
            signal.raise_signal(number)
