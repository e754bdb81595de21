"""Makes the mistakes of docs/diagnosing.md, and compares the errors with its tables."""

import pickle
import re

import pytest
import torch
from torch import nn

import ringloom as fh
from ringloom import compile as fc
from ringloom import serialization as files
from ringloom.backend import OperationBackend, discovery
from ringloom.plugin import Backend
from support.manual import ROOT, prose, rows

for_depth = fh.CkksConfig.for_depth


def captured(function=lambda x: x**4, **options):
    return fc.capture(function, inputs=[fc.encrypted(4, **options)])


def bound(compilation):
    client = fh.Client(compilation.interface)
    fc.prepare_material_bindings(compilation, keys=client.evaluation_keys())
    return compilation, client


def installing():
    def link_with_no_plugin():
        compilation, _ = bound(fc.lower(captured()))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(discovery, "_entry_points", list)
            OperationBackend().link(compilation)

    yield link_with_no_plugin
    yield lambda: OperationBackend(["cpuu"])
    yield lambda: fh.CkksEngine(for_depth(1), device="cuda:99")


def parameters():
    yield lambda: for_depth(20, slots=4096)
    yield lambda: for_depth(200)
    yield lambda: for_depth(10, word="int32")


def capture():
    def with_public_input(function, **options):
        return fc.capture(function, inputs=[fc.encrypted(4), fc.message(4, **options)])

    def attend(x, mask):
        tokens = x.view(4, 1)
        return nn.functional.scaled_dot_product_attention(tokens, tokens, tokens, mask[None])

    engine = fh.CkksEngine(for_depth(1))
    x = engine.encrypt_message(0)
    yield lambda: captured(torch.argmax)
    yield lambda: captured(lambda x: x if x.sum() > 0 else -x)
    yield lambda: captured(nn.Dropout())
    yield lambda: with_public_input(lambda x, w: x * w.sort().values)
    yield lambda: captured(lambda x: 1 + x.masked_fill(torch.arange(4) > 1, -torch.inf).square())
    yield lambda: with_public_input(attend, bound=(0, 1))
    yield lambda: captured(lambda x: x.float().add_(1) + x)
    yield lambda: captured(nn.Linear(3, 2))
    yield lambda: fc.capture(nn.Linear(3, 2), inputs=[torch.rand(3)])
    yield lambda: fc.capture_eager(lambda x: engine.decrypt_message(x), arguments={"x": x})


def lowering():
    def squarings(x):
        for _ in range(200):
            x = x * x
        return x

    yield lambda: fc.lower(captured(), config=for_depth(1))
    yield lambda: fc.lower(captured(), config=for_depth(2, scale_bits=25))
    yield lambda: fc.lower(captured(torch.sigmoid, bound=1e6))
    yield lambda: fc.lower(captured(), precision_bits=150)
    yield lambda: fc.lower(captured(squarings), bootstraps="never")
    yield lambda: fc.lower(captured(torch.rsqrt))
    yield lambda: fc.lower(captured(), agreement=0.9)


def binding():
    compilation, client = bound(fc.lower(captured()))
    unfit = [fh.CkksEngine(for_depth(1)).relinearization_key]
    anothers = fh.Client(client.interface).evaluation_keys()
    yield lambda: OperationBackend().link(compilation.without_keys())
    yield lambda: fc.prepare_material_bindings(compilation.without_keys(), keys=unfit)
    yield lambda: fc.prepare_material_bindings(compilation, keys=anothers)


def linking():
    assign = fc.passes.AssignImplementations({"ckks.multiply_relinearize_rescale": "reference"})
    plain, _ = bound(fc.lower(captured()))
    assigned, _ = bound(fc.lower(captured(), pipeline=[*fc.default_pipeline(), assign]))
    yield lambda: OperationBackend().link(captured())
    yield lambda: OperationBackend([Backend("empty", "cpu", {})]).link(plain)
    yield lambda: OperationBackend().link(assigned)


