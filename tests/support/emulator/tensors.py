"""Tensors on `cuda:N` over host memory. torch's operators run on the CPU, on the current stream."""

import collections
import contextlib
import ctypes
import functools
import math
import warnings
import weakref

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.dlpack import to_dlpack

from support.emulator import graphs, streams
from support.emulator.torch_cuda import current_stream, index_of

aten = torch.ops.aten

MEMORY_BYTES = 80 << 30
observers = []  # each is called with an operator's name, and the tensors that it reads and writes

_DL_CUDA = 2
_VIEWS = ("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex")
_RESULTS_ON_HOST = (aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select)
_TAKES_INDICES = (aten.index, aten.index_put_, aten._index_put_impl_)

_buffers = {}
_allocated = collections.Counter()
_libraries = []
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _on_gpu(tensor, index):
    """Return the same memory as a tensor on a GPU. A DLTensor has its device after its pointer."""
    capsule = to_dlpack(tensor)
    (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, b"dltensor") + 8)[:] = (
        _DL_CUDA,
        index,
    )
    return torch._C._from_dlpack(capsule)


def on_host(tensor):
    """Return a CPU tensor over the same memory, which it does not keep alive."""
    if not tensor.is_cuda:
        return tensor
    storage = tensor.untyped_storage()
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    flat = torch.frombuffer(memory, dtype=torch.uint8).view(tensor.dtype)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def buffers_of(tensors):
    return [_buffers[x.untyped_storage().data_ptr()] for x in tensors if x.is_cuda]


