"""Reads and writes the files and pipes that are named on the command line.

The name `-` means standard input or output. A command checks its output names before it does any
work, and never replaces a file that may hold a key.
"""

import errno
import io
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import torch

from ringloom.cli.csv_input import read_csv
from ringloom.cli.csv_options import DEFAULT_CSV, CsvOptions, load_pandas
from ringloom.cli.csv_output import csv_bytes
from ringloom.client import in_result_structure
from ringloom.errors import FormatError, MaterialError, ParameterError, printable
from ringloom.ir import Interface
from ringloom.ir.port import Port
from ringloom.ir.structure import leaves
from ringloom.serialization import load_value
from ringloom.serialization.atomic import NewFile, filling_with, write_together
from ringloom.serialization.container import Contents
from ringloom.serialization.inspection import may_hold_keys
from ringloom.serialization.paths import as_path
from ringloom.serialization.sources import Origin, Stream, name_of
from ringloom.values.slots import Ciphertext

STANDARD_STREAM = "-"

# These are suffixes of formats that the commands do not read, each with advice on converting it.
_ARRAY_ADVICE = {
    ".npz": "Save one of its arrays with numpy.save",
    ".pt": "Save the tensor with numpy.save(path, tensor.numpy())",
    ".pth": "Save the tensor with numpy.save(path, tensor.numpy())",
    ".xlsx": "Save the sheet as CSV",
    ".xls": "Save the sheet as CSV",
    ".ods": "Save the sheet as CSV",
}
# An output name with one of these suffixes is refused, since results are not written that way.
_OTHER_FORMATS = {*_ARRAY_ADVICE, ".json", ".parquet", ".pkl", ".h5", ".safetensors"}


@dataclass(frozen=True)
class Output:
    """The contents to write to the file or pipe `name`. Only its owner can read a `secret` file."""

    name: str
    contents: Contents | bytes
    secret: bool = False


def origin_of(name: str) -> Origin:
    """Return a file name as the loaders take it: unchanged, or standard input for `-`."""
    return Stream(sys.stdin.buffer, "standard input") if name == STANDARD_STREAM else name


def require_type(value: Any, kind: type, name: str) -> Any:
    """Return `value`, which was read from the file `name`, or raise if it is not a `kind`."""
    if not isinstance(value, kind):
        found = type(value).__name__
        raise FormatError(f"{name_of(origin_of(name))}: expected {kind.__name__}, found {found}")
    return value


def read_input(name: str, port: Port, options: CsvOptions = DEFAULT_CSV) -> Any:
    """Read a .npy or CSV file as the value of the model's input that `port` describes."""
    if not options.is_csv(name) or Path(name).suffix.lower() in _ARRAY_ADVICE:
        return read_array(name)
    return read_csv(_read_bytes(name), name_of(origin_of(name)), port, options)


def read_results(names: Sequence[str], interface: Interface) -> Any:
    """Read the files that `run` wrote, and nest their ciphertexts like the model's results."""
    replies = [
        require_type(value, Ciphertext, name)
        for name in names
        for value in leaves(load_value(origin_of(name)))
    ]
    if len(replies) != (count := len(leaves(interface.outputs))):
        raise ParameterError(f"the model has {count} results, found {len(replies)} in the files")
    return in_result_structure(interface, replies)


def read_array(name: str) -> Any:
    """Return the array in a .npy file.

    A regular file is memory-mapped, so that an array of the wrong shape can be refused without
    being read.
    """
    try:
        if name != STANDARD_STREAM and Path(name).is_file():
            return np.lib.format.open_memmap(name, mode="r")
        return np.lib.format.read_array(io.BytesIO(_read_bytes(name)), allow_pickle=False)
    except (ValueError, OverflowError, SyntaxError, TokenError, MemoryError) as error:
        suffix = Path(name).suffix.lower()
        if suffix in _ARRAY_ADVICE:
            cause = f"this command does not read {suffix} files. {_ARRAY_ADVICE[suffix]}"
        else:
            cause = printable(str(error))
            if suffix != ".npy":
                cause += ". If it is CSV, pass --csv"
        raise FormatError(
            f"{name_of(origin_of(name))} is no .npy file of numbers: {cause}"
        ) from None


def result_bytes(
    name: str, tensor: torch.Tensor, port: Port, options: CsvOptions = DEFAULT_CSV
) -> bytes:
    """Return a decrypted result as the bytes to write to the file `name`.

    The format is CSV if the name's suffix or `options` say so, and otherwise .npy.
    """
    if options.is_csv(name):
        return csv_bytes(tensor.numpy(), port, options, tabs=Path(name).suffix.lower() == ".tsv")
    return array_bytes(tensor)


def array_bytes(tensor: torch.Tensor) -> bytes:
    """Return a tensor as the bytes of a .npy file."""
    buffer = io.BytesIO()
    np.save(buffer, tensor.numpy())
    return buffer.getvalue()


