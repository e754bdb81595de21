"""Runs a model three ways: as written, compiled but in the clear, and encrypted."""

import functools
from collections import Counter
from dataclasses import dataclass

import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.ir.structure import leaves


@functools.cache
def toy(depth=8, slots=64, scale_bits=45):
    return fh.CkksConfig.for_depth(
        depth, slots=slots, scale_bits=scale_bits, base_bits=scale_bits + 25, security_bits=None
    )


def uniform(*shape):
    return 2 * torch.rand(shape, dtype=torch.float64) - 1


def lowered(function, *inputs, **options):
    """An input may be given by its shape alone, for an encrypted tensor with a bound of 1."""
    inputs = [fc.encrypted(item) if isinstance(item, tuple) else item for item in inputs]
    return fc.lower(fc.capture(function, inputs=inputs), **{"config": toy()} | options)


@dataclass
class Deployment:
    compilation: fc.Compilation
    client: fh.Client
    executable: fh.backend.Executable

    def run(self, *tensors):
        ports = self.compilation.interface.inputs.values()
        secret = [x for x, port in zip(tensors, ports, strict=True) if port.type]
        encrypted = iter(leaves(self.client.encrypt(*secret)))
        given = (next(encrypted) if p.type else x for x, p in zip(tensors, ports, strict=True))
        return self.executable.run(*given)

    def __call__(self, *tensors):
        return self.client.decrypt(self.run(*tensors))


def deployed(compilation, backend):
    client = fh.Client(compilation.interface, backend=backend, security_bits=None)
    compilation = compilation.without_keys()
    assert fc.prepare_material_bindings(compilation, keys=client.evaluation_keys()) == []
    return Deployment(compilation, client, backend.link(compilation))


def distance(found, expected):
    pairs = list(zip(leaves(found), leaves(expected), strict=True))
    assert all(x.shape == y.shape and x.dtype == torch.float64 for x, y in pairs)
    return max(float((x - y.detach()).abs().max()) for x, y in pairs)


def agree(function, tensors, backend, inputs=None, **options):
    """Check all three ways against each other and the forecast, and return the Compilation."""
    inputs = inputs or [fc.encrypted(x.shape) for x in tensors]
    captured = fc.capture(function, inputs=inputs)
    compilation = fc.lower(captured, **{"config": toy()} | options)
    expected, interface = function(*(x.clone() for x in tensors)), compilation.interface
    assert distance(fc.evaluate(captured, *tensors), expected) < 1e-11
    from_polynomials = interface.error_bound - interface.noise_bound
    assert distance(fc.evaluate(compilation, *tensors), expected) < from_polynomials + 1e-11
    assert distance(deployed(compilation, backend)(*tensors), expected) <= interface.error_bound
    assert interface.error_bound <= 2.0 ** -options.get("precision_bits", 12)
    return compilation


def depth(compilation):
    return max(ref.type.depth for ref in leaves(compilation.program.outputs))


def inventory(compilation):
    return Counter(node.name for node in compilation.program.operations)


def report(compilation, name):
    return [item for item in compilation.reports if item.name == name][-1]
