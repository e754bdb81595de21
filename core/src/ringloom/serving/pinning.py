"""The check that a server has the interface that its client expects."""

import re
from dataclasses import replace

from ringloom.errors import StateError
from ringloom.ir import Interface
from ringloom.serialization import to_bytes
from ringloom.serialization.compilations import load_interface
from ringloom.serialization.paths import PathLike

Pin = Interface | PathLike

_FINGERPRINT = re.compile("[0-9a-fA-F]{16}")


def read_pin(pin: Pin, max_client_bytes: int | None) -> Interface | str:
    """Return an Interface, or a fingerprint. Any other text names a saved interface or model."""
    if isinstance(pin, Interface):
        return pin
    if isinstance(pin, str) and _FINGERPRINT.fullmatch(pin):
        return pin.lower()
    return load_interface(pin, max_client_bytes)


def check_pin(found: Interface, expected: Interface | str) -> None:
    """A fingerprint has only 64 bits, so an Interface is compared in full."""
    fingerprint = expected if isinstance(expected, str) else expected.fingerprint
    if found.fingerprint != fingerprint:
        raise StateError(
            f"expected the interface {fingerprint}, and the server has {found.fingerprint}. It "
            "serves another model, or another version of it"
        )
    if isinstance(expected, Interface) and _contents(found) != _contents(expected):
        raise StateError(
            f"the server's interface has the expected fingerprint, {fingerprint}, but other "
            "contents. Do not trust this server"
        )


def _contents(interface: Interface) -> bytes:
    keys = sorted(interface.required_keys, key=lambda key: (key.name, key.depth))
    return to_bytes(replace(interface, required_keys=tuple(keys)))
