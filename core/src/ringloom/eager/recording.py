"""Records Engine calls as the nodes of a Program, in place of running them.

`fc.capture_eager` uses this for a user's function, and the compiler uses it to emit CKKS operations
through an Evaluator.
"""

import inspect
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn

import torch

from ringloom.errors import CaptureError
from ringloom.ir import Builder, Ref
from ringloom.values.value import Value, wrap

# Frames of these packages are skipped in the search for the user's line.
_LIBRARIES = ("ringloom", "torch", "contextlib")


@dataclass(frozen=True)
class Symbolic:
    """The storage of a placeholder, which is a ciphertext, plaintext or key with no data.

    The placeholder stands for `ref`, a value in the Program that `recorder` is building. `device`
    is the device that the placeholder claims to be on.
    """

    recorder: object
    ref: Ref
    device: torch.device

    def load(self, writable: bool = False) -> NoReturn:
        """Raise a `CaptureError`, since there is no tensor to return."""
        raise CaptureError(
            f"a captured value has no data (at {user_line()}). Inside the function, pass it only "
            "to Engine methods; to get results, link the Compilation and run it"
        )


class Recorder:
    """Appends a node to `builder` for each Engine call made under `recorded_by(recorder)`.

    The calls take and return placeholders: ciphertexts, plaintexts and keys with no data.
    """

    def __init__(self, builder: Builder, device: torch.device) -> None:
        self.builder = builder
        self._device = device

    def placeholder(self, ref: Ref, key_id: str | None = None) -> Any:
        """Return a value with no data that stands for `ref`, with the secret key's id `key_id`."""
        return wrap(self.builder.config, ref.type, Symbolic(self, ref, self._device), key_id)

    def ref(self, value: Value[Any]) -> Ref:
        """Return the Program's value that a placeholder stands for."""
        storage = value.storage
        if not isinstance(storage, Symbolic) or storage.recorder is not self:
            raise CaptureError(f"{value} belongs to another capture (at {user_line()})")
        return storage.ref

    def record(
        self, operation: str, operands: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        """Append a node for the named operation, and return placeholders for its results."""
        refs = [self.ref(value) for value in operands]
        key_id = next((value.key_id for value in operands if value.key_id), None)
        results = self.builder.emit(operation, refs, attributes)
        return [self.placeholder(result, key_id) for result in results]

    def overwrite(self, target: Any, result: Any) -> None:
        """Record an in-place call: from now on, `target` stands for the same value as `result`."""
        if not isinstance(target.storage, Symbolic):
            raise CaptureError(
                f"an in-place call at {user_line()} changes a value from outside the function, "
                "which a Program cannot do. Pass that value as an argument, and return the result"
            )
        target.storage = result.storage
        target.type = result.type


def user_line(failure: TracebackType | None = None) -> str | None:
    """Return `file:line`, without folders, of the nearest caller outside Ringloom and torch.

    Given `failure`, the traceback of an exception, search only the calls that the exception passed
    through. Return None if there is no such caller.
    """
    stack = (
        reversed([*traceback.walk_tb(failure)])
        if failure
        else traceback.walk_stack(inspect.currentframe())
    )
    for frame, line in stack:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            return f"{Path(frame.f_code.co_filename).name}:{line}"
    return None
