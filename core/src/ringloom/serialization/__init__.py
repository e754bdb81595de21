"""Saves and loads Programs, keys, ciphertexts and other values, as files or as bytes.

Every file is a safetensors file that holds byte arrays ("blobs"), one msgpack map that describes
them (the "record") and a SHA-256 checksum. An "entry" is a map inside the record that describes one
item, such as a key. `docs/file-format.md` specifies the format. Loading treats a file as untrusted,
and checks each size that the file claims before allocating memory of that size.

Start with `values`, which saves and loads keys and ciphertexts, and with `container`, which writes
and checks the file around them. `compilations` saves compiled models, `store` keeps values under
names, and `inspection` describes a file for `ringloom inspect`. `sources` opens files and `atomic`
writes them safely. Each of the other modules encodes one part of a file or checks an argument.
"""

from ringloom.serialization.compilations import load_compilation, save_compilation, save_model
from ringloom.serialization.store import ArtifactRef, ArtifactStore
from ringloom.serialization.values import from_bytes, load_value, save_value, to_bytes

__all__ = [
    "ArtifactRef",
    "ArtifactStore",
    "from_bytes",
    "load_compilation",
    "load_value",
    "save_compilation",
    "save_model",
    "save_value",
    "to_bytes",
]
