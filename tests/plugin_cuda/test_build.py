"""The real wheel, as nvcc built it."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import ringloom as fh
from ringloom.backend import OperationBackend
from ringloom.errors import LinkError, ParameterError
from ringloom.execution import CudaGraphProgram
from ringloom_cuda import _native
from support.needs import need_programs
from support.processes import python
from support.rings import TOYS, error

PLUGIN = Path(__file__).parents[2] / "plugin_cuda"
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


@without_gpu
def test_the_module_is_for_sm_80_and_sm_90_and_needs_no_cuda_library():
    need_programs("ldd")
    assert _native.build_manifest()["built for"] == "sm_80, sm_90"
    needed = subprocess.run(["ldd", _native.__file__], capture_output=True, text=True, check=True)
    assert "libc.so" in needed.stdout
    assert not re.search("libcud|libtorch|libc10", needed.stdout)
    assert "querying the device" in _native.device_problem(0)


def test_the_module_refuses_host_memory():
    x = torch.zeros(1, 16, dtype=torch.int64)
    with pytest.raises(ValueError, match="CUDA tensor"):
        _native.add((0, 0, 0), x[:, :8], x, x, False, x)


@without_gpu
def test_with_no_gpu_both_plugins_are_unavailable_and_disturb_nothing():
    listing = python("-W", "error::UserWarning", "-m", "ringloom", "backends").stdout
    assert len(re.findall(r"cuda(?:graph)? \(.*\): unavailable\n  .*no GPU", listing)) == 2
    assert re.search(r"compiler: CUDA 1\d.*\n  contract version: 1\n", listing)
    assert f"loaded from: {_native.__file__}" in listing
    engine = fh.CkksEngine(TOYS["tiny"])
    assert error(engine, engine.encrypt_message(1.0), 1) < 1e-8
    with pytest.raises(LinkError, match=r"'cuda' is unavailable: .*no GPU"):
        OperationBackend(["cuda"])
    with pytest.raises(LinkError, match=r"'cudagraph' is unavailable: .*no GPU"):
        CudaGraphProgram.capture(engine.negate, example_inputs=[engine.encrypt_message(1.0)])
    with pytest.raises(ParameterError, match="cuda:0"):
        fh.CkksEngine(TOYS["tiny"], device="cuda:0")


def test_no_kernel_spills_or_uses_local_memory_on_sm_90(tmp_path):
    need_programs("nvcc")

    def report(source):
        flags = ["-std=c++20", "-O3", "--fmad=false", "-arch=sm_90", "-cubin", "-Xptxas=-v"]
        command = ["nvcc", *flags, source, "-o", tmp_path / source.stem]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr

    with ThreadPoolExecutor(2) as pool:
        text = "".join(pool.map(report, PLUGIN.glob("native/*.cu")))
    kernels = dict(re.findall(r"Function properties for (\S+)\n\s*(.*)", text))
    for name, count in (
        ("forward_kernel", 9),
        ("inverse_kernel", 9),
        ("convert_kernel", 3),
        ("key_product_kernel", 6),
        ("tensor_kernel", 3),
        ("hoisted_kernel", 3),
    ):
        assert sum(name in kernel for kernel in kernels) == count
    assert set(kernels.values()) == {
        "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"
    }


def test_without_nvcc_the_build_says_what_is_missing(tmp_path):
    need_programs("cmake", "make")
    command = ["cmake", "-S", PLUGIN, "-B", tmp_path, "-DCMAKE_CUDA_COMPILER=NOTFOUND"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    assert "needs nvcc" in done.stderr


@without_gpu
@pytest.mark.parametrize("module", ["cryptography.hazmat.primitives.ciphers", "scikit_build_core"])
def test_the_gpu_script_names_all_that_it_lacks_before_it_builds(module, tmp_path):
    need_programs("bash")
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{module!r}] = None")
    environment = {"PYTHON": sys.executable, "PYTHONPATH": str(tmp_path), "RESULTS": str(tmp_path)}
    done = subprocess.run(
        ["bash", PLUGIN.parent / "tests/gpu/run.sh", "benchmark", "build"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert module in done.stderr
    assert "sees no GPU" in done.stderr
    assert not list(tmp_path.glob("*.log"))
