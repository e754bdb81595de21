"""Opens and reseals Ringloom's files from the format's description alone."""

import hashlib

import msgpack
import numpy as np
import safetensors.numpy

from ringloom import compile as fc

TOY = {"security_bits": None}


def opened(data):
    """Return a file's record and its other tensors."""
    tensors = safetensors.numpy.load(data)
    del tensors["sha256"]
    return msgpack.unpackb(tensors.pop("record").tobytes()), tensors


def sealed(record, tensors, version="1"):
    """Return a file with a valid checksum. The record may be given as bytes."""
    packed = record if isinstance(record, bytes) else msgpack.packb(record)
    tensors = tensors | {
        "record": np.frombuffer(packed, np.uint8),
        "sha256": np.zeros(32, np.uint8),
    }
    return resealed(safetensors.numpy.save(tensors, {"ringloom": version}))


def resealed(data):
    return bytes(data[:-32]) + hashlib.sha256(data[:-32]).digest()


def capture_model(engine):
    """Return the Compilation of x -> 2 (roll(x, 1) + 3) x, with each kind of material."""
    key, three = engine.rotation_key(1), engine.encode(3.0)

    def model(x):
        shifted = engine.add_plaintext(engine.rotate_with_key(x, key), three)
        product = engine.multiply_relinearize_rescale(shifted, x)
        return engine.multiply_plaintext(product, engine.encode(2.0, depth=1))

    arguments = {"x": engine.encrypt_message(0)}
    return fc.capture_eager(model, arguments=arguments, material_names={"three": three})


def model_in_the_clear(x):
    return 2 * (x.roll(1) + 3) * x
