"""Programs, keys and ciphertexts as checked files. `docs/file-format.md` specifies them."""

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
