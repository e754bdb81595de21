"""What Ringloom keeps may be used from any stream. The emulator reports each missing wait."""

import numpy as np
import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.circuits import LinearTransform
from ringloom.execution import Residency
from support.placing import placed
from support.rings import TOYS, error
from support.targets import needs_emulator, needs_gpu

pytestmark = needs_gpu


def on_a_new_stream(device, action):
    """Return the result and its stream, which nothing has waited for."""
    with torch.cuda.stream(stream := torch.cuda.Stream(device)):
        torch.cuda._sleep(100_000_000)
        return action(), stream


def ready(value):
    torch.cuda.synchronize(value.device)
    return value


def test_tables_keys_and_diagonals_from_one_stream_serve_another(target):
    engine, matrix = target.engine(), np.eye(4)[::-1]
    transform = LinearTransform.from_matrix(matrix, engine.config)
    keys = engine.create_evaluation_keys(engine.secret_key, circuits=[transform])
    evaluator, x = fh.Evaluator(engine, keys), ready(engine.encrypt_message([1, 2, 3, 4]))

    def work():
        return engine.conjugate(transform(evaluator, x))  # whose key is made on first use

    results = [on_a_new_stream(x.device, work)[0] for _ in range(2)]
    for result in map(ready, results):
        assert engine.decrypt_message(result, is_real=True)[:4].tolist() == pytest.approx(
            [4, 3, 2, 1]
        )


def test_an_executable_and_its_input_may_be_dropped_while_another_stream_runs_it(target):
    engine = target.engine()
    x, key, two = engine.encrypt_message(1.0), engine.rotation_key(1), engine.encrypt_message(2.0)

    def function(x):
        return engine.add(engine.rotate_with_key(x, key), engine.negate(two))

    held = [engine.backend.link(fc.capture_eager(function, arguments={"x": x}))]
    held.append(ready(engine.negate(x)))
    result, _ = on_a_new_stream(x.device, lambda: held[0].run(held[1]))
    held.clear()
    litter = [torch.full_like(x.data, -1) for _ in range(8)]
    assert error(engine, ready(result), -3) < 1e-8
    assert all((tensor == -1).all() for tensor in litter)


def test_a_residency_may_evict_what_another_stream_still_reads_or_writes(target):
    backend = placed(target.make_backend(), residency=(residency := Residency()))
    engine = fh.CkksEngine(TOYS["int64"], device=target.device, backend=backend)
    x, key = ready(engine.encrypt_message(1.0)), engine.rotation_key(1)
    residency.keys.offload()
    residency.reload(key)
    result, _ = on_a_new_stream(x.device, lambda: engine.rotate_with_key(x, key))
    residency.keys.offload()
    litter = [torch.full(key.type.shape(key.config), -1, device=x.device) for _ in range(8)]
    residency.ciphertexts.offload()
    assert not residency.is_resident(result)
    assert error(engine, result, 1) < 1e-8
    assert all((tensor == -1).all() for tensor in litter)


def test_a_new_scalar_does_not_make_the_host_wait(target):
    engine = target.engine()
    x = ready(engine.multiply_scalar(engine.encrypt_message(1.0), 2, scale=1))
    result, stream = on_a_new_stream(
        x.device, lambda: engine.add_scalar(engine.multiply_scalar(x, 3, scale=1), 0.5)
    )
    assert not stream.query()
    assert error(engine, ready(result), 6.5) < 1e-7


@needs_emulator
def test_launches_go_to_the_current_stream(target, controls):
    engine = target.engine()
    x = ready(engine.negate(engine.encrypt_message(1.0)))
    assert controls.last_stream == 0
    _, stream = on_a_new_stream(x.device, lambda: engine.negate(x))
    assert controls.last_stream == stream.cuda_stream
