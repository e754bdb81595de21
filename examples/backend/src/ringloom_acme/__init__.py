"""The plugin of docs/writing-a-backend.md: a few kernels in torch, an operation and a pass."""

from ringloom.plugin import Backend, Extension, hookimpl
from ringloom_acme import doubling, kernels

CONTRACT_VERSION = 1


@hookimpl
def ringloom_backends() -> list[Backend]:
    taken = {
        "rns.add": kernels.add,
        "ckks.sum_batch": kernels.sum_batch,
        "acme.double": kernels.double,
    }
    return [Backend("acme", "cpu", taken, priority=10)]


@hookimpl
def ringloom_extensions() -> list[Extension]:
    return [Extension([doubling.double], {"find_doubles": doubling.find_doubles})]