def check_array_names(names: Sequence[str], options: CsvOptions = DEFAULT_CSV) -> None:
    """Refuse an output name whose suffix implies a format other than .npy or CSV.

    If an output is CSV, this also checks that pandas is installed.
    """
    for name in names:
        suffix = Path(name).suffix.lower()
        if suffix in _OTHER_FORMATS or (suffix == ".txt" and not options.is_csv(name)):
            raise ParameterError(
                f"{printable(name)}: results are written as .npy or CSV files, and not as "
                f"{suffix}. Choose a name that ends in .npy, .csv or .tsv"
            )
        if options.is_csv(name):
            load_pandas()


def is_existing_file(name: str) -> bool:
    """Return whether `name` exists and is not a pipe, a device or standard output."""
    return not _is_stream(name) and Path(name).exists()


def refuse_existing(names: Sequence[str]) -> None:
    """Raise `FileExistsError` if any of the names is an existing file."""
    for name in filter(is_existing_file, names):
        raise OSError(errno.EEXIST, "File exists; remove it, or choose another name", name)


def check_output_count(outputs: Sequence[str], count: int) -> None:
    """Raise `ParameterError` unless `--output` was given exactly `count` times."""
    if len(outputs) != count:
        raise ParameterError(f"expected --output {count} times, found {len(outputs)}")


def check_names(inputs: Sequence[str], outputs: Sequence[str], overwrite: bool) -> None:
    """Check that a command can use these input and output names, before it does any work.

    At most one input may be standard input. At most one output may be standard output, which must
    then not be a terminal. Each output file must differ from all other inputs and outputs, and lie
    in an existing folder. If the file exists, it needs `overwrite` and must hold no key.
    """
    if list(inputs).count(STANDARD_STREAM) > 1:
        raise ParameterError("only one file can come from standard input")
    if sum(map(_is_standard_output, outputs)) > 1:
        raise ParameterError("only one file can go to standard output")
    if any(map(_is_standard_output, outputs)) and sys.stdout.isatty():
        raise ParameterError("standard output is a terminal. Send it to a file or a pipe")
    files = [name for name in outputs if not _is_stream(name)]
    sources = {as_path(name) for name in inputs if name != STANDARD_STREAM}
    if len(set(map(as_path, files)) - sources) < len(files):
        raise ParameterError(
            "each output needs a file of its own, which is not one of the inputs; the outputs are "
            f"{', '.join(map(printable, files))}"
        )
    for name in files:
        _check_replaceable(name, overwrite)
        if not as_path(name).parent.is_dir():
            raise OSError(errno.ENOENT, "No such folder", str(Path(name).parent))


def write_outputs(outputs: Sequence[Output], overwrite: bool) -> None:
    """Write a command's outputs: first the pipes in order, and then all the files or none."""
    files = []
    for output in outputs:
        if _is_stream(output.name):
            _write_to_stream(output)
        else:
            files.append(output)
    # `check_names` made the same check, but a file may have appeared while the command worked.
    for output in files:
        _check_replaceable(output.name, overwrite)
    new = [NewFile(as_path(x.name), _filler(x.contents), x.secret) for x in files]
    write_together(new, overwrite=overwrite)


def _read_bytes(name: str) -> bytes:
    return sys.stdin.buffer.read() if name == STANDARD_STREAM else Path(name).read_bytes()


def _check_replaceable(name: str, overwrite: bool) -> None:
    """Raise if the file `name` exists, unless `overwrite` is set and the file holds no key."""
    if not Path(name).exists():
        return
    if may_hold_keys(name):
        raise MaterialError(
            f"{printable(name)} exists and may hold a key, which no command replaces. Choose "
            "another name"
        )
    if not overwrite:
        raise OSError(errno.EEXIST, "File exists; pass --overwrite to replace it", name)


def _is_standard_output(name: str) -> bool:
    """Return whether `name` is `-`, or a link to standard output such as `/dev/stdout`.

    Such a link may lead to a regular file that the shell has opened. That file must be written
    through standard output rather than replaced.
    """
    if name == STANDARD_STREAM:
        return True
    try:
        return Path(name).is_symlink() and os.path.samestat(os.stat(name), os.fstat(1))
    except OSError:
        return False


def _is_stream(name: str) -> bool:
    """Return whether `name` is standard output, a pipe or a device, and so cannot be replaced."""
    path = Path(name)
    return _is_standard_output(name) or path.is_fifo() or path.is_char_device()


def _write_to_stream(output: Output) -> None:
    data = output.contents if isinstance(output.contents, bytes) else output.contents.to_bytes()
    if _is_standard_output(output.name):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    else:
        Path(output.name).write_bytes(data)


def _filler(contents: Contents | bytes) -> Callable[[Path], object]:
    """Return the function that writes `contents` to a path, as `NewFile` needs it."""
    return filling_with(contents) if isinstance(contents, bytes) else contents.write
