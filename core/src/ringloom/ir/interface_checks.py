"""The checks that a client makes before it acts on an Interface.

An Interface usually comes from the server, and tells the client which keys to publish and how much
flooding noise to add to results (see `interface.py`). A malicious Interface could try to expose the
secret key, or to exhaust the client's memory.
"""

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

# The default limit on the memory that an Interface may ask of a client. See `check_size`.
MAX_CLIENT_BYTES = 64 << 30
# The largest error that the `precision_bits` argument of `fc.lower` can allow.
_LARGEST_BOUND = 2.0**200


def check_interface(interface: Interface) -> None:
    """Raise a `ParameterError` if following `interface` could weaken the secret key.

    An Interface is refused if it asks for an unsafe evaluation key, has an error or noise bound
    that the compiler could not have forecast, or is for a joint key and fails `_check_joint`.
    """
    for key in interface.required_keys:
        check_key_is_safe(interface.config, key)
    for name, bound in (("error", interface.error_bound), ("noise", interface.noise_bound)):
        if bound is not None and not 0 <= bound <= _LARGEST_BOUND:
            raise ParameterError(
                f"the interface's {name}_bound must be from 0 to {_LARGEST_BOUND:.3g}, found "
                f"{bound:.3g}"
            )
    # A noise bound of 0 is harmless, because a Client then refuses to release any result.
    if interface.noise_bound and interface.noise_bound < (least := _least_noise(interface)):
        raise ParameterError(
            f"the interface's noise_bound is {interface.noise_bound:.3g}, but rounding alone "
            f"gives its results noise of {least:.3g}. Flooding by that bound would not hide the "
            "secret key"
        )
    if interface.parties != 1:
        _check_joint(interface)


def check_size(interface: Interface, max_client_bytes: int | None) -> None:
    """Raise a `ParameterError` if the keys, inputs and results need over `max_client_bytes`.

    None means that there is no limit.
    """
    keys, tensors = key_bytes(interface), tensor_bytes(interface)
    if max_client_bytes is not None and keys + tensors > max_client_bytes:
        option = advice(python="max_client_bytes", command="--max-client-bytes")
        raise ParameterError(
            f"the interface asks a client for {keys:,} bytes of keys and {tensors:,} bytes of "
            f"inputs and results, and the limit is {max_client_bytes:,} in all. If you trust the "
            f"interface and have the memory, raise {option}"
        )


def key_bytes(interface: Interface) -> int:
    """Return the bytes of memory that all the required evaluation keys take."""
    return sum(key.nbytes(interface.config) for key in interface.required_keys)


def tensor_bytes(interface: Interface) -> int:
    """Return the bytes of one run's inputs and results, both as ciphertexts and in the clear.

    For a model of tables, one block of each size is counted.
    """
    total = 0
    for port in (*interface.inputs.values(), *leaves(interface.outputs)):
        total += 8 * (port.layout.period if port.layout else math.prod(port.shape))
        total += port.type.nbytes(interface.config) if port.type else 0
    # The inputs and outputs above describe the smallest block, so that one is already counted.
    for block in interface.blocks[1:]:
        states = (*block.inputs.values(), *block.results)
        total += sum(state.nbytes(interface.config) for state in states)
    # The largest block also needs its packed inputs in the clear, as float64.
    for block in interface.blocks[-1:]:
        layouts = (port.layout for port in interface.inputs.values() if port.layout)
        total += sum(8 * layout.period * block.rows for layout in layouts)
    return total


def _check_joint(interface: Interface) -> None:
    """Raise a `ParameterError` unless several parties can safely decrypt this model's results."""
    results = leaves(interface.outputs)
    sparse_key = EncapsulationKeyType | DecapsulationKeyType
    if not 2 <= interface.parties <= MAX_PARTIES:
        need = f"2 to {MAX_PARTIES} parties, found {interface.parties}"
    elif not interface.releases:
        need = "at least one release, since each joint decryption counts as one"
    elif not interface.noise_bound:
        need = "a noise_bound above 0, which sets the size of the flooding noise"
    elif not interface.covers_public_key:
        need = "error and noise bounds that hold for inputs encrypted with the public key"
    elif any(isinstance(key, sparse_key) for key in interface.required_keys):
        need = "a Program with no bootstrap"
    elif any(port.checks for port in results):
        need = "results with no range check"
    elif not all(port.type for port in results):
        need = "all its results to be encrypted"
    elif any(port.type.components != 2 or port.type.domain != Domain.NTT for port in results):
        need = "results that are relinearized and in the NTT domain"
    else:
        return
    raise ParameterError(
        f"an interface for joint keys needs {need}. Make the interface with fc.lower(parties=...)"
    )


def _least_noise(interface: Interface) -> float:
    """Return the smallest `noise_bound` that an honest forecast could give.

    Every encrypted result has at least the error of rounding its N coefficients. In a slot, that
    error has the standard deviation sqrt(N/24), divided by the result's scale.
    """
    config = interface.config
    scales = [port.type.scale for port in leaves(interface.outputs) if port.type]
    return math.sqrt(config.N / 24) / min(scales) if scales else 0.0
