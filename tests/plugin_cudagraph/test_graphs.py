import argparse
import gc
import importlib
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.errors import CaptureError, LinkError, ParameterError, StateError
from ringloom.execution import CudaGraphProgram
from support import joint
from support.compiling import distance, lowered, toy
from support.processes import python
from support.rings import TOYS, error, same, uniform
from support.targets import needs_emulator, needs_gpu

pytestmark = needs_gpu

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def e(target):
    return target.engine()


def calculation(e):
    """Returns x -> (x + 2 roll(x, 1))^2, through kernels and through torch's own copies."""
    weights, key = [e.encode(1.0), e.encode(2.0)], e.rotation_key(1)
    relinearization = e.create_relinearization_key(e.secret_key)

    def function(x):
        turns = fh.Ciphertext.stack_batch([x, e.rotate_with_key(x, key)])
        terms = e.multiply_plaintext(turns, fh.Plaintext.stack_batch(weights))
        total = e.rescale_to_next_depth(e.sum_ciphertext_batch(terms))
        return e.multiply_relinearize_rescale(total, total, relinearization)

    return function


def clear(x):
    return (x + 2 * x.roll(1)) ** 2


def capture(function, *inputs, **options):
    return CudaGraphProgram.capture(function, example_inputs=inputs, **options)


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("warmup", [0, 3])
def test_one_capture_answers_three_inputs(e, linked, warmup):
    function, prototype, calls = calculation(e), e.encrypt_message(0), []
    source = lambda x: calls.append(x) or function(x)  # noqa: E731
    if linked:
        source = e.backend.link(fc.capture_eager(function, arguments={"x": prototype}))
    with capture(source, prototype, warmup=warmup) as graph:
        for x in uniform(e, 3):
            a = e.encrypt_message(x)
            assert same(graph.replay(a), function(a))
            assert error(e, graph.replay(a, synchronize=True), clear(x)) < 1e-7
    assert len(calls) == (0 if linked else max(warmup, 1) + 1)
    assert isinstance(graph, CudaGraphProgram)
    assert min(vars(graph.stats).values()) > 0


def test_a_bootstrap_replays_with_the_eager_bits(target):
    config = fh.CkksConfig.for_bootstrap(1, slots=32, messages="real", security_bits=None)
    e, bootstrap = target.engine(config), fh.circuits.Bootstrap(config, slots=2, periodic=True)
    evaluator = fh.Evaluator(e, e.create_evaluation_keys(e.secret_key, circuits=[bootstrap]))
    first, second = (e.encrypt_message(value, depth=1) for value in (0.25, -0.5))
    with capture(lambda x: bootstrap(evaluator, x), first, warmup=1) as graph:
        assert same(graph.replay(second, synchronize=True), bootstrap(evaluator, second))
        assert error(e, graph.replay(first, synchronize=True), 0.25) < 2**-19


def test_an_output_is_borrowed_unless_it_is_copied(e):
    one, two = e.encrypt_message(1.0), e.encrypt_message(2.0)
    graph = capture(e.negate, one)
    owned, borrowed = graph.replay(one, copy_output=True), graph.replay(one)
    assert graph.replay(two).data.data_ptr() == borrowed.data.data_ptr()
    assert error(e, borrowed, -2) < 1e-8
    assert error(e, owned, -1) < 1e-8
    assert error(e, graph.replay(borrowed), 2) < 1e-8


def test_nested_inputs_and_outputs(e):
    def function(pair, options):
        a, b = pair
        scaled = e.multiply_scalar(e.add_plaintext_(a, options["bias"]), options["factor"], scale=1)
        return {"swapped": (b, a), "scaled": [scaled]}

    def inputs(a, b, bias, factor=3):
        return [a, b], {"bias": e.encode(bias), "factor": factor}

    one, two = e.encrypt_message(1.0), e.encrypt_message(2.0)
    graph = capture(function, *inputs(one, two, 0.5))
    first = graph.replay(*inputs(one, two, 10))
    assert error(e, one, 1) < 1e-8
    assert error(e, first["scaled"][0], 33) < 1e-7
    again = graph.replay(*inputs(*first["swapped"], 0))["swapped"]
    assert max(error(e, again[0], 11), error(e, again[1], 2)) < 1e-8
    for wrong, cause in [
        (inputs(one, two, 0, factor=4), r"inputs\[1\]\['factor'\] must be 3, found 4"),
        (([one], inputs(one, two, 0)[1]), "2 items"),
        (([one, two], {}), "keys"),
    ]:
        with pytest.raises(StateError, match=cause):
            graph.replay(*wrong)


