"""Reads decryption shares from the description of their format."""

import hashlib

import torch

from ringloom.serialization import packing
from support.files import opened


def polynomials_in(share, results):
    """Return the share's polynomials for each of a dict of ciphertexts, shaped like its c1."""
    record, blobs = opened(share)
    stored = {entry["name"]: blobs[entry["residues"]] for entry in record["polynomials"]}
    found = {}
    for name, value in results.items():
        found[name] = torch.empty_like(value.data[1])
        shape = (-1, *value.data.shape[-2:])
        for c1, rows in zip(value.data[1].reshape(shape), found[name].view(shape), strict=True):
            digest = hashlib.sha256(c1.numpy().astype("<i8").tobytes()).hexdigest()
            packing.unpack(stored[digest], value.type.primes, rows.numpy())
    return found