def _empty_strided(size, stride, *, dtype=None, device=None, **options):
    stream, dtype = current_stream(device), dtype or torch.get_default_dtype()
    reach = 1 + sum((length - 1) * step for length, step in zip(size, stride, strict=True))
    words, index = reach if math.prod(size) else 1, stream.device_index
    nbytes = -(-words * dtype.itemsize // 512) * 512
    if _allocated[index] + nbytes > MEMORY_BYTES:
        raise torch.OutOfMemoryError("CUDA out of memory")
    memory = torch.empty(words, dtype=dtype, device="cpu")
    _buffers[address := memory.data_ptr()] = buffer = streams.Buffer(stream)
    _allocated[index] += nbytes

    def free():
        with streams.lock:
            _allocated[index] -= nbytes
            if _buffers.get(address) is buffer:
                del _buffers[address]
            buffer.free()

    weakref.finalize(memory.untyped_storage(), free).atexit = False
    if stream.capture:
        stream.capture.pool.append(memory.view(torch.uint8).fill_(255))
        buffer.recorded_streams = _EveryStream()
    return _on_gpu(memory, index).as_strided(size, stride)


class _EveryStream(set):
    """A graph's pool is given back only after the device is done with it."""

    def __contains__(self, stream):
        return True


def _empty(size, *, memory_format=None, **options):
    strides = torch.empty(size, device="meta", memory_format=memory_format).stride()
    return _empty_strided(size, strides, **options)


def _submit(name, stream, run, reads, writes):
    for observe in observers:
        observe(name, reads, writes)
    return graphs.submit(stream, run, buffers_of(reads), buffers_of(writes))


def _copy(target, source, non_blocking=False):
    if not target.numel():
        return target
    stream = current_stream((source if source.is_cuda else target).device)
    host_side = [x for x in (target, source) if not x.is_cuda]
    blocks = host_side and not (non_blocking and _is_pinned(host_side[0]))
    if blocks and stream.capture:
        streams.note_host_wait("a copy to or from the host")
    # torch orders a copy between two GPUs after the work on both, and before what follows on both.
    other = current_stream(target.device) if target.is_cuda else stream
    if other is not stream:
        stream.wait_stream(other)
    run = functools.partial(_outside_autograd, on_host(target).copy_, on_host(source))
    _submit("copy_", stream, run, [source], [target])
    if other is not stream:
        other.wait_stream(stream)
    if blocks:
        stream.synchronize("a copy to or from the host")
    return target


def _outside_autograd(function, *arguments, **options):
    with torch.inference_mode():
        return function(*arguments, **options)


def _any_operator(operator, *arguments, **options):
    given = [x for x in tree_leaves((arguments, options)) if isinstance(x, torch.Tensor)]
    takes_indices = operator.overloadpacket in _TAKES_INDICES
    devices = {x.device for x in given if x.is_cuda or (x.ndim and not takes_indices)}
    if len(devices | ({given[0].device} if takes_indices else set())) > 1:
        raise RuntimeError(f"{operator}: Expected all tensors to be on the same device")
    stream = current_stream(next(iter(devices), options.get("device")))
    if takes_indices and not all(x.is_cuda for x in given if x.ndim):
        stream.synchronize("the upload of an index")
    if operator.overloadpacket in _RESULTS_ON_HOST and stream.capture:
        streams.note_host_wait(str(operator))

    named = dict(zip((x.name for x in operator._schema.arguments), arguments, strict=False))
    mutated = (x.name for x in operator._schema.arguments if x.alias_info and x.alias_info.is_write)
    written = tree_leaves([(named | options)[name] for name in mutated])
    reads = [x for x in given if x is not options.get("out")]
    on_cpu = tree_map(_for_the_cpu, (arguments, options))
    call = functools.partial(_outside_autograd, operator, *on_cpu[0], **on_cpu[1])
    if written:
        _submit(operator.__name__, stream, call, reads, written)
        return written[0] if len(written) == 1 else tuple(written)

    def like(x):
        return _empty_strided(x.shape, x.stride(), dtype=x.dtype, device=stream.device_index)

    first = call()
    results = tree_map_only(torch.Tensor, like, first)
    written = [x for x in tree_leaves(results) if isinstance(x, torch.Tensor)]
    targets = list(map(on_host, written))

    def fill(found):
        values = (x for x in tree_leaves(found) if isinstance(x, torch.Tensor))
        for target, value in zip(targets, values, strict=True):
            _outside_autograd(target.copy_, value)

    run = (lambda: fill(call())) if stream.capture else (lambda: fill(first))
    _submit(operator.__name__, stream, run, reads, written)
    if operator.overloadpacket in _RESULTS_ON_HOST:
        stream.synchronize(str(operator))
    return results


def _for_the_cpu(item):
    if isinstance(item, torch.Tensor):
        return on_host(item)
    return torch.device("cpu") if isinstance(item, torch.device) else item


def _is_pinned(tensor):
    return hasattr(tensor.untyped_storage(), "is_emulated_pinned")


def _pinned(tensor):
    tensor.untyped_storage().is_emulated_pinned = True
    return tensor


def _moved(tensor, device):
    return tensor.to(device)


def _record_stream(tensor, stream):
    for buffer in buffers_of([tensor]):
        buffer.recorded_streams.add(stream)


@contextlib.contextmanager
def observed(observer):
    observers.append(observer)
    try:
        yield
    finally:
        observers.remove(observer)


def install():
    fallback, library = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend([fallback, library])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch notes each kernel that is replaced
        fallback.fallback(_any_operator, "CUDA")
        library.impl("empty.memory_format", _empty, "CUDA")
        library.impl("empty_strided", _empty_strided, "CUDA")
        library.impl("copy_", _copy, "CUDA")
        for overload in ("default", "start", "start_step"):  # torch's own would resize a storage
            arange = getattr(aten.arange, overload)
            library.impl(arange, functools.partial(_any_operator, arange), "CUDA")
        for name in _VIEWS:  # which only compute sizes and strides
            view = functools.partial(getattr(aten, name).default._op_dk, torch._C.DispatchKey.CPU)
            library.impl(name, lambda *x, view=view, **y: view(*x, **y), "CUDA")

    # `torch.set_default_device` knows the factories by identity, so it must see the real one first.
    from torch.utils._device import _device_constructors

    _device_constructors()
    empty, reduce = torch.empty, torch.Tensor.__reduce_ex__

    def maybe_pinned(*size, pin_memory=False, **options):
        return _pinned(empty(*size, **options)) if pin_memory else empty(*size, **options)

    def pickled(tensor, protocol):
        if tensor.is_cuda:
            return _moved, (tensor.cpu(), tensor.device)
        return reduce(tensor, protocol)

    torch.empty = maybe_pinned
    torch.Tensor.pin_memory = lambda tensor: _pinned(tensor.clone())
    torch.Tensor.record_stream = _record_stream
    torch.Tensor.__reduce_ex__ = pickled
    torch.cuda.memory_allocated = lambda device=None: _allocated[index_of(device)]
    torch.cuda.memory_reserved = torch.cuda.memory_allocated
