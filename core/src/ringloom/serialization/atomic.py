"""Writes that leave the old file or the new one, whatever happens on the way."""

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

_TERMINATING = [item for item in signal.Signals if item.name in ("SIGTERM", "SIGHUP")]


@dataclass(frozen=True)
class NewFile:
    """A file to write. `fill(temporary)` writes its contents to a path in a private folder."""

    path: Path
    fill: Callable[[Path], object]
    secret: bool = False


def filling_with(data: bytes) -> Callable[[Path], int]:
    return functools.partial(Path.write_bytes, data=data)


def write_atomically(
    path: Path, fill: Callable[[Path], T], *, secret: bool = False, overwrite: bool = False
) -> T:
    """Write one file, and return what `fill` returned."""
    results: list[T] = []
    file = NewFile(path, lambda temporary: results.append(fill(temporary)), secret)
    write_together([file], overwrite=overwrite)
    return results[0]


def write_together(files: Sequence[NewFile], *, overwrite: bool) -> None:
    """Write and sync all the files under temporary names, and only then name them, in order.

    So a failed write changes nothing. Without `overwrite`, neither does a name that is taken.
    """
    with termination_deferred(), contextlib.ExitStack() as cleanup:
        temporaries = [_staged(file, cleanup) for file in files]
        try:
            for file, temporary in zip(files, temporaries, strict=True):
                with _errors_about(file.path):
                    (os.replace if overwrite else _claim)(temporary, file.path)
        except OSError:
            for named in files[: files.index(file)] if not overwrite else ():
                named.path.unlink()
            raise
        cleanup.close()
        for folder in {file.path.parent for file in files}:
            sync_folder(folder)


def sync_folder(folder: Path) -> None:
    """A folder that may be written but not read cannot be opened, so it is left to the system."""
    with contextlib.suppress(PermissionError):
        _sync(folder)


def _staged(file: NewFile, cleanup: contextlib.ExitStack) -> Path:
    """Write the contents in a temporary folder beside the file, and return their path there."""
    folder = file.path.with_name(f".ringloom-{secrets.token_hex(8)}.tmp")
    temporary = folder / "contents"
    with _errors_about(file.path):
        allowed = _mode_to_keep(file.path)
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        folder.mkdir(0o700)
        temporary.touch(0o600 if file.secret else allowed)
        mode = _mode(temporary)  # which the umask has narrowed
        if not mode & stat.S_IWUSR:
            temporary.chmod(mode | stat.S_IWUSR)
        file.fill(temporary)
        _sync(temporary, mode)
    return temporary


def _sync(path: Path, mode: int | None = None) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if mode is not None and mode != _mode(path):
            path.chmod(mode)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def _mode_to_keep(path: Path) -> int:
    if not path.exists():
        return 0o666
    if not path.is_file():  # which a rename would destroy, be it a device or a pipe
        raise OSError(errno.EISDIR if path.is_dir() else errno.EINVAL, "Not a regular file")
    return _mode(path)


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


@contextlib.contextmanager
def _errors_about(path: Path) -> Iterator[None]:
    """Name the caller's path in an error, rather than the temporary one."""
    try:
        yield
    except FileExistsError as error:
        remedy = advice(python="pass overwrite=True to replace it", command="choose another name")
        raise FileExistsError(error.errno, f"{error.strerror}; {remedy}", str(path)) from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextlib.contextmanager
def termination_deferred() -> Iterator[None]:
    """Hold back Ctrl-C, SIGTERM and SIGHUP until the block has named its files and tidied up.

    Only the main thread can set handlers. A handler of the program's own stays in place.
    """
    received: list[int] = []
    defaults = dict.fromkeys(_TERMINATING, signal.SIG_DFL) | {
        signal.SIGINT: signal.default_int_handler
    }
    in_main_thread = threading.current_thread() is threading.main_thread()
    held = [
        item for item in defaults if in_main_thread and signal.getsignal(item) is defaults[item]
    ]
    try:
        for item in held:
            signal.signal(item, lambda number, frame: received.append(number))
        yield
    finally:
        for item in held:
            signal.signal(item, defaults[item])
        for number in received:
            signal.raise_signal(number)
