"""Executables and compiled functions go to other processes, as a process pool sends them."""

import copy
import gc
import pickle
import textwrap
import weakref
from dataclasses import replace

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.distributed import ByBatch, ByLimb, ByRotation
from ringloom.errors import ParameterError, SpecializationMiss, StateError
from ringloom.execution import Residency
from support.compiling import deployed, distance, lowered, toy, uniform
from support.files import TOY
from support.processes import python


def through_pickle(item):
    return pickle.loads(pickle.dumps(item))


@pytest.fixture(scope="module")
def deployment(backend):
    layer = torch.nn.Linear(8, 4).double()
    return deployed(lowered(lambda x: layer(x) ** 2, (8,)), backend)


WORKSPACES = {
    "plain": dict,
    "budget": lambda: {"residency": Residency(keys=1 << 20)},
    "batch": lambda: {"sharding": ByBatch(["cpu"] * 2)},
    "limb": lambda: {"sharding": ByLimb(["cpu"] * 2), "residency": Residency(keys=1 << 20)},
    "rotation": lambda: {"sharding": ByRotation(["cpu"] * 2)},
}


@pytest.mark.parametrize("name", WORKSPACES)
def test_a_pickled_executable_gives_the_same_bits(deployment, backend_name, name):
    client, compilation = deployment.client, deployment.compilation.without_keys()
    fc.prepare_material_bindings(compilation, keys=client.evaluation_keys())
    executable = OperationBackend(backend_name, workspace=WORKSPACES[name]()).link(compilation)
    key = weakref.ref(compilation.material_bindings["relinearization"])
    compilation.material_bindings.clear()
    gc.collect()
    assert (key() is not None) == (name == "plain")  # the others keep copies of their own

    request, twice = client.encrypt(uniform(8)), through_pickle(through_pickle(executable))
    assert torch.equal(twice.run(request).data, executable.run(request).data)
    assert twice.manifest == executable.manifest
    with pytest.raises(StateError, match="bound keys are for secret key"):
        twice.run(fh.Client(client.interface, **TOY).encrypt(uniform(8)))


def test_strictness_is_kept(backend):
    deployment = deployed(lowered(lambda a, b: a - b, (1,), (1,)), backend)
    executable = through_pickle(backend.link(deployment.compilation, strict=True))
    with pytest.raises(StateError, match="made as input 'b'"):
        executable.run(*deployment.client.encrypt([1], [0])[::-1])


def test_a_replaced_call_is_not_dropped_in_silence(deployment):
    changed = replace(deployment.executable, call=lambda tensors: tensors)
    with pytest.raises(ParameterError, match="`call` was replaced"):
        pickle.dumps(changed)
    assert copy.copy(changed).call is copy.deepcopy(changed).call is changed.call


def test_a_compiled_module_keeps_what_was_prepared(backend):
    engine, layer = fh.CkksEngine(toy(), backend=backend), torch.nn.Linear(4, 4).double()
    keys = engine.create_evaluation_keys(engine.secret_key, rotations=range(-31, 33))
    options = {"inputs": [fc.encrypted(4)], "keys": keys, "backend": backend}
    compiled, x = fc.compile(layer, on_miss="error", **options), uniform(4)
    request = engine.encrypt_message(x)
    with pytest.raises(SpecializationMiss):
        through_pickle(compiled)(request)
    compiled.prepare(request)
    result = through_pickle(compiled)(request)
    assert torch.equal(result.data, compiled(request).data)
    assert distance(engine.decrypt_message(result, is_real=True)[:4], layer(x)) < 1e-9


POOL = """
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    import torch
    import ringloom as fh
    from ringloom import compile as fc

    @fc.compile(inputs=[fc.encrypted(2)])
    def double(x):
        return x + x

    if __name__ == "__main__":
        compilation = fc.lower(fc.capture(torch.square, inputs=[fc.encrypted(2)]))
        client = fh.Client(compilation.interface)
        fc.prepare_material_bindings(compilation, keys=client.evaluation_keys())
        executable = fh.backend.OperationBackend().link(compilation)
        engine = fh.CkksEngine(fh.CkksConfig.for_depth(1))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            squared = pool.submit(executable.run, client.encrypt([0.5, 1])).result()
            doubled = pool.submit(double, engine.encrypt_message([0.5, 1])).result()
        doubled = engine.decrypt_message(doubled, is_real=True)[:2]
        print(*(f"{x:.2f}" for x in (*client.decrypt(squared), *doubled)))
"""


def test_a_process_pool_takes_an_executable_and_a_decorated_function(tmp_path):
    (script := tmp_path / "pool.py").write_text(textwrap.dedent(POOL))
    assert python(script).stdout.split() == ["0.25", "1.00", "1.00", "2.00"]
