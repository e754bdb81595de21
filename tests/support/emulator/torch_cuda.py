"""What `torch.cuda` would be, with emulated devices."""

import contextlib
import ctypes
import functools
import threading

import torch

from support.emulator import graphs, shim, streams

_guard = ctypes.CDLL(str(shim.build_device_guard()))
_default_streams = []


class _Selected(threading.local):
    def __init__(self):
        self.streams = {}


_selected = _Selected()


def index_of(device=None):
    if not isinstance(device, int | None):
        device = torch.device(device).index
    index = _guard.current_device() if device is None else device
    if not 0 <= index < len(_default_streams):
        raise RuntimeError("CUDA error: invalid device ordinal")
    return index


def current_stream(device=None):
    index = index_of(device)
    return _selected.streams.get(index) or _default_streams[index]


def set_device(device):
    _guard.set_device(index_of(device))


@contextlib.contextmanager
def device(chosen):
    before = index_of()
    set_device(chosen)
    try:
        yield
    finally:
        set_device(before)


@contextlib.contextmanager
def stream(chosen):
    index = chosen.device_index
    before, _selected.streams[index] = current_stream(index), chosen
    try:
        with device(index):
            yield
    finally:
        _selected.streams[index] = before


@contextlib.contextmanager
def graph(recorder, *, stream, capture_error_mode="global"):
    """As torch's, it first waits for the whole device."""
    streams.synchronize_device(stream.device_index)
    stream.capture = streams.this_thread.capture = recorder
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        stream.capture = streams.this_thread.capture = None


def install(count):
    _default_streams.extend(streams.Stream(index, handle=0) for index in range(count))
    replacements = {
        "CUDAGraph": graphs.CUDAGraph,
        "Event": streams.Event,
        "Stream": lambda device=None: streams.Stream(index_of(device)),
        "_lazy_init": lambda: None,
        "_sleep": lambda cycles: current_stream().step(),
        "current_device": functools.partial(index_of, None),
        "current_stream": current_stream,
        "device": device,
        "device_count": lambda: count,
        "empty_cache": lambda: None,
        "get_device_capability": lambda device=None: (9, 0),
        "get_device_name": lambda device=None: "an emulated GPU",
        "graph": graph,
        "is_available": lambda: True,
        "is_current_stream_capturing": lambda: current_stream().capture is not None,
        "manual_seed_all": lambda seed: None,
        "set_device": set_device,
        "stream": stream,
        "synchronize": lambda device=None: streams.synchronize_device(index_of(device)),
    }
    for name, replacement in replacements.items():
        setattr(torch.cuda, name, replacement)
    torch.version.cuda = "emulated"