def test_a_mismatched_input_is_refused_before_any_buffer_is_touched(target, e):
    one, five = e.encrypt_message(1.0), e.encrypt_message(5.0)
    graph = capture(e.add, one, one)
    result, buffers = graph.replay(one, one), graph._captured.inputs.tensors
    for wrong, cause in [
        (e.drop_to_depth(one, 1), "depth 0 .* found .* depth 1"),
        (e.encrypt_message(1.0, scale=2**30), r"found .* 2\^30"),
        (e.encrypt_message(uniform(e, 1)), r"found .* axes \[2, 1\]"),
        (e.ntt_domain_to_coefficient_domain(one), "coefficient domain"),
        (e.encode(1.0), "found a plaintext"),
        (target.engine(TOYS["wide"]).encrypt_message(1.0), TOYS["wide"].fingerprint),
        (target.engine(seed=2).encrypt_message(1.0), "secret key"),
        (one.to("meta"), "on meta"),
        (one.data, "found torch.int64"),
        (object(), "found object"),
    ]:
        with pytest.raises(StateError, match=cause):
            graph.replay(five, wrong)
    assert all(torch.equal(buffer, one.data) for buffer in buffers)
    assert error(e, result, 2) < 1e-8


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda e, x, outside: e.add(x, e.encrypt_message(1.0)), "reuse the same noise"),
        (lambda e, x, outside: e.create_rotation_key(1, e.secret_key), "reuse the same noise"),
        (lambda e, x, outside: torch.rand(1, device=x.device), "reuse the same noise"),
        (lambda e, x, outside: e.add_plaintext(x, e.encode(1.0)), "encodes a message"),
        (lambda e, x, outside: [e.decrypt_message(x), x][1], "decrypts"),
        (lambda e, x, outside: e.add_(outside, x), "from outside"),
        (lambda e, x, outside: x.to("cpu").to(x.device), "copies a tensor"),
        (lambda e, x, outside: torch.ones(1).to(x.device), "copies a tensor"),
        (lambda e, x, outside: [bool(x.data[0, 0, 0]), x][1], "or reads one"),
        (lambda e, x, outside: 1.0, "must return values"),
    ],
)
def test_what_a_graph_cannot_replay_is_refused(e, body, cause):
    a = e.encrypt_message(1.0)
    with pytest.raises(CaptureError, match=cause):
        capture(lambda x: body(e, x, a), a)
    assert error(e, capture(e.negate, a).replay(a), -1) < 1e-8


def test_bad_arguments_are_refused(e):
    a = e.encrypt_message(1.0)
    for call, cause in [
        (lambda: CudaGraphProgram.capture(e.negate, example_inputs=a), "tuple or list"),
        (lambda: capture(e.add, a, a.to("meta")), "one GPU"),
        (lambda: capture(e.negate), "one GPU"),
        (lambda: capture(e.add, a, e), "functools.partial"),
        (lambda: capture(a, a), "callable"),
        (lambda: capture(e.negate, a, warmup=-1), "warmup"),
    ]:
        with pytest.raises((CaptureError, ParameterError), match=cause):
            call()


def test_a_key_may_be_made_during_the_warm_up(e):
    a = e.encrypt_message(3.0)
    assert error(e, capture(e.multiply_relinearize_rescale, a, a).replay(a, a), 9) < 1e-7


def test_a_graph_keeps_its_keys_and_tables_until_it_is_closed(target):
    from ringloom_cuda import tables

    config = fh.CkksConfig.for_depth(2, scale_bits=41, slots=32, security_bits=None)
    x, e = torch.linspace(-1, 1, 32, dtype=torch.float64), target.engine(config)
    a, function = e.encrypt_message(x), calculation(e)
    key = weakref.ref(e.rotation_key(1).data)
    graph = capture(function, a)
    del e, function
    gc.collect()
    assert key() is not None
    assert any(config in name for name in tables._tables_in_use)
    litter = [
        torch.full((1 << size,), -1, device=target.device) for size in range(14) for _ in range(20)
    ]
    result = graph.replay(a, copy_output=True)
    graph.close()
    graph.close()
    gc.collect()
    assert key() is None
    assert not any(config in name for name in tables._tables_in_use)
    assert all((tensor == -1).all() for tensor in litter)
    assert error(target.engine(config), result, clear(x)) < 1e-7
    with pytest.raises(StateError, match="closed"):
        graph.replay(a)


def test_the_runner_replays_a_graph_and_returns_owned_results(target, e):
    function, messages = calculation(e), uniform(e, 8)
    inputs = [e.encrypt_message(x) for x in messages]
    backend = OperationBackend(["cudagraph", target.make_backend(None)])
    with torch.inference_mode():
        executable = backend.link(fc.capture_eager(function, arguments={"x": inputs[0]}))
    assert (executable.manifest.runners, executable.manifest.backends) == (
        ("cudagraph",),
        ("cuda",),
    )
    assert "runner cudagraph" in str(executable.manifest)

    def on_its_own_stream(a):
        with torch.cuda.stream(stream := torch.cuda.Stream(target.device)):
            result = executable.run(a)
        stream.synchronize()
        return result

    assert same(executable.run(inputs[0]), function(inputs[0]))
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(messages, list(pool.map(on_its_own_stream, inputs)), strict=True):
            assert error(e, result, clear(x)) < 1e-7
    for wrong in (e.drop_to_depth(inputs[0], 1), target.engine(seed=2).encrypt_message(1.0)):
        with pytest.raises(StateError):
            executable.run(wrong)
    with pytest.raises(CaptureError, match="already"):
        capture(executable, inputs[0])


