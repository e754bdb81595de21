"""Emulated GPUs for a CPU build of torch, on which the CUDA plugins run unchanged.

Tensors really are on `cuda:N`, over host memory, and the engine's own kernels run under `shim`. All
work is done at once, in the order of the calls. What a real GPU would do out of order is checked
instead: `streams` finds missing waits, and `graphs` whatever a capture forbids.

`install` changes torch for the whole process. With the folder `startup` on PYTHONPATH, each new
process starts with as many GPUs as RINGLOOM_EMULATED_GPUS says.
"""

devices = 0


def install(count):
    global devices
    import torch

    if torch.version.cuda is not None:
        raise RuntimeError(f"this needs a CPU build of torch, found {torch.__version__}")
    from support.emulator import engine, nccl, tensors, torch_cuda

    devices = count
    torch_cuda.install(count)
    tensors.install()
    engine.install(count)
    nccl.install()
