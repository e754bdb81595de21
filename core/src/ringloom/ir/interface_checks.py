"""What a client checks before it trusts an Interface, which a stranger may have written."""

import math

from ringloom.errors import ParameterError, advice
from ringloom.ir.interface import MAX_PARTIES, Interface
from ringloom.ir.structure import leaves
from ringloom.values.types import (
    DecapsulationKeyType,
    Domain,
    EncapsulationKeyType,
    check_key_is_safe,
)

MAX_CLIENT_BYTES = 64 << 30
_LARGEST_BOUND = 2.0**200  # the loosest error that `precision_bits` can ask for


def check_interface(interface: Interface) -> None:
    """Refuse keys that would weaken the secret, and bounds that no forecast can give."""
    for key in interface.required_keys:
        check_key_is_safe(interface.config, key)
    for name, bound in (("error", interface.error_bound), ("noise", interface.noise_bound)):
        if bound is not None and not 0 <= bound <= _LARGEST_BOUND:
            raise ParameterError(
                f"the interface's {name}_bound must be from 0 to {_LARGEST_BOUND:.3g}, found "
                f"{bound:.3g}"
            )
    # A bound of 0 allows no release, so nothing rests on it.
    if interface.noise_bound and interface.noise_bound < (least := _least_noise(interface)):
        raise ParameterError(
            f"the interface's noise_bound is {interface.noise_bound:.3g}, but rounding alone "
            f"gives its results noise of {least:.3g}. Flooding by that bound would not hide the "
            "secret key"
        )
    if interface.parties != 1:
        _check_joint(interface)


def check_size(interface: Interface, max_client_bytes: int | None) -> None:
    """Refuse an Interface whose keys and tensors would take more memory than the caller allows."""
    keys, tensors = key_bytes(interface), tensor_bytes(interface)
    if max_client_bytes is not None and keys + tensors > max_client_bytes:
        option = advice(python="max_client_bytes", command="--max-client-bytes")
        raise ParameterError(
            f"the interface asks a client for {keys:,} bytes of keys and {tensors:,} bytes of "
            f"inputs and results, and the limit is {max_client_bytes:,} in all. If you trust it "
            f"and have the memory, raise {option}"
        )


def key_bytes(interface: Interface) -> int:
    return sum(key.nbytes(interface.config) for key in interface.required_keys)


def tensor_bytes(interface: Interface) -> int:
    """Return the memory of one request and its reply, as ciphertexts and in the clear.

    For a table, that is one block of each kind.
    """
    total = 0
    for port in (*interface.inputs.values(), *leaves(interface.outputs)):
        total += 8 * (port.layout.period if port.layout else math.prod(port.shape))
        total += port.type.nbytes(interface.config) if port.type else 0
    for block in interface.blocks[1:]:
        states = (*block.inputs.values(), *block.results)
        total += sum(state.nbytes(interface.config) for state in states)
    for block in interface.blocks[-1:]:
        layouts = (port.layout for port in interface.inputs.values() if port.layout)
        total += sum(8 * layout.period * block.rows for layout in layouts)
    return total


def _check_joint(interface: Interface) -> None:
    results, sparse = leaves(interface.outputs), EncapsulationKeyType | DecapsulationKeyType
    is_sound = (
        2 <= interface.parties <= MAX_PARTIES
        and interface.releases
        and interface.noise_bound
        and interface.covers_public_key
        and not any(isinstance(key, sparse) for key in interface.required_keys)
        and all(port.type and not port.checks for port in results)
        and all(port.type.components == 2 and port.type.domain == Domain.NTT for port in results)
    )
    if not is_sound:
        raise ParameterError(
            f"an interface for joint keys needs 2 to {MAX_PARTIES} parties, a release, a noise "
            "bound that covers the public key, and relinearized results in the NTT domain, with no "
            "bootstrap and no range check"
        )


def _least_noise(interface: Interface) -> float:
    """Return the deviation in a slot from rounding N coefficients, which every result has."""
    config = interface.config
    scales = [port.type.scale for port in leaves(interface.outputs) if port.type]
    return math.sqrt(config.N / 24) / min(scales) if scales else 0.0
