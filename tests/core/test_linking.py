import pickle
import weakref
from dataclasses import replace

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.backend.registry import find
from ringloom.backend.selection import BackendError
from ringloom.errors import ExecutionError, LinkError, StateError
from ringloom.ir import Builder
from ringloom.plugin import Backend, CiphertextType, Decline, Runner, operation
from support.rings import TOYS, error, uniform


def doubling(engine, implementation=None):
    b = Builder(engine.config)
    x, b.source = b.input("x", engine.encrypt_message(0).type), "model.py:7"
    return b.finish(b.emit("ckks.add", [x, x], implementation=implementation)[0])


def whole_add(name="whole", answer=None):
    """A backend that takes ckks.add as it stands, and nothing else."""
    return Backend(name, "cpu", {"ckks.add": answer or find("reference").kernels["rns.add"]})


def chosen(executable):
    return [(choice.operation, choice.backend) for choice in executable.manifest.choices]


def test_an_operation_is_expanded_only_if_every_backend_declines(engine):
    executable = OperationBackend(["reference", whole_add()]).link(doubling(engine))
    assert chosen(executable) == [("ckks.add", "whole")]
    assert executable.manifest.choices[0].refusals == ("reference: no such kernel",)
    assert error(engine, executable.run(engine.encrypt_message(1.0)), 2) < 1e-8
    picky = whole_add("picky", lambda request: Decline(f"N is {request.config.N}"))
    executable = OperationBackend([picky, "reference"]).link(doubling(engine))
    assert chosen(executable) == [("ckks.add", None), ("rns.add", "reference")]
    assert "ckks.add: expanded (picky: N is 128;" in str(executable.manifest)


def test_an_assignment_wins_and_never_falls_back(engine):
    backend = OperationBackend([whole_add("first"), whole_add("second"), "reference"])
    assert backend.link(doubling(engine)).manifest.backends == ("first",)
    assert backend.link(doubling(engine, "second")).manifest.backends == ("second",)
    with pytest.raises(LinkError, match=r"ckks\.add at model\.py:7 is assigned"):
        backend.link(doubling(engine, "reference"))


@pytest.mark.parametrize("answer", [lambda request: 1 / 0, lambda request: None])
def test_a_backend_that_gives_no_answer_is_named_by_the_error(engine, answer):
    with pytest.raises(BackendError) as caught:
        OperationBackend([whole_add("faulty", answer), "reference"]).link(doubling(engine))
    unpickled = pickle.loads(pickle.dumps(caught.value))
    assert caught.value.backend_name == unpickled.backend_name == "faulty"
    assert str(unpickled) == str(BackendError(str(caught.value))) == str(caught.value)


def test_diagnostics_say_why_an_operation_would_not_link(engine, backend):
    (node,) = doubling(engine).operations
    assert backend.diagnostics(node) == backend.diagnostics("ckks.rotate") == ()
    (reason,) = OperationBackend([Backend("idle", "cpu", {})]).diagnostics(node)
    assert "rns.add at model.py:7, a part of ckks.add" in reason
    assert "idle: no such kernel" in reason
    assert "absent" in backend.diagnostics(replace(node, implementation="absent"))[0]
    assert "meta" in backend.diagnostics(node, device="meta")[0]
    assert OperationBackend([whole_add()]).diagnostics("rns.ntt")
    assert "rns.ntt" in {item.operation for item in backend.registry.implementations}


def test_a_kernel_that_raises_is_an_error_and_no_cue_to_try_another(engine):
    failing = whole_add("failing", lambda request: lambda *tensors: 1 / 0)
    executable = OperationBackend([failing, "reference"]).link(doubling(engine))
    with pytest.raises(ExecutionError, match=r"model\.py:7, on backend failing.*division"):
        executable.run(engine.encrypt_message(1.0))
    with pytest.raises(LinkError, match="backend failing failed"):
        OperationBackend([whole_add("failing", lambda request: 1 / 0)]).link(doubling(engine))