def running():
    compilation, client = bound(fc.lower(captured()))
    run, x = OperationBackend().link(compilation).run, torch.ones(4)
    yield lambda: client.encrypt(3 * x)
    sampled = fc.lower(captured(lambda x: x.sum(), bound=99, samples=torch.eye(4)))
    yield lambda: fh.Client(sampled.interface).encrypt(99 * x)
    yield lambda: client.encrypt(torch.ones(5))
    yield lambda: run(x)
    yield lambda: run(fh.Client(client.interface).encrypt(x))
    result = run(client.encrypt(x))
    yield lambda: run(result)

    engine = fh.CkksEngine(for_depth(1))
    fresh, last = engine.encrypt_message(1), engine.encrypt_message(1, depth=1)
    compiled = fc.compile(lambda v: v + 1, on_miss="error")
    executable = compiled.prepare(fresh).executable
    evaluator = fh.Evaluator(engine, engine.create_evaluation_keys(engine.secret_key))
    yield lambda: executable.run(last)
    yield lambda: compiled(last)
    yield lambda: engine.add(fresh, last)
    yield lambda: engine.add(fresh, engine.multiply_scalar(fresh, 0.5))
    yield lambda: engine.multiply_relinearize_rescale(last, last)
    yield lambda: evaluator.rotate(fresh, 3)


def decrypting():
    sampled = captured(torch.sum, bound=9, samples=torch.eye(4))
    compilation, client = bound(fc.lower(sampled, config=for_depth(1)))
    request = client.encrypt(torch.full((4,), 9))
    result = OperationBackend().link(compilation).run(request)
    engine = fh.CkksEngine(for_depth(1))
    large = engine.encrypt_message(1e4 * torch.rand(engine.num_slots))
    yield lambda: fh.Client(client.interface).decrypt(result)
    yield lambda: client.decrypt(request)
    yield lambda: client.decrypt(result)
    activation = captured(torch.sigmoid, bound=9, samples=torch.eye(4))
    checked, checking = bound(fc.lower(activation, precision_bits=8, check_ranges=True))
    unusual = OperationBackend().link(checked).run(checking.encrypt(torch.full((4,), 1.6)))
    yield lambda: checking.decrypt(unusual)
    yield lambda: engine.decrypt_message(engine.multiply_relinearize_rescale(large, large))
    yield lambda: client.release(result)


def loading():
    engine = fh.CkksEngine(for_depth(1))
    x = engine.encrypt_message(1)
    data, toy = files.to_bytes(x), files.to_bytes(for_depth(1, slots=8, security_bits=None))
    files.save_model(fc.lower(captured()), "model")
    yield lambda: files.from_bytes(pickle.dumps(x))
    yield lambda: files.from_bytes(data[:-100])
    yield lambda: files.from_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    yield lambda: files.load_value("model")
    yield lambda: files.from_bytes(toy)
    yield lambda: files.to_bytes(engine.secret_key)


STAGES = [
    *(installing, parameters, capture, lowering, binding, linking, running, decrypting, loading)
]


def quoted():
    """Return the class and the message of each row, for each section that has such rows."""
    tables = (
        [
            (getattr(fh.errors, row[0].strip("`")), row[1].strip("`"))
            for row in rows(section)
            if row[0].strip("`") in fh.errors.__all__
        ]
        for section in prose(ROOT / "docs/diagnosing.md").split("\n## ")
    )
    return [table for table in tables if table]


@pytest.mark.parametrize(
    ("mistakes", "table"),
    list(zip(STAGES, quoted(), strict=True)),
    ids=[s.__name__ for s in STAGES],
)
def test_each_mistake_gives_the_quoted_error(mistakes, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for mistake, (kind, message) in zip(mistakes(), table, strict=True):
        pattern = ".*".join(re.escape(part.strip()) for part in message.split("..."))
        with pytest.raises(kind, match=f"(?s)^{pattern}$"):
            mistake()