def test_the_runner_refuses_a_program_on_the_cpu(engine):
    from ringloom_cudagraph.runner import make_runner

    captured = fc.capture_eager(engine.negate, arguments={"x": engine.encrypt_message(1.0)})
    with pytest.raises(LinkError, match="needs a Program on a GPU"):
        OperationBackend([make_runner()]).link(captured)


@needs_emulator
def test_a_replay_launches_nothing_anew_and_the_host_does_not_wait(e, controls):
    from support.emulator import streams

    a = e.encrypt_message(1.0)
    graph = capture(e.negate, a)
    launches, waits = controls.launches, len(streams.host_waits)
    for _ in range(2):  # The emulator would report a replay that did not follow the last one.
        with torch.cuda.stream(torch.cuda.Stream(a.device)):
            graph.replay(a)
    assert (controls.launches, len(streams.host_waits)) == (launches, waits)
    graph.replay(a, synchronize=True)
    del graph
    assert len(streams.host_waits) == waits + 2


@pytest.mark.parametrize("end", ["collected", "closed", "failed"])
@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_an_old_graph_may_end_during_another_capture(e, end):
    a, calls = e.encrypt_message(1.0), []
    if end == "failed":
        with pytest.raises(CaptureError) as failure:
            capture(lambda x: e.encrypt_message(1.0), a)
        old = [failure]
        del failure
    else:
        old = [capture(e.negate, a)]
    kept = weakref.ref(old[0].value if end == "failed" else old[0]._captured.inputs)

    def function(x):
        calls.append(None)
        if len(calls) == 2:  # the capture, after one warm-up
            if end == "closed":
                old[0].close()
            old.clear()
            gc.collect()
        return e.add(x, x)

    assert error(e, capture(function, a, warmup=1).replay(a), 2) < 1e-8
    assert kept() is None


def test_the_example_reports_three_right_answers_at_one_address(e, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    options = argparse.Namespace(size=8, capture_warmup=1, benchmark_warmup=1, runs=2)
    importlib.import_module("cuda_graph_matvec").report(e, options)
    output = capsys.readouterr().out
    errors, addresses = zip(*re.findall(r"^\d +(\S+) +(0x\w+)$", output, re.M), strict=True)
    assert len(errors) == 3
    assert max(map(float, errors)) < 1e-8
    assert len(set(addresses)) == 1
    assert re.search(r"(?s)eager .*graph .*warm-up .*capture .*first replay", output)


def test_the_benchmarks_workloads_are_right(target, e, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES.parent / "tests" / "benchmarks")
    bench, workloads = map(importlib.import_module, ("gpu_bench", "gpu_workloads"))
    monkeypatch.setattr(bench, "milliseconds", lambda call, device: call() and 1.0)
    config = fh.CkksConfig.for_bootstrap(1, slots=32, messages="real", security_bits=None)
    model, x = torch.nn.Linear(4, 2).double(), torch.rand(4, dtype=torch.float64)
    network = model, lowered(model, (4,)), x, target.backend(), target.device
    works = workloads.arithmetic(e) | {
        "bootstrap": workloads.bootstrap(target.engine(config)),
        "network": workloads.network(*network, security_bits=None),
    }
    assert len(works) == 5
    assert all(0 < bench.measure(work)["error"] < 1e-5 for work in works.values())


def test_the_example_says_that_it_needs_a_gpu():
    done = python(EXAMPLES / "cuda_graph_matvec.py", "--device", "cpu", check=False)
    assert done.returncode == 2
    assert "needs a GPU" in done.stderr


@pytest.mark.parametrize("replayed", [False, True], ids=["launched", "replayed"])
def test_a_server_takes_each_clients_keys_and_any_number_of_rows(target, replayed):
    def function(x):
        return x.sum(1) ** 2

    compilation = lowered(function, fc.encrypted((None, 12)), config=toy(2))
    assert compilation.interface.block_rows == (4, 64)
    backend = OperationBackend([*["cudagraph"] * replayed, target.make_backend(None)])
    server = fh.Server(compilation, backend=backend, device=target.device)
    clients = [fh.Client(compilation.interface, security_bits=None) for _ in range(2)]
    executables = [server.with_keys(client.evaluation_keys()) for client in clients]
    for rows in (6, 70):
        for client, executable in zip(clients, executables, strict=True):
            x = torch.rand(rows, 12, dtype=torch.float64)
            reply = executable.run(client.encrypt(x).to(target.device))
            assert (client.decrypt(reply) - function(x)).abs().max() < 1e-6
    assert executables[0].manifest.backends == ("cuda",)
    assert executables[0].manifest.runners == ("cudagraph",) * replayed


def test_parties_make_joint_keys_and_decrypt_on_the_device(target, tmp_path):
    options = {"backend": target.backend(), "device": target.device}
    group = joint.Consortium.formed(joint.compiled(2), tmp_path, **options)
    x, y = torch.rand(2, 6, dtype=torch.float64)
    assert distance(group.open(group.run(x, y)), joint.model(x, y)) < 2**-12
    assert group.executable.manifest.backends == ("cuda",)
