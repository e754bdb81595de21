"""Lets a client pin a server's interface, that is, refuse any interface but the one it expects."""

import re
from dataclasses import replace

from ringloom.errors import StateError
from ringloom.ir import Interface
from ringloom.serialization import to_bytes
from ringloom.serialization.compilations import load_interface
from ringloom.serialization.paths import PathLike

# An Interface, a fingerprint, or the path of a saved interface or model.
Pin = Interface | PathLike

_FINGERPRINT = re.compile("[0-9a-fA-F]{16}")


def read_pin(pin: Pin, max_client_bytes: int | None) -> Interface | str:
    """Return the Interface or the fingerprint that `pin` stands for.

    A string of 16 hexadecimal digits is a fingerprint. Any other string is the path of a saved
    interface or model.
    """
    if isinstance(pin, Interface):
        return pin
    if isinstance(pin, str) and _FINGERPRINT.fullmatch(pin):
        return pin.lower()
    return load_interface(pin, max_client_bytes)


def check_pin(found: Interface, expected: Interface | str) -> None:
    """Raise `StateError` unless the server's Interface, `found`, is the expected one.

    `expected` is an Interface or a fingerprint. An Interface is compared in full, because a
    malicious server could find another Interface with the same 64-bit fingerprint.
    """
    fingerprint = expected if isinstance(expected, str) else expected.fingerprint
    if found.fingerprint != fingerprint:
        raise StateError(
            f"expected the interface {fingerprint}, and the server has {found.fingerprint}. It "
            "serves another model, or another version of it"
        )
    if isinstance(expected, Interface) and _canonical_bytes(found) != _canonical_bytes(expected):
        raise StateError(
            f"the server's interface has the expected fingerprint, {fingerprint}, but other "
            "contents. Do not trust this server"
        )


def _canonical_bytes(interface: Interface) -> bytes:
    """Serialize an Interface with its `required_keys` sorted, so that their order is ignored."""
    keys = sorted(interface.required_keys, key=lambda key: (key.name, key.depth))
    return to_bytes(replace(interface, required_keys=tuple(keys)))
