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

ROOT = Path(__file__).parents[3]
NATIVE, SHIM = ROOT / "plugin_cuda" / "native", Path(__file__).parent / "native"
FOLDER = ROOT / "build" / "emulator"
SANITIZE = bool(os.environ.get("RINGLOOM_SHIM_SANITIZE"))
ORDERS = {"ascending": 0, "descending": 1, "shuffled": 2}

FLAGS = ["-std=c++20", "-O1", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing"]
FLAGS += ["-U_FORTIFY_SOURCE", "-fno-semantic-interposition"]
FLAGS += ["-mfma", "-fcf-protection=none"] if platform.machine() == "x86_64" else []
FLAGS += [f"-I{path}" for path in (SHIM, pybind11.get_include(), sysconfig.get_path("include"))]
SANITIZERS = ["-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


class Controls(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("order", "skipped_barrier", "next_error", "capturing_stream"),
            *("launches", "frozen", "last_stream", "major", "double_ratio", "devices"),
            *("sampling", "bytes"),
        )
    )


def built(name, inputs, command):
    """Return what `command` makes, kept under the hash of its `inputs`. Processes may race here."""
    stem, _, suffix = name.partition(".")
    target = (
        FOLDER
        / f"{stem}-{hashlib.sha256(inputs + repr(command).encode()).hexdigest()[:16]}.{suffix}"
    )
    if not target.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = target.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, "-o", partial], check=True, env=os.environ | {"LD_PRELOAD": ""})
        partial.replace(target)
    return target


def compiled(source):
    # The binding has no kernel in it, and is the slowest file to instrument.
    flags = FLAGS + (SANITIZERS if SANITIZE and source.name != "module.cpp" else [])
    headers = [p for d in (NATIVE, SHIM) for p in sorted(d.iterdir()) if "h" in p.suffix]
    inputs = b"".join(path.read_bytes() for path in (source, *headers))
    return built(f"{source.stem}.o", inputs, ["g++", *flags, "-x", "c++", "-c", source])


def build():
    sources = sorted([*NATIVE.glob("*.cu"), *NATIVE.glob("*.cpp"), *SHIM.glob("*.cpp")])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compiled, sources))
    return built("engine.so", b"", ["g++", "-shared", *SANITIZERS * SANITIZE, *objects])


def build_device_guard():
    """Build the piece of torch's CUDA backend that a CPU build of torch lacks."""
    torch = Path(importlib.util.find_spec("torch").origin).parent
    source = Path(__file__).with_name("device_guard.cpp")
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{torch / 'include'}", f"-L{torch / 'lib'}"]
    inputs = source.read_bytes() + (torch / "version.py").read_bytes()
    return built("guard.so", inputs, ["g++", *flags, source, "-lc10"])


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
    build_device_guard()
