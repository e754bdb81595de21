"""Small parameter sets, and random messages for them."""

import torch

import ringloom as fh
from ringloom_conformance.rings import with_prime_sizes

TOYS = {
    "int64": fh.CkksConfig.for_depth(3, slots=64, security_bits=None, digits=2),
    "int32": fh.CkksConfig.for_depth(3, scale_bits=50, slots=64, security_bits=None, word="int32"),
    "wide": with_prime_sizes(7, [61, 55, 55, 55], [61, 61], scale_bits=55),
    "tiny": fh.CkksConfig.for_depth(3, slots=8, security_bits=None, digits=4),
}


def uniform(engine, *batch, dtype=torch.complex128):
    """Return a message whose real and imaginary parts are uniform on [-1, 1]."""
    values = 2 * torch.rand(*batch, engine.config.num_slots, dtype=dtype)
    return values - (1 + 1j if dtype.is_complex else 1)


def error(engine, ciphertext, expected):
    decrypted = engine.decrypt_message(ciphertext)
    assert decrypted.shape == torch.broadcast_shapes(
        decrypted.shape, torch.as_tensor(expected).shape
    )
    return float((decrypted - expected).abs().max())


def same(first, second):
    return first.type == second.type and torch.equal(first.data, second.data)
