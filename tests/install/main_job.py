"""The main job, with what this interpreter has installed: `main_job.py BACKEND`."""

import sys
from pathlib import Path

import torch

import ringloom as fh
from ringloom import compile as fc


def main(backend):
    assert Path(fh.__file__).is_relative_to(sys.prefix), fh.__file__
    torch.manual_seed(0)
    model, x = torch.nn.Sequential(torch.nn.Linear(16, 4), torch.nn.Sigmoid()), torch.rand(1, 16)
    compilation = fc.lower(fc.capture(model, inputs=[fc.encrypted((1, 16), bound=1.0)]))
    client = fh.Client(compilation.interface)
    fc.prepare_material_bindings(compilation, keys=client.evaluation_keys())
    executable = fh.backend.OperationBackend().link(compilation)
    result = client.decrypt(executable.run(client.encrypt(x)))
    error = float((result - model(x).detach()).abs().max())
    engines = {choice.backend for choice in executable.manifest.choices} & {"cpu", "reference"}
    print(f"ran on {', '.join(engines)}, with an error of {error:.1e}")
    assert engines == {backend}
    assert error < 2**-12


if __name__ == "__main__":
    main(*sys.argv[1:])