def test_a_runner_wraps_the_executable(engine, backend_name):
    calls = []

    def wrap(executable):
        return replace(executable, call=lambda xs: calls.append(xs) or executable.call(xs))

    executable = OperationBackend([Runner("count", wrap), backend_name]).link(doubling(engine))
    assert error(engine, executable.run(engine.encrypt_message(1.0)), 2) < 1e-8
    assert (len(calls), executable.manifest.runners) == (1, ("count",))


def test_a_new_operation_needs_only_a_rule_and_an_expansion(engine, backend):
    @operation("tests.times")
    def times(config, x: CiphertextType, *, count: int):
        return x

    @times.expands
    def _(b, x, *, count):
        return x if count == 1 else b.emit("ckks.add", [x, times(b, x, count=count - 1)])

    a, b = engine.encrypt_message(1.0), Builder(engine.config)
    text = b.finish(times(b, b.input("x", a.type), count=3)).to_text()
    assert (
        error(engine, backend.link(fh.ir.Program.parse(text, security_bits=None)).run(a), 3) < 1e-8
    )


def test_run_checks_its_inputs_signature(engine, backend):
    executable, a = backend.link(doubling(engine)), engine.encrypt_message(1.0)
    for inputs, cause in [
        ((), r"expected the inputs \['x'\]"),
        ((a, a), "found 2 by position"),
        ((a.data,), "found Tensor"),
        ((engine.encode(1.0),), "found a plaintext"),
        ((engine.drop_to_depth(a, 1),), "depth 0 .* found .* depth 1"),
        ((engine.encrypt_message(1.0, scale=2**30),), r"2\^40 .* found .* 2\^30"),
        ((engine.encrypt_message(uniform(engine, 3)),), r"axes \[2, 3\]"),
        ((engine.ntt_domain_to_coefficient_domain(a),), "coefficient domain"),
        ((a.to("meta"),), "must be on cpu"),
        ((fh.CkksEngine(TOYS["tiny"], backend=backend).encrypt_message(1.0),), "parameters"),
    ]:
        with pytest.raises(StateError, match=cause):
            executable.run(*inputs)
    with pytest.raises(StateError, match="one device"):
        engine.add(a, a.to("meta"))


class Ledger:
    """Counts the bytes that an executable has allocated and not yet freed."""

    def __init__(self, backend_name):
        self.live = self.peak = 0
        self.secret = []
        self.backend = OperationBackend([replace(find(backend_name), allocate=self.allocate)])

    def allocate(self, shape, dtype, device, secret):
        tensor = torch.empty(shape, dtype=dtype)
        self.live += tensor.nbytes
        self.peak = max(self.peak, self.live)
        self.secret.append(secret)
        weakref.finalize(tensor, self.free, tensor.nbytes)
        return tensor

    def free(self, nbytes):
        self.live -= nbytes


def test_each_buffer_is_freed_at_its_last_use(engine, backend_name):
    def chain(x, length):
        for _ in range(length):
            x = engine.negate(engine.add(x, engine.rotate_with_key(x, engine.rotation_key(1))))
        return x

    a, peaks = engine.encrypt_message(0), []
    for length in (2, 20):
        ledger = Ledger(backend_name)
        executable = ledger.backend.link(
            fc.capture_eager(chain, arguments={"x": a, "length": length})
        )
        result = executable.run(a)
        assert (ledger.peak, ledger.live) == (executable.manifest.peak_bytes, result.nbytes)
        peaks.append(ledger.peak)
    assert peaks[0] == peaks[1]


def test_whatever_depends_on_a_secret_is_allocated_as_secret(engine, backend_name):
    ledger = Ledger(backend_name)
    watched = fh.CkksEngine(engine.config, backend=ledger.backend)
    assert set(ledger.secret) == {True}
    a = watched.encrypt_message(1.0)
    for call, secret in ((watched.decrypt_message, True), (watched.negate, False)):
        ledger.secret.clear()
        call(a)
        assert set(ledger.secret) == {secret}
