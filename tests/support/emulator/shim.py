"""Builds the CUDA engine's own sources for the host, and loads them with the shim's controls.

With RINGLOOM_SHIM_SANITIZE set it builds with AddressSanitizer and UBSan, which must be preloaded.
"""

import ctypes
import functools
import hashlib
import importlib.util
import os
import platform
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pybind11

ROOT = Path(__file__).parents[2]
NATIVE, SHIM = ROOT / "plugin_cuda" / "native", Path(__file__).parent / "cuda_shim"
SANITIZE = bool(os.environ.get("RINGLOOM_SHIM_SANITIZE"))
ORDERS = {"ascending": 0, "descending": 1, "shuffled": 2}

FLAGS = ["-std=c++20", "-O1", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing"]
FLAGS += ["-U_FORTIFY_SOURCE", "-DRINGLOOM_DLPACK_DEVICE=1", "-fno-semantic-interposition"]
FLAGS += ["-mfma", "-fcf-protection=none"] if platform.machine() == "x86_64" else []
FLAGS += [f"-I{path}" for path in (SHIM, pybind11.get_include(), sysconfig.get_path("include"))]
SANITIZERS = ["-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


class Controls(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("order", "skipped_barrier", "next_error", "capturing_stream"),
            *("launches", "frozen", "last_stream", "major", "double_ratio"),
        )
    )


def compiled(source, folder):
    """Return the object file of `source`, kept under the hash of all that it depends on."""
    # The binding has no kernel in it, and is the slowest file to instrument.
    flags = FLAGS + (SANITIZERS if SANITIZE and source.name != "module.cpp" else [])
    headers = [p for d in (NATIVE, SHIM) for p in sorted(d.iterdir()) if "h" in p.suffix]
    inputs = b"".join(path.read_bytes() for path in (source, *headers)) + repr(flags).encode()
    target = folder / f"{source.stem}-{hashlib.sha256(inputs).hexdigest()[:16]}.o"
    if not target.exists():
        subprocess.run(["g++", *flags, "-x", "c++", "-c", source, "-o", target], check=True)
    return target


def build():
    folder = ROOT / "build" / "cuda_shim"
    folder.mkdir(parents=True, exist_ok=True)
    sources = sorted([*NATIVE.glob("*.cu"), *NATIVE.glob("*.cpp"), *SHIM.glob("*.cpp")])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(functools.partial(compiled, folder=folder), sources))
    library = folder / f"{hashlib.sha256(repr(objects).encode()).hexdigest()[:16]}.so"
    if not library.exists():
        extra = SANITIZERS if SANITIZE else []
        subprocess.run(["g++", "-shared", *extra, *objects, "-o", library], check=True)
    return library


@functools.cache
def load():
    path = build()
    spec = importlib.util.spec_from_file_location("emulated._native", path)
    native = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(native)
    library = ctypes.CDLL(str(path))
    library.shim_replay.argtypes = [ctypes.c_int64]
    return SimpleNamespace(
        native=native,
        controls=Controls.in_dll(library, "shim_controls"),
        replay=library.shim_replay,
        try_launch=library.shim_try_launch,
    )


if __name__ == "__main__":
    build()
